"""Transform ops that run others."""

from __future__ import annotations

from collections.abc import Sequence
from typing import ClassVar

from tilefuse_nb.errors import count
from tilefuse_nb.ir.attributes import Symbol
from tilefuse_nb.ir.dialects.func import FunctionLike, ModuleOp
from tilefuse_nb.ir.dialects.transform import OPERAND_TYPES, TransformOp, operand_types, step_format, types_part
from tilefuse_nb.ir.fields import Attr, Flag, Operands
from tilefuse_nb.ir.nodes import Op
from tilefuse_nb.ir.text.formats import ARROW, KEYWORD_ATTRIBUTES, Format, Part
from tilefuse_nb.ir.text.printer import Printer
from tilefuse_nb.ir.text.reader import read_block
from tilefuse_nb.ir.verifier import invalid

_SCOPE_TYPES = types_part(lambda op: f"{operand_types(op)} {ARROW.write(Printer(), op)}".strip())
FAILURES = Part(
    lambda cursor, op: op.attributes.update(failures=cursor.take("WORD", "a word for `failures`").text),
    lambda printer, op: str(op.failures),
    ("failures",),
)
_REGIONS = Part(
    lambda cursor, op: cursor.separated(lambda _: read_block(cursor, op)),
    lambda printer, op: ", ".join(printer.block(region, label=True) for region in op.regions),
)


class TransformYieldOp(TransformOp):
    name = "transform.yield"
    format = step_format("%yielded*", types=OPERAND_TYPES)
    returns = 0
    yielded: Operands = Operands()

    def verify(self) -> None:
        if self.next:
            raise invalid(self, "must be the last op of its region")


class NamedSequenceOp(FunctionLike, TransformOp):
    name = "transform.named_sequence"
    terminators = (TransformYieldOp,)
    has_implicit_terminator = True
    result_count = returns = 0


class WithFailures(TransformOp):
    failures: Attr[object] = Attr("propagate")

    @property
    def suppresses(self) -> bool:
        return self.failures == "suppress"

    def verify(self) -> None:
        if self.failures not in ("propagate", "suppress"):
            raise invalid(self, "needs `failures(propagate)` or `failures(suppress)`")
        super().verify()


class IncludeOp(WithFailures):
    name = "transform.include"
    format = step_format("$target failures({}) (%arguments*)", FAILURES)
    arguments: Operands
    callee: Attr[Symbol] = Attr(key="target")


class ScopeOp(TransformOp):
    """Its regions take its targets, or with none the program."""

    terminators: ClassVar[Sequence[type[Op]]] = (TransformYieldOp,)
    has_implicit_terminator = True
    targets: Operands

    def handles_returned(self) -> int:
        return len(self.body.yielded)

    def verify(self) -> None:
        super().verify()
        is_entry_point = isinstance(self, SequenceOp) and isinstance(self.parent_op, ModuleOp)  # which may take more
        wanted = len(self.targets) or max(1, len(self.body.arguments) * is_entry_point)
        if any(len(region.arguments) != wanted for region in self.regions):
            raise invalid(self, f"needs {count(wanted, 'block argument')}", "Begin its region with `^bb0(%handle):`.")


class SequenceOp(WithFailures, ScopeOp):
    name = "transform.sequence"
    format = Format("%targets* {} failures({}) {} region", _SCOPE_TYPES, FAILURES, KEYWORD_ATTRIBUTES)


class ForeachOp(ScopeOp):
    name = "transform.foreach"
    format = Format("%targets* <with_zip_shortest> {} region attributes", _SCOPE_TYPES)
    with_zip_shortest: Flag


class AlternativesOp(ScopeOp):
    name = "transform.alternatives"
    format = Format("<%targets> {} {} {}", _SCOPE_TYPES, KEYWORD_ATTRIBUTES, _REGIONS)
    terminators = (TransformYieldOp,) * 64
    targets: Operands = Operands("?")
