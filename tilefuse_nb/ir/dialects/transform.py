"""The transform dialect's types, and what the text of all its ops shares.

A script in a cell may leave out the types, so every format here reads them only if they are there.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence

from tilefuse_nb.errors import count
from tilefuse_nb.ir.nodes import Op
from tilefuse_nb.ir.text.cursor import Cursor
from tilefuse_nb.ir.text.formats import ARROW, Format, Part, signature_of
from tilefuse_nb.ir.text.printer import Printer
from tilefuse_nb.ir.text.reader import UNTYPED
from tilefuse_nb.ir.types import FunctionType, parse_type
from tilefuse_nb.ir.verifier import invalid, listed, types_of

ANY_OP = parse_type("!transform.any_op")
ANY_VALUE = parse_type("!transform.any_value")
PARAMETER = parse_type("!transform.param<i64>")
RETURNS_NO_LOOPS = "returns_no_loops"  # marks a fuse_consumer as written until MLIR 21


def _read_types(cursor: Cursor, op: Op) -> None:
    """`: (operands) -> results`, `: operands -> results`, `: operand to result` or `: operands`."""
    if cursor.accept(":"):
        if cursor.next.text == "(":
            cursor.listed(Cursor.type)
        else:
            cursor.types()
    if cursor.accept("->") or (op.name == "transform.cast" and cursor.accept("to")):
        for type in cursor.result_types():
            op.add_result(type, "")


def _type_results_like_targets(op: Op) -> None:
    """These ops write no result types, since each result has the type of the handle that it comes from."""
    targets = op.values("targets") or op.values("target") * len(op.results)
    for result, target in zip(op.results, targets):
        if result.type == UNTYPED and len({other.type for other in targets}) == 1:
            result.type = target.type


def types_part(write: Callable[[Op], str], results: int = 0) -> Part:
    def read(cursor: Cursor, op: Op) -> None:
        _read_types(cursor, op)
        while 0 < len(op.results) < results:  # one type stands for all
            op.add_result(op.results[0].type, "")

    def write_if_known(printer: Printer, op: Op) -> str:
        is_known = len(op.results) >= results and UNTYPED not in types_of(op.operands + op.results)
        return write(op) if is_known else ""

    return Part(read, write_if_known)


def _operand_types(op: Op) -> str:
    return f": {listed(types_of(op.operands))}" if op.operands else ""


def one_type_for(results: int) -> Part:
    return types_part(lambda op: f": {FunctionType((op.operands[0].type,), (op.results[0].type,))}", results)


SIGNATURE = types_part(lambda op: f": {signature_of(op)}")
OPERAND_TYPES = types_part(_operand_types)
SCOPE_TYPES = types_part(lambda op: f"{_operand_types(op)} {ARROW.write(Printer(), op)}".strip())


def verify_script_op(op: Op) -> None:
    if op.attributes.get("failures", "propagate") not in ("propagate", "suppress"):
        raise invalid(op, "needs `failures(propagate)` or `failures(suppress)`")
    for inner in (inner for region in op.regions for inner in region):
        if not inner.name.startswith(("transform.", "pdl.")):
            raise invalid(inner, "cannot stand in a transform script")
    if op.name == "transform.yield" and op.next:
        raise invalid(op, "must be the last op of its region")
    if op.name in ("transform.sequence", "transform.foreach", "transform.alternatives"):
        wanted = max(1, len(op.operands))
        for region in op.regions:
            if len(region.arguments) != wanted:
                raise invalid(op, f"needs {count(wanted, 'block argument')}", "Begin its region with `^bb0(%handle):`.")


class TransformOp(Op):
    result_count = None
    verify = verify_script_op


ROWS: list[type[Op]] = []


def transform_row(
    name: str,
    operands: str,
    text: str,
    *parts: Part,
    types: Part | None = SIGNATURE,
    attributes: Mapping[str, type] | None = None,
    flags: str = "",
    regions: Sequence[type[Op] | None] = (),
) -> type[TransformOp]:
    kinds = {**(attributes or {}), **{f"{flag}?": object for flag in flags.split()}}
    return TransformOp.row(
        f"transform.{name}",
        format=Format(f"{text} attributes {{}}", *parts, types) if types else Format(text, *parts),
        arities={group.rstrip("?*#"): group[-1] if group[-1] in "?*#" else "" for group in operands.split()},
        attribute_kinds={key.rstrip("?"): kind for key, kind in kinds.items()},
        required_attributes=frozenset(key for key in kinds if not key.endswith("?")),
        terminators=regions,
        has_implicit_terminator=any(regions),
        normalize=_type_results_like_targets if name in _KEEP_TYPES else Op.normalize,
    )


def define_transform(*arguments, **options):  # TRANSITIONAL
    ROWS.append(transform_row(*arguments, **options))
    return ROWS[-1]


_KEEP_TYPES = ("structured.split", "structured.promote_tensor", "merge_handles", "replicate")
