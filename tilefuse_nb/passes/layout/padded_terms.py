"""What the iterations that padding adds would compute, and whether that leaves a reduction as it was.

The answer must hold for all data. In floats `0 * x` is NaN where x is infinite, so a term is known only where
all that it reads is. The tables need not be complete: a term that they cannot fold is masked.
"""

from __future__ import annotations

import math
import operator
import struct
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress

from tilefuse_nb.analysis.reductions import Reduction
from tilefuse_nb.ir.dialects import scalar
from tilefuse_nb.ir.dialects.linalg import FillOp, IndexOp
from tilefuse_nb.ir.dialects.packing import PackOp
from tilefuse_nb.ir.dialects.scalar import SCALAR_OPS, ScalarOp
from tilefuse_nb.ir.dialects.scf import ForallOp
from tilefuse_nb.ir.dialects.tensor import CastOp, ExtractSliceOp, InsertSliceOp, PadOp
from tilefuse_nb.ir.interfaces import LoopLike, constant_value, destination_of, loop_of
from tilefuse_nb.ir.nodes import Block, Op, Value
from tilefuse_nb.ir.types import Type


def _divide(a: float, b: float) -> float:
    return a / b if b else a * math.copysign(math.inf, b)


def _extreme(pick: Callable[..., float]) -> Callable[[float, float], float]:
    """A NaN always wins, and -0.0 is below 0.0."""
    return lambda a, b: (
        math.nan if math.isnan(a) or math.isnan(b) else pick(a, b, key=lambda x: (x, math.copysign(1, x)))
    )


_ROWS: list[tuple[Iterable[type[Op]], Callable[..., float]]] = [
    ((scalar.AddFOp, scalar.AddIOp), operator.add),
    ((scalar.SubFOp, scalar.SubIOp), operator.sub),
    ((scalar.MulFOp, scalar.MulIOp), operator.mul),
    ((scalar.AndIOp,), operator.and_),
    ((scalar.DivFOp,), _divide),
    ((scalar.MaximumFOp, scalar.MaxSIOp), _extreme(max)),
    ((scalar.MinimumFOp, scalar.MinSIOp), _extreme(min)),
    ((scalar.ExtFOp, scalar.TruncFOp, scalar.ExtSIOp, scalar.TruncIOp, scalar.SIToFPOp), operator.pos),
    ((scalar.ExtUIOp, scalar.UIToFPOp), operator.pos),
    ((scalar.NegFOp,), operator.neg),
    ((SCALAR_OPS["math.absf"], SCALAR_OPS["math.absi"]), abs),
    ((scalar.LogOp,), lambda x: math.log(x) if x else -math.inf),
    ((SCALAR_OPS["math.rsqrt"],), lambda x: _divide(1.0, math.sqrt(x))),
]
_FOLDS = {kind: function for kinds, function in _ROWS for kind in kinds}
_FOLDS |= {SCALAR_OPS["math.powf"]: math.pow, SCALAR_OPS["math.sqrt"]: math.sqrt}
_FOLDS |= {scalar.ExpOp: math.exp, scalar.TanhOp: math.tanh, scalar.ErfOp: math.erf}


def fold(body: Block, arguments: Mapping[Value, float], term: Value, poisoned: Iterable[Value] = ()) -> float | None:
    """The term where these arguments of the body hold these numbers, if the others cannot change it."""
    known = {value: _in_type(number, value.type) for value, number in arguments.items()}
    doubtful = set(poisoned)  # these may be poison, which not even an integer 0 absorbs

    def number_of(value: Value) -> float | None:
        return known[value] if value in known else _in_type(constant_value(value), value.type)

    for op in body:
        operands, is_sound = [number_of(operand) for operand in op.operands], doubtful.isdisjoint(op.operands)
        if isinstance(op, scalar.SelectOp) and is_sound and repr(operands[1]) == repr(operands[2]):  # -0.0 is not 0.0
            known[op.result] = operands[1]
        elif isinstance(op, scalar.MulIOp | scalar.AndIOp) and is_sound and 0 in operands:
            known[op.result] = 0
        elif isinstance(op, ScalarOp) and type(op) in _FOLDS and None not in operands:
            known[op.result] = _apply(op, [number for number in operands if number is not None])
        is_total = type(op) in _FOLDS or isinstance(op, scalar.CmpOp | scalar.SelectOp | IndexOp)
        if not is_sound or not is_total or _has_flags(op):
            doubtful.update(result for result in op.results if number_of(result) is None)
    return number_of(term)


