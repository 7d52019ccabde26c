"""Packing an op: each operand is copied into a layout in tiles, and the op gets a loop within each tile.

c[i, j] += a[i, k] * b[k, j]   ->   C[i, j, ii, jj] += A[i, k, ii] * B[k, j, jj],  with A = pack(a), c = unpack(C)
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from tilefuse_nb.analysis.bounds import at_most, is_multiple
from tilefuse_nb.errors import count
from tilefuse_nb.ir import index
from tilefuse_nb.ir.affine import AffineMap, dim, dims_in
from tilefuse_nb.ir.attributes import Number
from tilefuse_nb.ir.dialects.packing import PackOp, RelayoutOp, UnPackOp
from tilefuse_nb.ir.index import Index
from tilefuse_nb.ir.nodes import Op, Value
from tilefuse_nb.ir.structured import LinalgOp, Structure
from tilefuse_nb.passes import generics
from tilefuse_nb.passes.classification import contraction_loops
from tilefuse_nb.passes.layout import added_steps
from tilefuse_nb.passes.layout.added_steps import Harm, Padding
from tilefuse_nb.passes.layout.padding import on_tensors, padding_value
from tilefuse_nb.passes.layout.relayouts import Tiling, expect_permutation, make_pack, make_unpack
from tilefuse_nb.passes.rewriter import Failure, Rewriter
from tilefuse_nb.passes.tiling.structured import Structured
from tilefuse_nb.passes.tiling.tiling import refuse_reordering


def pack(rewriter: Rewriter, op: Op, sizes: Sequence[Index]) -> LinalgOp:
    """A size of 0 leaves its loop alone."""
    target = on_tensors(op, rewriter)
    if len(sizes) != len(target.domain):
        raise Failure(
            f"packed_sizes has {count(len(sizes), 'size')}, but {op} has {count(len(target.domain), 'loop')}",
            hint=f"Give one for each of ({', '.join(target.loop_names)}); 0 leaves a loop alone.",
        )
    return _pack(target, dict(enumerate(sizes)), range(len(sizes)))


def _pack(target: Structured, sizes: Mapping[int, Index], order: Sequence[int]) -> LinalgOp:
    """The outer loops come in this order, and then the inner ones do."""
    op, rewriter, structure = target.op, target.rewriter, target.structure
    tiles = {loop: sizes[loop] for loop in order if sizes.get(loop, 0) != 0}
    _check_tiles(target, tiles)
    _check_order(target, tiles, order)
    ragged = [loop for loop, tile in tiles.items() if not is_multiple(target.domain[loop], tile)]
    values, harms = _choose_padding(target, ragged)

    rewriter.before(op)
    operands, tilings = [], []
    for operand, map, value in zip(op.operands, structure.maps, values):
        own = {map.positions.index(n): rewriter.index(tile, "tile") for n, tile in tiles.items() if n in map.positions}
        tilings.append(Tiling(list(range(len(map.results))), own))
        padding = padding_value(rewriter, operand, value) if set(ragged) & set(map.positions) else None
        operands.append(make_pack(rewriter, operand, tilings[-1], padding).result if own else operand)
    packed = rewriter.clone(op, "_in_tiles")
    if harms:
        added_steps.mask(target, packed, harms)
    _split_loops(rewriter, packed, structure, tiles, order)
    packed.ins, packed.outs = operands[: target.inputs], operands[target.inputs :]
    results = []
    for result, output, tiling, plain in zip(packed.results, packed.outs, tilings[target.inputs :], op.outs):
        result.type = output.type
        results.append(make_unpack(rewriter, result, tiling, plain).result if tiling.tiles else result)
    rewriter.replace(op, results, rename=True)
    return packed


def _check_tiles(target: Structured, tiles: Mapping[int, Index]) -> None:
    for loop, tile in tiles.items():
        if isinstance(tile, int) and tile < 0:
            raise Failure(f"a packed size cannot be {tile}", hint="Give a positive size, or 0 to leave a loop alone.")
        for operand, map in zip(target.op.operands, target.structure.maps):
            if [result for result in map.results if loop in dims_in(result)] not in ([], [dim(loop)]):
                read = f"{operand}[{', '.join(map.spell(result) for result in map.results)}]"
                raise Failure(
                    f"the loop `{target.loop_names[loop]}` of {target.op} cannot be packed: in {read} it does not "
                    "run over just one dimension",
                    hint="Give that loop the size 0.",
                )


def _check_order(target: Structured, tiles: Mapping[int, Index], order: Sequence[int]) -> None:
    """A loop within a tile runs inside all the outer loops, so only the last reduction keeps its order."""
    accumulating = target.accumulating_loops()
    reorders = generics.reorders_updates(accumulating, order) or any(tiles.get(n, 1) != 1 for n in accumulating[:-1])
    if reorders and not target.is_permutable():
        refuse_reordering(target)


def _choose_padding(target: Structured, ragged: Sequence[int]) -> tuple[list[Padding], list[Harm]]:
    """MLIR pads the last tiles with 0, whatever the op. We take a value that changes nothing, or else mask."""
    zeros: list[Padding] = [Number.of(0, operand.type.element) for operand in target.op.operands]
    added_steps.check_body(target, ragged)
    harms = list(added_steps.harms_of(target, ragged, zeros))
    if not harms:
        return zeros, []
    if others := added_steps.harmless_values(target, ragged, zeros, harms[0]):
        instead = f"the inputs are padded with {others[0] and others[0].value}, not 0"
        return others if target.rewriter.avoids(harms[0].cause(target), instead) else zeros, []
    return zeros, harms if added_steps.will_mask(target, harms[0]) else []


def _split_loops(
    rewriter: Rewriter, op: LinalgOp, old: Structure, tiles: Mapping[int, Index], order: Sequence[int]
) -> None:
    outer = [dim(order.index(loop)) for loop in range(len(order))]
    inner = {loop: dim(len(order) + place) for place, loop in enumerate(tiles)}
    names = list(generics.names_of(old, order))
    for loop in tiles if names else ():
        name = old.loop_names[loop] * 2 if len(old.loop_names[loop]) == 1 else f"{old.loop_names[loop]}_in"
        while name in names:
            name += "_in"
        names.append(name)
    loops = [*order, *tiles]
    maps = [
        AffineMap(len(loops), (*map(outer), *(inner[n] for n in tiles if n in map.positions)), 0, tuple(names))
        for map in old.maps
    ]
    generics.set_structure(op, old, maps, [old.iterators[loop] for loop in loops])
    meanings = [count * tiles.get(loop, 1) + inner.get(loop, 0) for loop, count in enumerate(outer)]
    generics.rewrite_indices(rewriter, op, meanings)


def matmul_loops(op: LinalgOp) -> list[int] | None:
    """The loops m, n and k of a matmul within the op. Of several for one role, the last."""
    if len(op.ins) != 2 or len(op.outs) != 1:
        return None
    _, *roles = contraction_loops(op.structure)
    return [max(role) for role in roles] if all(roles) else None


def pack_greedily(
    rewriter: Rewriter, op: LinalgOp, sizes: Sequence[Index], multiples: Sequence[int], places: Sequence[int]
) -> LinalgOp:
    """Each list has an entry for m, n and k. Those loops go last, at these places among themselves."""
    target, loops = on_tensors(op, rewriter), matmul_loops(op)
    if not loops:
        rewriter.note(f"{op} is left as it is: it holds no matmul", "`pack` takes a size for each loop of any op.")
        return op
    tiles = dict(zip(loops, sizes))
    for loop, multiple in zip(loops, multiples):
        if multiple:  # one tile holds all of the loop
            size = target.domain[loop]
            tiles[loop] = index.ceildiv(size if at_most(1, size) else index.maximum(size, 1), multiple) * multiple
    others = [loop for loop, _ in enumerate(target.domain) if loop not in loops]
    return _pack(target, tiles, others + [loops[places.index(place)] for place in range(3)])


def pack_transpose(
    rewriter: Rewriter, relayout: RelayoutOp, op: LinalgOp, outer: Sequence[int], inner: Sequence[int]
) -> tuple[LinalgOp, PackOp, UnPackOp | None]:
    """Reorder the dimensions of one packed operand. The op's map follows, and so does the unpack of an output."""
    old, unpack = _relayouts_around(op, relayout)
    for each in filter(None, (unpack, old)):
        rank, tiled = len(each.layout.order), len(each.inner_tiles)
        order = expect_permutation(outer, rank, "outer_perm", f"the {count(rank, 'outer dimension')} of {each}")
        within = expect_permutation(inner, tiled, "inner_perm", f"the {count(tiled, 'inner tile')} of {each}")
    permutation, position, structure = order + [rank + n for n in within], op.operands.index(old.result), op.structure
    tilings = [Tiling.of(each).with_packed_transposed(permutation) for each in (old, unpack or old)]
    if not tilings[0] or not tilings[1]:
        raise Failure(f"{old} and {unpack} do not have the same tiles", hint="Write the layouts in the payload.")

    rewriter.before(old)
    new = make_pack(rewriter, old.source, tilings[0], old.padding_value)
    op.replace_operands({old.result: new.result})
    new.result.name = old.result.name
    rewriter.erase(old)
    maps = list(structure.maps)
    maps[position] = maps[position].with_results(maps[position].results[axis] for axis in permutation)
    generics.set_structure(op, structure, maps, structure.iterators)
    if unpack:
        unpack.source.type = new.result.type
        tilings[1].give_to(unpack)
    return op, new, unpack


