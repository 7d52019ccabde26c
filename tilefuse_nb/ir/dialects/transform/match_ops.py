"""Matchers: transform ops that fail unless an op is as they say, and the ops that try them on a program."""

from __future__ import annotations

from collections.abc import Sequence
from typing import ClassVar

from tilefuse_nb.ir.attributes import Attribute, IntArray, Symbol
from tilefuse_nb.ir.dialects.transform import (
    ANY_VALUE,
    PARAMETER,
    TYPE_PARAMETER,
    ConsumingOp,
    TargetOp,
    TransformOp,
    operand_types,
    step_format,
    types_part,
)
from tilefuse_nb.ir.dialects.transform.control_ops import FAILURES, TransformYieldOp, WithFailures
from tilefuse_nb.ir.dialects.transform.handle_ops import POSITIONS, GetValueOp
from tilefuse_nb.ir.fields import Attr, Flag, Operand, Operands
from tilefuse_nb.ir.text.cursor import Cursor
from tilefuse_nb.ir.text.formats import KEYWORD_ATTRIBUTES, Format, Part, signature_of
from tilefuse_nb.ir.text.printer import Printer
from tilefuse_nb.ir.verifier import invalid, listed

_M = "transform.match."
# With no results, MLIR writes no function type.
_TYPES = types_part(lambda op: f": {signature_of(op)}" if op.results else operand_types(op))


class CollectMatchingOp(TargetOp):
    name = "transform.collect_matching"
    format = step_format("$matcher in %target")
    matcher: Attr[Symbol]


def _read_pairs(cursor: Cursor, op: ForeachMatchOp) -> None:
    def symbol() -> Attribute:
        return cursor.attribute_of(cursor.take("SYMBOL", "a pair of sequences, such as `@matcher -> @action`"))

    def pair(cursor: Cursor) -> tuple[Attribute, Attribute]:
        matcher = symbol()
        cursor.expect("->")
        return matcher, symbol()

    op.matchers, op.actions = zip(*cursor.separated(pair))


def _write_pairs(printer: Printer, op: ForeachMatchOp) -> str:
    return listed(f"{matcher} -> {action}" for matcher, action in zip(op.matchers, op.actions))


class ForeachMatchOp(ConsumingOp):
    name = "transform.foreach_match"
    format = step_format(
        "<restrict_root> <flatten_results> {} in %target<, %forwarded*> {}",
        Part(Format("<restrict_root>").whole.read, lambda printer, op: ""),
        Part(_read_pairs, _write_pairs, ("matchers", "actions")),
    )
    allows_repeats = returns_its_target = True
    forwarded: Operands
    matchers: Attr[tuple[Attribute, ...]]
    actions: Attr[tuple[Attribute, ...]]
    restrict_root: Flag
    flatten_results: Flag

    def verify(self) -> None:
        if len(self.matchers) != len(self.actions):
            raise invalid(self, "needs an action for each matcher")


class GetTypeOp(TargetOp):
    name = "transform.get_type"
    format = step_format("<elemental> %target")
    gives = TYPE_PARAMETER
    elemental: Flag


class MatcherOp(TargetOp):
    format = step_format("%target", types=_TYPES)
    returns = 0

    @classmethod
    def short_name(cls) -> str:
        return cls.name.removeprefix("transform.")


class MatchNameOp(MatcherOp):
    name = _M + "operation_name"
    format = step_format("%target $op_names", types=_TYPES)
    op_names: Attr[tuple[Attribute, ...]]


class MatchEmptyOp(MatcherOp):
    name = _M + "operation_empty"


def _read_predicate(cursor: Cursor, op: CompareParamsOp) -> None:
    word = cursor.take("WORD", wanted := f"one of {listed(op.predicates)}")
    if word.text not in op.predicates:
        raise cursor.expected(wanted, word)
    op.predicate = word.text


class CompareParamsOp(MatcherOp):
    name = _M + "param.cmpi"
    format = step_format(
        "{} %target, %reference",
        Part(_read_predicate, lambda printer, op: op.predicate, ("predicate",)),
        types=types_part(lambda op: f": {op.operands[0].type}"),
    )
    predicates: ClassVar[Sequence[str]] = ("eq", "ne", "lt", "le", "gt", "ge")
    reference: Operand
    predicate: Attr[str]

    def verify(self) -> None:
        if self.predicate not in self.predicates:
            raise invalid(self, f"needs a predicate that is one of {listed(self.predicates)}")


class MatchYieldOp(TransformYieldOp):
    name = _M + "structured.yield"


class MatchStructuredOp(MatcherOp, WithFailures):
    name = _M + "structured"
    format = Format("<failures({})> %target {} {} region", FAILURES, _TYPES, KEYWORD_ATTRIBUTES)
    terminators: ClassVar[Sequence[type[TransformOp]]] = (MatchYieldOp,)
    has_implicit_terminator = True

    def handles_returned(self) -> int:
        return len(self.body.yielded)

    def verify(self) -> None:
        super().verify()
        if len(self.body.arguments) != 1:
            raise invalid(self, "needs one block argument", "Begin its region with `^bb0(%op):`.")


class MatchBodyOp(MatcherOp):
    name = _M + "structured.body"
    reduction_position: Attr[int | None] = Attr(None)
    contraction: Attr[tuple[Attribute, ...] | None] = Attr(None)
    passthrough: Flag
    elementwise: Flag

    def verify(self) -> None:
        given = [self.reduction_position is not None, self.contraction is not None, self.passthrough, self.elementwise]
        if sum(given) != 1:
            raise invalid(
                self, "takes just one of `reduction_position`, `contraction`, `passthrough` and `elementwise`"
            )
        if self.contraction is not None and len(self.contraction) != 2:
            raise invalid(self, "needs two names in `contraction`", 'For a matmul: `["arith.mulf", "arith.addf"]`.')


class MatchDimOp(MatcherOp, GetValueOp):
    name = _M + "structured.dim"
    format = step_format("%target{}", POSITIONS, types=_TYPES)
    gives = PARAMETER
    parallel: Flag
    reduction: Flag


class MatchOperandOp(MatcherOp, GetValueOp):
    format = MatchDimOp.format
    permutation: Flag
    projected_permutation: Flag


class MatchInputOp(MatchOperandOp):
    name = _M + "structured.input"


class MatchInitOp(MatchOperandOp):
    name = _M + "structured.init"


class MatchResultOp(MatcherOp):
    name = _M + "structured.result"
    format = step_format("%target$position[] <any> <single>")
    returns, gives = 1, ANY_VALUE
    position: Attr[IntArray]
    any: Flag
    single: Flag

    def verify(self) -> None:
        if len(self.position) != 1:
            raise invalid(self, "takes the number of one result")


class MeasuringOp(MatcherOp):
    """It returns numbers."""

    format = step_format("%target")
    returns, gives = 1, PARAMETER


class MatchRankOp(MeasuringOp):
    name = _M + "structured.rank"


class MatchNumInputsOp(MeasuringOp):
    name = _M + "structured.num_inputs"


class MatchNumInitsOp(MeasuringOp):
    name = _M + "structured.num_inits"


class MatchBitwidthOp(MeasuringOp):
    name = _M + "structured.elemental_bitwidth"


class ClassifyContractionOp(MeasuringOp):
    name = _M + "structured.classify_contraction_dims"
    returns = 4


class ClassifyConvolutionOp(MeasuringOp):
    name = _M + "structured.classify_convolution_dims"
    returns = 8