def _has_flags(op: Op) -> bool:
    return isinstance(op, ScalarOp) and any(map(op.promises, ("nnan", "ninf", "nsw", "nuw")))


def _apply(op: ScalarOp, operands: list[float]) -> float | None:
    if isinstance(op, scalar.ExtUIOp | scalar.UIToFPOp):
        operands = [operands[0] % 2 ** op.operands[0].type.bits]
    with suppress(ValueError, OverflowError):
        exact = _FOLDS[type(op)](*operands)
        result = _in_type(exact, op.result.type)
        if result is None or ("roundingmode" in op.attributes and result != exact):
            return None
        wraps = op.result.type.is_integer and (result != exact or min(operands) < 0)
        return None if (wraps and _has_flags(op)) or _breaks_promise(op, *operands, result) else result
    return None


def _breaks_promise(op: ScalarOp, *numbers: float) -> bool:
    is_nan, is_infinite = any(map(math.isnan, numbers)), any(map(math.isinf, numbers))
    return (is_nan and op.promises("nnan")) or (is_infinite and op.promises("ninf"))


def _in_type(number: float | None, type: Type) -> float | None:
    """Wrapped or rounded: exp(100) is finite in Python, and infinite in f32."""
    if number is None or type.text == "f64":
        return number
    if not type.is_float:
        half: int = 2 ** (type.bits - 1)
        return (int(number) + half) % (2 * half) - half
    if type.text not in ("f16", "bf16", "f32"):
        return number if number in (0, 1) else None
    code = "e" if type.text == "f16" else "f"
    try:
        packed = struct.pack(code, number)
    except OverflowError:
        return math.copysign(math.inf, number)
    if type.text == "bf16" and math.isfinite(number):
        (bits,) = struct.unpack("I", packed)
        packed = struct.pack("I", (bits + 0x7FFF + (bits >> 16 & 1)) & 0xFFFF0000)
    return float(struct.unpack(code, packed)[0])


def is_neutral(term: float | None, reduction: Reduction, result: Value) -> bool:
    """Whether one more such term leaves this result of a structured op as it is."""
    if term is None or _breaks_promise(reduction.combiner, term):
        return False
    identity = _in_type(reduction.identity.value, reduction.term.type)
    if term == identity or (math.isnan(term) and math.isnan(reduction.identity.value)):
        return True
    # A maximum that starts from a constant is not changed by a term up to that constant. Likewise a minimum.
    combiner = reduction.combiner
    if not isinstance(combiner, scalar.MaxOp | scalar.MinOp) or combiner.is_unsigned or math.isnan(term):
        return False
    starts, pick = list(_starts(result)), max if isinstance(combiner, scalar.MaxOp) else min
    return bool(starts) and all(start is not None and pick(start, term) == start for start in starts)


def constant_fill(tensor: Value) -> float | None:
    fill, element = tensor.made_by(FillOp), tensor.type.element
    return _in_type(constant_value(fill.operands[0]), element) if fill and fill.operands[0].type == element else None


def _starts(result: Value) -> Iterator[float | None]:
    """The constants that a reduction starts from, in whatever loops it has been tiled into. None for any other data."""
    tensors = list(filter(None, [destination_of(result)]))
    for tensor in tensors:
        sources = []
        if view := tensor.made_by(ExtractSliceOp, CastOp, InsertSliceOp):
            sources = [operand for operand in view.operands if operand.type.is_tensor]
        elif loop := loop_of(tensor) or tensor.made_by(LoopLike):
            number = tensor.number if tensor.op else loop.iter_args.index(tensor)
            sources = [loop.inits[number]]
            if isinstance(loop, ForallOp):
                sources += [insert.source for insert in loop.inserts(loop.iter_args[number])]
            else:
                sources.append(loop.body.yielded[number])
        elif wider := tensor.made_by(PadOp) or tensor.made_by(PackOp):
            sources = [wider.source]
            if padding := wider.body.yielded[0] if isinstance(wider, PadOp) else wider.padding_value:
                yield _in_type(constant_value(padding), padding.type)
        elif tensor is not result:
            yield constant_fill(tensor)
        tensors += [source for source in sources if source not in tensors]
