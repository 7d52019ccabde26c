"""Merging a loop over warps and the loop over lanes inside it into one loop over threads."""

from __future__ import annotations

from tilefuse_nb.analysis.barriers_as_foralls import holds_barrier
from tilefuse_nb.analysis.tiles import band_writing, same_slice
from tilefuse_nb.ir.dialects.gpu import is_mapped_to, linear_threads
from tilefuse_nb.ir.dialects.scf import ForallOp
from tilefuse_nb.ir.dialects.tensor import ExtractSliceOp, ParallelInsertSliceOp
from tilefuse_nb.ir.nodes import Value
from tilefuse_nb.passes.fusion.slice_propagation import compose, look_through
from tilefuse_nb.passes.rewriter import Rewriter, is_plumbing
from tilefuse_nb.passes.tiling.nests import move_before, ops_to_move, writes_everything


def merge_warps_and_lanes(rewriter: Rewriter, warps: ForallOp) -> bool:
    """forall warp { forall lane { … } }   ->   forall thread { … }"""
    lanes = _lanes_within(warps)
    if not lanes or (moving := ops_to_move(lanes.bound_values, warps)) is None:
        return False
    inserts = [insert for result in lanes.results if (insert := _insert_of_warp(rewriter, result, lanes, warps))]
    if not len(inserts) == len(lanes.results) == len(warps.inserts()):
        return False

    move_before(moving, warps)
    move_before(list(lanes.body)[:-1], warps.body.terminator)
    _join_dimensions(warps, lanes)
    for tensor, init, insert in zip(lanes.iter_args, lanes.inits, inserts):
        _write_directly(rewriter, lanes, tensor, insert)
        _read_directly(rewriter, tensor, init)
        rewriter.erase(insert)
    rewriter.erase(lanes)
    rewriter.did(f"merge the warps and the lanes of {warps} into threads")
    return True


def _lanes_within(warps: ForallOp) -> ForallOp | None:
    """The loop over lanes, if it is all that a warp does."""
    work = [op for op in list(warps.body)[:-1] if not is_plumbing(op)]
    if not is_mapped_to(warps, "#gpu.warp<") or len(work) != 1 or not isinstance(lanes := work[0], ForallOp):
        return None
    return lanes if is_mapped_to(lanes, "#gpu.lane<", "#iree_gpu.lane_id<") and not holds_barrier(lanes) else None


def _insert_of_warp(
    rewriter: Rewriter, result: Value, lanes: ForallOp, warps: ForallOp
) -> ParallelInsertSliceOp | None:
    """The insert that takes this result of the lanes, if their own inserts can do its work."""
    insert = next((insert for insert in warps.inserts() if insert in result.users), None)
    read = lanes.inits[result.number].made_by(ExtractSliceOp)
    if not insert or not read or len(result.users) > 1:
        return None
    if not lanes.inserts(lanes.iter_args[result.number]):
        return None
    is_own_tile = read.source is insert.dest and same_slice(read, insert)
    band = band_writing(result)
    return insert if is_own_tile or (band and writes_everything(rewriter, band)) else None


def _join_dimensions(warps: ForallOp, lanes: ForallOp) -> None:
    for variable in lanes.induction_variables:
        variable.replace_with(warps.body.add_argument(variable.type, variable.name))
        warps.body.arguments.insert(len(warps.upper) + variable.number, warps.body.arguments.pop())
    warps.lower, warps.upper, warps.step = warps.lower + lanes.lower, warps.upper + lanes.upper, warps.step + lanes.step
    warps.mapping = linear_threads(len(warps.upper))


def _write_directly(rewriter: Rewriter, lanes: ForallOp, tensor: Value, outer: ParallelInsertSliceOp) -> None:
    """Each lane puts its tile into the whole tensor, and not into its warp's tile."""
    end = outer.parent_op
    assert end
    for insert in lanes.inserts(tensor):
        rewriter.before(end)
        compose(rewriter, insert, outer)
        insert.dest = outer.dest
        end.body.insert(insert.detach())


def _read_directly(rewriter: Rewriter, tensor: Value, warps_tile: Value) -> None:
    reads = [user for user in tensor.users if isinstance(user, ExtractSliceOp)]
    tensor.replace_with(warps_tile)
    for read in reads:
        look_through(rewriter, read)
