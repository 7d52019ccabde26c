"""Which op a name means, and what to say when it means none that we support."""

from __future__ import annotations

from fnmatch import fnmatchcase

from tilefuse_nb.errors import Error, Location, Source, did_you_mean
from tilefuse_nb.hints import list_of_steps
from tilefuse_nb.ir.context import SCRIPT_PREFIXES, Context
from tilefuse_nb.ir.nodes import Op
from tilefuse_nb.ir.text.lexer import tokenize, without_comments
from tilefuse_nb.ir.types import FunctionType, why_unsupported
from tilefuse_nb.ir.verifier import invalid, types_of

_SUPPORTED = "Supported: linalg, tensor, vector, memref, bufferization, scf, affine, arith, math and func."
_FEW = 20  # ops in a dialect, which a hint can list

# Ops of MLIR and IREE that users paste, and what to do without them.
NOT_BUILT = (
    ("vector.* apply_patterns.vector.* nvgpu.*", "Leave it out: every vector op runs here as it is."),
    (
        "memref.multibuffer memref.alloca_to_global memref.make_loop_independent gpu.map_forall_to_blocks "
        "gpu.map_nested_forall_to_threads apply_conversion_patterns*",
        "End the script before it: the backends do the rest of the lowering.",
    ),
    ("test.tile_using_forall", "Write `tile_using_forall %op tile_sizes […]`."),
    ("test.fuse_using_forall", "Write `fuse %op tile_sizes […] {use_forall}`."),
    (
        "loop.pipeline structured.decompose_winograd_op",
        "Leave it out, or run it with mlir-opt and paste the result.",
    ),
    ("structured.hoist_redundant_tensor_subsets", "Write `hoist_loop_invariant_subsets` on each loop."),
    ("structured.canonicalized_sequence", "Write `sequence`, and end it with `apply_patterns` for canonicalization."),
    ("apply_patterns.memref.* apply_patterns.iree.*", "Leave it out: patterns never change the values."),
    ("iree.*", "Of IREE's own steps there is only `fuse_and_hoist`."),
)


def _advice_on_transform(context: Context, name: str) -> str:
    spellings = [(prefix + name).removeprefix("transform.") for prefix in ("", *SCRIPT_PREFIXES)]
    for patterns, advice in NOT_BUILT:
        if any(fnmatchcase(spelling, pattern) for pattern in patterns.split() for spelling in spellings):
            return advice
    # A shared prefix would make any two names look alike.
    known = {other.rpartition(".")[2]: other for other in context.current_ops if other.startswith("transform.")}
    hint = did_you_mean(name.rpartition(".")[2], known)
    if hint and "." in name:
        hint = f"Did you mean `{known[hint.split('`')[1]]}`?"
    return f"{hint} {list_of_steps()} lists the ones that are.".strip()


def unknown_op(context: Context, name: str, in_script: bool, at: Location | None) -> Error:
    name, dialect = name[:100], name.partition(".")[0]
    if in_script and context.op_named(name, in_script=False):
        hint = "Give the program and its script apart. In a notebook, the program goes in a `%%tileir` cell."
        return Error(f"`{name}` is an op of a program, not a step of a script", at, hint)
    if in_script or dialect == "transform":
        return Error(f"the transform op `{name}` is not supported", at, _advice_on_transform(context, name))
    if context.op_named(name, in_script=True):
        wrapper = "transform.named_sequence @__transform_main(%root: !transform.any_op) { … }"
        hint = f"In a notebook, steps go in a `%%transform` cell. In a file, put them in `{wrapper}`."
        return Error(f"`{name}` is a step of a script, not an op of a program", at, hint)
    if name in context.wrappers:
        return Error(
            f"`{name}` is not supported in the generic form", at, "Print the IR without --mlir-print-op-generic."
        )
    if name.startswith(("vector.scalable", "vector.vscale")):
        return Error(f"`{name}` is not supported: scalable vectors depend on the machine's vector length", at)
    if advice := context.advice.get(name) or context.advice.get(dialect):
        return Error(f"`{name}` is not supported", at, advice)
    current = [other for other in context.current_ops if not other.startswith(("transform.", "pdl."))]
    nearest = did_you_mean(name, [*current, "return", "module"])
    siblings = sorted(other.partition(".")[2] for other in current if other.startswith(dialect + "."))
    if "." in name and not siblings:
        message = f"`{name}` is not supported: we do not read the {dialect} dialect"
        return Error(message, at, f"{nearest} {_SUPPORTED}".strip())
    supported = f"Supported in {dialect}: {', '.join(siblings)}." if 0 < len(siblings) <= _FEW else _SUPPORTED
    return Error(f"`{name}` is not a supported op", at, f"{nearest} {supported}".strip())


def refuse_unknown_op_before(context: Context, offset: int, source: Source, in_script: bool) -> None:
    """Another dialect's op may have text that our grammar cannot take. Then the op is the cause, not its text."""
    text = without_comments(source.text)
    brackets: list[str] = []
    previous, previous_end, unknown, is_dump = "", 0, None, False
    for token in tokenize(text):
        if token.start_pos >= offset:
            break
        starts_line = "\n" in text[previous_end : token.start_pos]
        starts_op = previous in ("", "RESULTS", "OPEN_REGION") or starts_line
        is_name = token.type in ("WORD", "STRING") and "." in token.text
        if is_name and starts_op and brackets[-1:] in ([], ["OPEN_REGION"]):
            name = token.text.strip('"')
            is_known = name.startswith("pdl.") or context.op_named(name, in_script)
            unknown = None if is_known or name in context.wrappers else token
            is_dump = is_dump or (name in context.wrappers and not is_known)
            if unknown and not is_dump:  # a dump has many ops that are skipped, so there only the last one counts
                break
        if token.type.startswith("OPEN_"):
            brackets.append(token.type)
        elif token.type.startswith("CLOSE_"):
            del brackets[-1:]
        previous, previous_end = token.type, token.start_pos + len(token.text)
    if unknown:
        raise unknown_op(context, unknown.text.strip('"'), in_script, Location(source, unknown.start_pos)) from None


def refuse_unsupported_types(op: Op) -> None:
    """A function is judged after its body, so that the message names the op that works on such a value."""
    types = types_of(op.operands + op.results)
    if isinstance(signature := op.attributes.get("function_type"), FunctionType):
        types += signature.inputs + signature.results
    for type in filter(why_unsupported, types):
        hint = "Use a fixed size, such as vector<4xf32>." * why_unsupported(type).startswith("scalable")
        raise invalid(op, f"on `{type}` is not supported: {why_unsupported(type)}", hint) from None
