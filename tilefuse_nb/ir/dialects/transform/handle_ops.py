"""Transform ops that find ops, rearrange handles and show them."""

from __future__ import annotations

from collections.abc import Callable

from tilefuse_nb.ir.attributes import Attribute, IntArray, spell
from tilefuse_nb.ir.dialects.transform import (
    ANY_VALUE,
    OPERAND_TYPES,
    PARAMETER,
    InPlaceOp,
    Switch,
    TargetOp,
    TransformOp,
    step_format,
    types_part,
)
from tilefuse_nb.ir.fields import Attr, Flag, Operand, Operands, OptionalOperand
from tilefuse_nb.ir.nodes import Op
from tilefuse_nb.ir.text.cursor import Cursor
from tilefuse_nb.ir.text.formats import Part, literal
from tilefuse_nb.ir.text.printer import Printer
from tilefuse_nb.ir.verifier import invalid, listed, types_of


def _braced(name: str, read: Callable[[Cursor], Attribute], write: Callable[[Attribute], str] = spell) -> Part:
    """`ops{["linalg.matmul"]}` and `interface{LinalgOp}`."""

    def read_braced(cursor: Cursor, op: Op) -> None:
        if cursor.next.type == "OPEN_DICTIONARY" and len(cursor.next.parts) == 1:
            word = cursor.take().parts[0].parts[0]
            op.attributes[name] = (cursor.attribute_of(word),) if name == "ops" else word.text
        else:
            op.attributes[name] = read(cursor.inside(cursor.take("OPEN_REGION", "`{`")))

    return Part(read_braced, lambda printer, op: "{" + write(op.attributes[name]) + "}", (name,))


class MatchOp(TargetOp):
    name = "transform.structured.match"
    format = step_format(
        "<value $value> <ops{}> <interface{}> <{} $op_attrs> <filter_result_type = $filter_result_type> "
        "<filter_operand_types = $filter_operand_types> in %target",
        _braced("ops", Cursor.attribute),
        _braced("interface", lambda cursor: cursor.take("WORD", "an interface").text, str),
        literal("attributes"),
    )
    value: Attr[str | None] = Attr(None)
    ops: Attr[tuple[Attribute, ...] | None] = Attr(None)
    interface: Attr[object] = Attr(None)
    op_attrs: Attr[dict[str, Attribute]] = Attr({})
    filter_result_type: Attr[object] = Attr(None)
    filter_operand_types: Attr[tuple[Attribute, ...]] = Attr(())

    @property
    def op_names(self) -> list[str]:
        return [str(name) for name in self.ops or ()]


class SplitHandleOp(TargetOp):
    name = "transform.split_handle"
    returns = 0  # besides those that are written
    overflow_result: Attr[int | None] = Attr(None)
    pass_through_empty_handle: Switch = Switch(True)
    fail_on_payload_too_small: Switch = Switch(True)


class HandleListOp(TransformOp):
    """Its results have the types of its targets."""

    targets: Operands

    def normalize(self) -> None:
        self.type_results_like(self.targets)


class MergeHandlesOp(HandleListOp):
    name = "transform.merge_handles"
    format = step_format(
        "<deduplicate> %targets*", types=types_part(lambda op: f": {listed(types_of(op.operands[:1]))}")
    )
    deduplicate: Flag


class ReplicateOp(HandleListOp):
    name = "transform.replicate"
    format = step_format("num(%pattern) %targets*", types=OPERAND_TYPES)
    pattern: Operand

    def handles_returned(self) -> int:
        return len(self.targets)


class CastHandleOp(TargetOp):
    name = "transform.cast"
    format = step_format(
        "%target", types=types_part(lambda op: f": {op.operands[0].type} to {op.result.type}", 1, "to")
    )


class SelectByNameOp(TargetOp):
    name = "transform.select"
    format = step_format("$op_name in %target")
    op_name: Attr[str]


class GetParentOp(TargetOp):
    name = "transform.get_parent_op"
    op_name: Attr[str] = Attr("")
    nth_parent: Attr[int] = Attr(1)
    isolated_from_above: Flag = Flag()
    deduplicate: Flag = Flag()
    allow_empty_results: Flag = Flag()


class GetDefiningOp(TargetOp):
    name = "transform.get_defining_op"


class PickingOp(TargetOp):
    """It picks operands or results by their numbers."""

    format = step_format("%target$positions[]")
    positions: Attr[IntArray]


class GetProducerOfOperandOp(PickingOp):
    name = "transform.get_producer_of_operand"


class GetConsumersOfResultOp(PickingOp):
    name = "transform.get_consumers_of_result"


def _read_positions(cursor: Cursor, op: GetValueOp) -> None:
    """`[0, -1]`, `[except(0, -1)]`, or `[all]`, which is all except none."""
    items = cursor.next.parts if cursor.next.type == "OPEN_BRACKET" else []
    op.is_inverted = [(item.type, item.text) for item in items] in ([("WORD", "all")], [("CALL", "except")])
    if op.is_inverted:
        (word,) = cursor.take().parts
        positions = cursor.inside(word.parts[0]).separated(Cursor.index) if word.parts else []
    else:
        positions = cursor.index_list()
    if not all(isinstance(position, int) for position in positions):
        raise invalid(op, "takes integers as positions, not values")
    op.positions = IntArray(position for position in positions if isinstance(position, int))


def _write_positions(printer: Printer, op: GetValueOp) -> str:
    if op.is_inverted:
        return f"[except({listed(op.positions)})]" if op.positions else "[all]"
    return f"[{listed(op.positions)}]"


POSITIONS = Part(_read_positions, _write_positions, ("positions", "is_inverted"))


class GetValueOp(PickingOp):
    format = step_format("%target{}", POSITIONS)
    gives = ANY_VALUE
    is_inverted: Flag


class GetOperandOp(GetValueOp):
    name = "transform.get_operand"


class GetResultOp(GetValueOp):
    name = "transform.get_result"


class NumAssociationsOp(TargetOp):
    name = "transform.num_associations"
    gives = PARAMETER


class AnnotateOp(InPlaceOp):
    name = "transform.annotate"
    format = step_format("%target $name <= %parameter>", types=OPERAND_TYPES)
    parameter: OptionalOperand
    key: Attr[str] = Attr(key="name")


class ParamConstantOp(TransformOp):
    name = "transform.param.constant"
    format = step_format("$value", types=types_part(lambda op: f"-> {op.result.type}", 1))
    gives = PARAMETER
    value: Attr[object]


class PrintOp(TransformOp):
    name = "transform.print"
    format = step_format("<%target>", types=OPERAND_TYPES)
    returns = 0
    target: OptionalOperand
    heading: Attr[object] = Attr("", key="name")
    assume_verified: Flag
    use_local_scope: Flag
    skip_regions: Flag


class VerifyOp(InPlaceOp):
    name = "transform.verify"


class RemarkOp(TransformOp):
    """It shows what its first operand holds."""

    returns = 0
    message: Attr[str] = Attr("")


class EmitRemarkAtOp(RemarkOp, TargetOp):
    name = "transform.debug.emit_remark_at"
    format = step_format("%target, $message", types=OPERAND_TYPES)
    required_attributes = frozenset({"message"})


class EmitParamAsRemarkOp(RemarkOp):
    name = "transform.debug.emit_param_as_remark"
    format = step_format("%parameter<, $message> <at %anchor>", types=OPERAND_TYPES)
    parameter: Operand
    anchor: OptionalOperand
