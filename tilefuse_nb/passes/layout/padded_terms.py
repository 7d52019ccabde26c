"""What the iterations that padding adds would compute, and whether that leaves a reduction as it was.

The answer must hold for all data. In floats `0 * x` is NaN where x is infinite, so a term is known only where
all that it reads is. The tables need not be complete: a term that they cannot fold is masked.
"""

from __future__ import annotations

import math
import operator
import struct
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress

from tilefuse_nb.analysis.reductions import Reduction, promises
from tilefuse_nb.ir.dialects.linalg import FillOp
from tilefuse_nb.ir.dialects.scalar import AndIOp, ExtUIOp, MulIOp, SelectOp, UIToFPOp
from tilefuse_nb.ir.dialects.scf import ForOp
from tilefuse_nb.ir.dialects.tensor import CastOp, ExtractSliceOp, InsertSliceOp
from tilefuse_nb.ir.interfaces import LoopLike, constant_value, loop_of
from tilefuse_nb.ir.nodes import Block, Op, Value
from tilefuse_nb.ir.types import Type


def _divide(a: float, b: float) -> float:
    return a / b if b else a * math.copysign(math.inf, b)


def _extreme(pick: Callable[..., float]) -> Callable[[float, float], float]:
    """A NaN always wins, and -0.0 is below 0.0."""
    return lambda a, b: (
        math.nan if math.isnan(a) or math.isnan(b) else pick(a, b, key=lambda x: (x, math.copysign(1, x)))
    )


_ROWS: list[tuple[str, Callable[..., float]]] = [
    ("arith.addf arith.addi", operator.add),
    ("arith.subf arith.subi", operator.sub),
    ("arith.mulf arith.muli", operator.mul),
    ("arith.andi", operator.and_),
    ("arith.divf", _divide),
    ("arith.maximumf arith.maxsi", _extreme(max)),
    ("arith.minimumf arith.minsi", _extreme(min)),
    ("arith.extf arith.truncf arith.extsi arith.trunci arith.sitofp", operator.pos),
    ("arith.extui arith.uitofp", operator.pos),
    ("arith.negf", operator.neg),
    ("math.absf math.absi", abs),
    ("math.log", lambda x: math.log(x) if x else -math.inf),
    ("math.rsqrt", lambda x: _divide(1.0, math.sqrt(x))),
    ("math.powf", math.pow),
    *((f"math.{name}", getattr(math, name)) for name in ("exp", "sqrt", "tanh", "erf")),
]
_FOLDS = {name: function for names, function in _ROWS for name in names.split()}
_PICKS = {"maximumf": max, "maxnumf": max, "maxsi": max, "minimumf": min, "minnumf": min, "minsi": min}


def fold(body: Block, arguments: Mapping[Value, float], term: Value) -> float | None:
    """The term where these arguments of the body hold these numbers, if the others cannot change it."""
    known = {value: _in_type(number, value.type) for value, number in arguments.items()}
    doubtful: set[Value] = set()  # these may be poison, which not even an integer 0 absorbs

    def number_of(value: Value) -> float | None:
        return known[value] if value in known else _in_type(constant_value(value), value.type)

    for op in body:
        operands, is_sound = [number_of(operand) for operand in op.operands], doubtful.isdisjoint(op.operands)
        if isinstance(op, SelectOp) and is_sound and repr(operands[1]) == repr(operands[2]):  # -0.0 is not 0.0
            known[op.result] = operands[1]
        elif isinstance(op, MulIOp | AndIOp) and is_sound and 0 in operands:
            known[op.result] = 0
        elif op.name in _FOLDS and None not in operands:
            known[op.result] = _apply(op, [number for number in operands if number is not None])
        is_total = op.name in (*_FOLDS, "arith.cmpi", "arith.cmpf", "arith.select", "linalg.index")
        if not is_sound or not is_total or _has_flags(op):
            doubtful.update(result for result in op.results if number_of(result) is None)
    return number_of(term)


def _has_flags(op: Op) -> bool:
    return promises(op, "nnan") or promises(op, "ninf") or promises(op, "nsw") or promises(op, "nuw")


def _apply(op: Op, operands: list[float]) -> float | None:
    if isinstance(op, ExtUIOp | UIToFPOp):
        operands = [operands[0] % 2 ** op.operands[0].type.bits]
    with suppress(ValueError, OverflowError):
        exact = _FOLDS[op.name](*operands)
        result = _in_type(exact, op.result.type)
        if result is None or ("roundingmode" in op.attributes and result != exact):
            return None
        wraps = op.result.type.is_integer and (result != exact or min(operands) < 0)
        return None if (wraps and _has_flags(op)) or _breaks_promise(op, *operands, result) else result
    return None


def _breaks_promise(op: Op, *numbers: float) -> bool:
    is_nan, is_infinite = any(map(math.isnan, numbers)), any(map(math.isinf, numbers))
    return (is_nan and promises(op, "nnan")) or (is_infinite and promises(op, "ninf"))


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
    pick = _PICKS.get(reduction.combiner.name.removeprefix("arith."))
    if not pick or math.isnan(term):
        return False
    starts = list(_starts(result))
    return bool(starts) and all(start is not None and pick(start, term) == start for start in starts)


def _starts(result: Value) -> Iterator[float | None]:
    """The constants that a reduction starts from, in whatever loops it has been tiled into. None for any other data."""
    assert result.op
    tensors = [result.op.values("outs")[result.number]]
    for tensor in tensors:
        sources = []
        if view := tensor.made_by(ExtractSliceOp, CastOp, InsertSliceOp):
            sources = view.values("source") + view.values("dest")
        elif loop := loop_of(tensor) or tensor.made_by(LoopLike):
            number = tensor.number if tensor.op else loop.iter_args.index(tensor)
            sources = [loop.values("inits")[number]]
            if isinstance(loop, ForOp):
                sources.append(loop.body.yielded[number])
            else:
                sources += [insert.source for insert in loop.inserts(loop.iter_args[number])]
        elif (fill := tensor.made_by(FillOp)) and fill.operands[0].type == tensor.type.element:
            yield _in_type(constant_value(fill.operands[0]), tensor.type.element)
        elif tensor is not result:
            yield None
        tensors += [source for source in sources if source not in tensors]
