"""Operands, and the linalg.generic that computes on them. Each call makes one op; `tidying` then joins them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tilefuse_nb.errors import Error
from tilefuse_nb.frontends.tensors import constant, filled, number, sizes_of
from tilefuse_nb.frontends.tracing.elements import DType, Element, type_of
from tilefuse_nb.frontends.tracing.trace import Traced, expect_elements
from tilefuse_nb.ir.affine import AffineMap, dim
from tilefuse_nb.ir.dialects.linalg import GenericOp
from tilefuse_nb.ir.dialects.linalg_bodies import LinalgYieldOp
from tilefuse_nb.ir.index import Index
from tilefuse_nb.ir.nodes import Block, Value

Read = tuple[Traced, Sequence[Index]]  # an operand, with its subscripts
Start = tuple[DType, Any]  # a result's type, and the number that it holds before the loops, or None


def is_traced(thing: object) -> bool:
    return issubclass(type(thing), Traced)


def is_python_number(thing: object) -> bool:
    return type(thing) in (bool, int, float) or (isinstance(thing, Traced) and thing.kind == "python")


def plain_array(thing: object) -> np.ndarray[Any, Any]:
    if isinstance(thing, np.ndarray) and type(thing) not in (np.ndarray, np.memmap):
        hint = "Its arithmetic may not be an array's. Convert it with `np.asarray`."
        raise Error(f"cannot trace a {type(thing).__name__}", hint=hint)
    array = np.asarray(thing)
    type_of(array.dtype)
    expect_elements(array.shape)
    return array.astype(array.dtype.newbyteorder("="), copy=False)


def operands(*things: object, beside: Traced | None = None) -> list[Traced]:
    """What is not traced becomes a constant, with the values that it has now."""
    first = next(thing for thing in (beside, *things) if isinstance(thing, Traced))
    first.tracing.count_steps(len(things) if len(things) > 3 else 0)  # a list of arrays is a loop too
    return [_operand(first, thing) for thing in things]


def _operand(beside: Traced, thing: object) -> Traced:
    if isinstance(thing, Traced):
        if thing.tracing is not beside.tracing:
            raise Error("this array belongs to another call of `from_numpy`", hint="Pass it as an argument.")
        return thing
    array = plain_array(thing)
    return beside.new(constant(beside.tracing.rewriter, array, type_of(array.dtype), "cst"), array.dtype)


def promoted(*things: Any) -> DType:
    """A Python number counts by its kind, and never by its value."""
    return np.result_type(*(dtype_or_number(thing) for thing in things))


def dtype_or_number(thing: Any) -> Any:
    if isinstance(thing, Traced):
        return thing.dtype.type(0).item() if thing.kind == "python" else thing.dtype
    return thing if is_python_number(thing) else plain_array(thing).dtype


def as_dtype(thing: object, dtype: DType) -> object:
    """A Python number is converted now, by NumPy, which also says if it does not fit."""
    with np.errstate(over="ignore"):
        return np.asarray(thing, dtype) if is_python_number(thing) and not is_traced(thing) else thing


def loop_nest(
    beside: Traced,
    name: str,
    sizes: Sequence[int],
    reads: Sequence[Read],
    written: Sequence[int],
    starts: Sequence[Start],
    body: Callable[..., Sequence[Element]],
) -> list[Traced]:
    """`body` gets an element of each operand and of each result. The loops that are not `written` reduce."""
    rewriter, shape, loops = beside.tracing.rewriter, [sizes[loop] for loop in written], len(sizes)
    outs = [
        rewriter.empty(shape, type_of(dtype), "empty")
        if start is None
        else filled(rewriter, number(start, type_of(dtype)), shape, "start")
        for dtype, start in starts
    ]
    dtypes = [*(operand.dtype for operand, _ in reads), *(dtype for dtype, _ in starts)]
    block = Block((type_of(dtype), "") for dtype in dtypes)
    results = body(*(Element(block, argument, dtype) for argument, dtype in zip(block.arguments, dtypes)))
    block.insert(LinalgYieldOp(yielded=[result.value for result in results]))
    maps = [AffineMap(loops, tuple(subscripts)) for _, subscripts in reads]
    op = GenericOp(
        ins=[operand.value for operand, _ in reads],
        outs=outs,
        indexing_maps=(*maps, *[AffineMap.picking(loops, written)] * len(outs)),
        iterator_types=tuple("parallel" if loop in written else "reduction" for loop in range(loops)),
        regions=[block],
    )
    rewriter.insert(op)
    return [beside.new(op.add_result(out.type, name), dtype) for out, (dtype, _) in zip(outs, starts)]


def broadcast_subscripts(shape: Sequence[int], loops: Sequence[int], sizes: Sequence[int]) -> list[Index]:
    """The axes line up with the last loops, and one of size 1 is repeated."""
    lined_up = zip(shape, loops[len(loops) - len(shape) :])
    return [dim(loop) if size == sizes[loop] else 0 for size, loop in lined_up]


def elementwise(name: str, arrays: Sequence[Traced], dtype: DType, rule: Callable[..., Element]) -> Traced:
    try:
        shape = np.broadcast_shapes(*(array.shape for array in arrays))
    except ValueError:
        message = f"the shapes {' and '.join(str(array.shape) for array in arrays)} do not broadcast"
        raise Error(message, hint="From the last axis on, sizes must be equal or 1.") from None
    loops = range(len(shape))
    reads = [(array, broadcast_subscripts(array.shape, loops, shape)) for array in arrays]
    return loop_nest(arrays[0], name, shape, reads, loops, [(dtype, None)], lambda *each: [rule(*each[:-1])])[0]


def cast(array: Traced, dtype: DType) -> Traced:
    """A new array, even if the type is the same."""
    if type_of(dtype) == type_of(array.dtype):
        return array.new(array.value, dtype)
    return elementwise(dtype.name, [array], dtype, lambda element: element.to(dtype))


def moved(array: Traced, value: Value, subscripts: Sequence[Index], shape: Sequence[int], name: str) -> Value:
    """result[i…] = value[subscripts(i…)], for a value with the array's dtype."""
    if tuple(shape) == sizes_of(value) and list(subscripts) == [dim(loop) for loop in range(len(shape))]:
        return value
    reads, starts = [(array.new(value), subscripts)], [(array.dtype, None)]
    return loop_nest(array, name, shape, reads, range(len(shape)), starts, lambda element, out: [element])[0].value
