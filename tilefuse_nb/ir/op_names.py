"""Which op a name means, and what to say when it means none that we support."""

from __future__ import annotations

from tilefuse_nb.errors import Error, Location, Source, did_you_mean
from tilefuse_nb.ir.kinds import KINDS, RENAMED, OpKind, invalid, types_of
from tilefuse_nb.ir.lexer import tokenize, without_comments
from tilefuse_nb.ir.nodes import Op
from tilefuse_nb.ir.types import FunctionType, is_memref_or_vector

SCRIPT_PREFIXES = tuple(
    f"transform.{family}"
    for family in ("", "structured.", "loop.", "test.", "structured.gpu.", "debug.", "apply_patterns.")
)
_SUPPORTED = "Supported: linalg and tensor ops on tensors, with func, arith, math, affine index ops and scf."
_TOO_LATE = f"Paste the IR from before bufferization and vectorization. {_SUPPORTED}"
_FEW = 20  # ops in a dialect, which a hint can list


def kind_named(name: str, in_script: bool) -> OpKind | None:
    for prefix in ("", *SCRIPT_PREFIXES, "builtin.") if in_script else ("", "func.", "builtin."):
        if kind := KINDS.get(RENAMED.get(prefix + name, prefix + name)):
            return kind
    return None


def unknown_op(name: str, in_script: bool, at: Location) -> Error:
    name, dialect = name[:100], name.partition(".")[0]
    if in_script or dialect == "transform":
        known = [other for other in KINDS if other.startswith("transform.")]
        short = {other.removeprefix(prefix) for other in known for prefix in SCRIPT_PREFIXES}
        hint = did_you_mean(name, known if dialect == "transform" else short) + " docs/transforms.md lists them."
        return Error(f"the transform op `{name}` is not supported", at, hint.strip())
    if dialect in ("memref", "vector"):
        return Error(f"`{name}` is not supported: it works on {dialect}s", at, _TOO_LATE)
    current = [other for other, kind in KINDS.items() if not kind.is_old and not other.startswith("transform.")]
    nearest = did_you_mean(name, [*current, "return", "module"])
    siblings = sorted(other.partition(".")[2] for other in current if other.startswith(dialect + "."))
    if "." in name and not siblings:
        message = f"`{name}` is not supported: we do not read the {dialect} dialect"
        return Error(message, at, f"{nearest} {_SUPPORTED}".strip())
    supported = f"Supported in {dialect}: {', '.join(siblings)}." if 0 < len(siblings) <= _FEW else _SUPPORTED
    return Error(f"`{name}` is not a supported op", at, f"{nearest} {supported}".strip())


def refuse_unknown_op_before(offset: int, source: Source, in_script: bool) -> None:
    """Another dialect's op may have text that our grammar cannot take. Then the op is the cause, not its text."""
    text = without_comments(source.text)
    brackets: list[str] = []
    previous, previous_end = "", 0
    for token in tokenize(text):
        if token.start_pos >= offset:
            return
        starts_line = "\n" in text[previous_end : token.start_pos]
        starts_op = previous in ("", "RESULTS", "OPEN_REGION") or starts_line
        if token.type in ("WORD", "STRING") and starts_op and brackets[-1:] in ([], ["OPEN_REGION"]):
            name = token.text.strip('"')
            if "." in name and not name.startswith("pdl.") and not kind_named(name, in_script):
                raise unknown_op(name, in_script, Location(source, token.start_pos)) from None
        if token.type.startswith("OPEN_"):
            brackets.append(token.type)
        elif token.type.startswith("CLOSE_"):
            del brackets[-1:]
        previous, previous_end = token.type, token.start_pos + len(token.text)


def refuse_memrefs_and_vectors(op: Op) -> None:
    """A function is judged after its body, so that the message names the op that works on such a value."""
    types = types_of(op.operands + op.results)
    if isinstance(signature := op.attributes.get("function_type"), FunctionType):
        types += signature.inputs + signature.results
    for type in filter(is_memref_or_vector, types):
        raise invalid(op, f"on `{type}` is not supported: only tensors and scalars are", _TOO_LATE) from None
