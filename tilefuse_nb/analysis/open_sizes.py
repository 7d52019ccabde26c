"""The values at which a function's `?` sizes and index arguments are drawn and counted."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from numbers import Integral

from tilefuse_nb.analysis.indices import Size
from tilefuse_nb.analysis.loop_levels import compute_ops
from tilefuse_nb.analysis.size_constraints import SizeChooser
from tilefuse_nb.errors import Error, did_you_mean
from tilefuse_nb.ir import index
from tilefuse_nb.ir.dialects.memref import AllocLike, LoadOp
from tilefuse_nb.ir.dialects.scalar import CmpFOp, ExtSIOp, ExtUIOp, FPToSIOp, FPToUIOp, IndexCastOp, IndexCastUIOp
from tilefuse_nb.ir.dialects.shaped import SizedOp, SliceOp
from tilefuse_nb.ir.dialects.tensor import EmptyLike, ExtractOp
from tilefuse_nb.ir.index import Atom
from tilefuse_nb.ir.interfaces import LoopLike
from tilefuse_nb.ir.nodes import Op, Value
from tilefuse_nb.ir.types import shapes_agree

Wanted = int | Mapping[str, int | Sequence[int]] | None

DEFAULT_SIZE = 100  # no power of two divides it far, so short tiles show
DEFAULT_INDEX = 8  # an index argument that sizes nothing is most often a tile size
LARGEST = 2**40
_FORMS = 'Give one number for every `?`, or shapes and numbers by argument, as in {"%a": (128, 64), "%n": 5}.'


def comes_from_data(atom: Atom) -> bool:
    if not isinstance(atom, Value):
        return False
    cast = atom.made_by(IndexCastOp, IndexCastUIOp, ExtSIOp, ExtUIOp)
    return (
        comes_from_data(cast.operands[0]) if cast else bool(atom.made_by(ExtractOp, LoadOp, CmpFOp, FPToSIOp, FPToUIOp))
    )


def default_for(unknown: Atom) -> int:
    if not isinstance(unknown, Value):
        return DEFAULT_SIZE
    if unknown.type.bits == 1:
        return 1
    users = unknown.users
    is_size = any(
        isinstance(op, EmptyLike | AllocLike) or (isinstance(op, LoopLike) and unknown in op.upper) for op in users
    )
    if comes_from_data(unknown):  # 0 is the one offset that is sure to be in bounds
        return DEFAULT_INDEX * (
            is_size or any(isinstance(op, SliceOp | SizedOp) and unknown in op.sizes for op in users)
        )
    return DEFAULT_SIZE if is_size else DEFAULT_INDEX


def by_name(functions: Sequence[Op], wanted: Wanted) -> dict[str, int]:
    """What the user asked for, under names such as `dim(%a, 0)` and `%n`."""
    arguments = [argument for function in functions for argument in function.body.arguments]
    sizes = [str(Size(a, axis)) for a in arguments for axis, size in enumerate(a.type.shape) if size is None]
    if not isinstance(wanted, Mapping):
        return {} if wanted is None else dict.fromkeys(sizes, _whole_number(wanted))
    read = [value for function in functions for op in function.walk() for value in op.results if comes_from_data(value)]
    known, named = [*sizes, *map(str, [*arguments, *read])], dict[str, int]()
    for name, value in wanted.items():
        if name not in known and (name := f"%{name}") not in known:
            raise Error(f"`sizes` names {name}, which is no argument", hint=did_you_mean(name, known) or _FORMS)
        if tensors := [argument for argument in arguments if str(argument) == name and argument.type.is_shaped]:
            named |= _from_shape(tensors, value)
        else:
            named[name] = _whole_number(value)
    for function in functions:
        for name, size in settle(function, named)[1].items():
            if named.get(name, size) != size:
                hint = "Leave out the sizes that follow from the others."
                raise Error(f"the sizes do not fit together: {name} would be {size}, not {named[name]}", hint=hint)
    return named


def _from_shape(namesakes: Sequence[Value], given: object) -> dict[str, int]:
    shape = tuple(map(_whole_number, given if isinstance(given, Sequence) else [given]))
    for tensor in namesakes:
        if shapes_agree(shape, tensor.type.shape):
            return {str(Size(tensor, axis)): size for axis, size in enumerate(shape) if tensor.type.shape[axis] is None}
    raise Error(f"{namesakes[0]} is a {namesakes[0].type}, so it cannot have the shape {shape}", hint=_FORMS)


def _whole_number(value: object) -> int:
    if not isinstance(value, Integral) or not 0 <= int(value) <= LARGEST:
        raise Error(f"a size must be a whole number from 0 to 2**40, not {value!r:.40}", hint=_FORMS)
    return int(value)


def settle(function: Op, named: Mapping[str, int]) -> tuple[dict[str, int], dict[str, int]]:
    """The sizes that are free to choose, and then all of them. Sizes that must agree follow the last one named."""
    chooser = SizeChooser(function)
    chooser.agree_with_tiles(compute_ops(function))
    meanings, free = chooser.settled, {unknown: default_for(unknown) for unknown in chooser.free}
    unknowns = {str(unknown): unknown for unknown in chooser.unknowns}
    for name, value in named.items():
        if name in unknowns:
            meaning = meanings.get(unknowns[name], index.variable(unknowns[name]))
            if (source := index.sole_atom(meaning - index.constant_of(meaning))) in free:
                free[source] = max(value - index.constant_of(meaning), 0)
    settled = {unknown: index.constant_of(index.substitute(to, free)) for unknown, to in meanings.items()}
    chosen = {str(unknown): value for unknown, value in free.items()}
    return chosen, {**named, **chosen, **{str(unknown): value for unknown, value in settled.items()}}
