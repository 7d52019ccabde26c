"""Moving a forall out of the scf.for around it, so that each thread runs all the steps on its own tile."""

from __future__ import annotations

from tilefuse_nb.analysis.barriers_as_foralls import varying
from tilefuse_nb.analysis.reductions import depends_on
from tilefuse_nb.analysis.tiles import Band, band_writing
from tilefuse_nb.ir.dialects.iree_gpu import BarrierRegionOp
from tilefuse_nb.ir.dialects.scf import ForallOp, ForOp
from tilefuse_nb.ir.dialects.shaped import ShapeQuery
from tilefuse_nb.ir.dialects.tensor import InsertSliceOp
from tilefuse_nb.ir.nodes import Op
from tilefuse_nb.passes.loops.hoisting import hoist_subset
from tilefuse_nb.passes.rewriter import Rewriter, box_operands_of, set_yielded, stem
from tilefuse_nb.passes.tiling.nests import box_values, hoist_tile, move_before, ops_to_move, slice_whole_reads


def carry_only_the_tile(rewriter: Rewriter, forall: ForallOp) -> bool:
    """for k { insert(forall(slice)) }   ->   insert(for k (slice) { forall }), from which the forall can be hoisted"""
    loop = forall.parent_op
    for result in loop.results if isinstance(loop, ForOp) else ():
        band = band_writing(result)
        if band and band.insert.source.op is forall and hoist_subset(rewriter, band):
            rewriter.did(f"let the loop over {band.loops[0].body.arguments[0]} carry only the tile of {forall}")
            return True
    return False


def hoist_out_of_for(rewriter: Rewriter, forall: ForallOp) -> bool:
    """for k { forall t { tile[t] = f(tile[t]) } }   ->   forall t { for k { tile[t] = f(tile[t]) } }"""
    loop = forall.parent_op
    if not isinstance(loop, ForOp) or not forall.results or loop.body.yielded != forall.results:
        return False
    bands = [band for result in loop.results if (band := band_writing(result))]
    if len(bands) < len(loop.results) or _has_other_parallel_work(loop, forall) or _shares_iter_args(loop):
        return False
    for band in bands:
        slice_whole_reads(rewriter, band)
        if not _each_thread_keeps_its_tile(band, loop, forall):
            return False
    _exchange(rewriter, loop, forall, bands)
    rewriter.did(f"hoist {forall} out of the loop over {loop.variable}")
    return True


def _has_other_parallel_work(loop: Op, forall: Op) -> bool:
    others = [op for op in list(loop.body)[:-1] if op is not forall]
    return any(isinstance(inner, ForallOp | BarrierRegionOp) for op in others for inner in op.walk())


def _each_thread_keeps_its_tile(band: Band, loop: Op, forall: ForallOp) -> bool:
    """Whether a thread reads only the tile that it writes, and has the same one in every step."""
    rank = band.insert.source.type.rank
    if not all(forall.encloses(read) and read.results and read.results[0].type.rank == rank for read in band.reads):
        return False
    deciding = box_values(band.insert) + forall.bound_values
    return band.reads_only_its_tile() and not any(depends_on(value, loop.body.arguments) for value in deciding)


def _shares_iter_args(loop: ForOp) -> bool:
    """After hoisting, a thread has only its own tile of each iter_arg."""
    needs = [value for op in loop.find(BarrierRegionOp) for value in op.needs()]
    return bool(needs and varying(loop, loop.iter_args).intersection(needs))


def _exchange(rewriter: Rewriter, loop: ForOp, forall: ForallOp, bands: list[Band]) -> None:
    """Put the loop inside the forall, and then let it carry just the thread's tiles."""
    for tensor, init in zip(loop.iter_args, loop.inits):
        tensor.replace_with(init, lambda user: isinstance(user, ShapeQuery))
    forall.inits = loop.inits
    move_before(ops_to_move(forall.bound_values, loop) or [], loop)
    move_before([forall], loop)
    move_before(list(forall.body)[:-1], loop.body.terminator)
    move_before([loop], forall.body.terminator)
    inserts = []
    for band, inner, outer in zip(bands, loop.results, forall.results):
        inner.replace_with(outer)
        inner.name, outer.name = outer.name, inner.name
        band.tensors[1].replace_with(band.tensors[0], loop.encloses)
        rewriter.before(loop.body.terminator)
        insert = InsertSliceOp(source=band.insert.source, dest=band.tensors[0], **box_operands_of(band.insert))
        rewriter.make(insert, inner.type, f"{stem(inner)}_written")
        inserts.append(insert)
    loop.inits = forall.iter_args
    set_yielded(loop.body, [insert.result for insert in inserts])
    for band, insert, result in zip(bands, inserts, loop.results):
        hoisted = hoist_tile(rewriter, Band([loop], band.tensors[:1], insert))
        assert hoisted
        band.insert.source = result
        rewriter.erase(insert)