def _relayouts_around(op: LinalgOp, relayout: RelayoutOp) -> tuple[PackOp, UnPackOp | None]:
    """The pack of one operand, and for an output the unpack of its result. Nothing else may see their layout."""
    packed = relayout.result
    if isinstance(relayout, UnPackOp):
        if relayout.source.op is not op:
            raise Failure(
                f"{relayout} does not unpack a result of {op}", hint="Find it with `get_consumers_of_result`."
            )
        packed = op.outs[relayout.source.number]
    if not (pack := packed.made_by(PackOp)):
        raise Failure(f"the output {packed} of {op} does not come from a pack", hint="Run `pack` on the op first.")
    if op not in packed.users:
        raise Failure(f"{pack} is not an operand of {op}", hint="Find it with `get_producer_of_operand`.")
    _expect_one_use(packed)
    if packed not in op.outs:
        return pack, None
    result = op.results[op.outs.index(packed)]
    _expect_one_use(result)
    (user,) = result.users
    if not isinstance(user, UnPackOp) or user.source is not result:
        raise Failure(f"{user} needs {result} in the layout that it has", hint="Only an unpack can follow a new one.")
    return pack, user


def _expect_one_use(value: Value) -> None:
    if (uses := sum(value.users.values())) != 1:
        hint = "Transpose right after `pack`, before other steps share its results."
        raise Failure(f"{value} has {count(uses, 'use')}, and its layout can change only if it has one", hint=hint)
