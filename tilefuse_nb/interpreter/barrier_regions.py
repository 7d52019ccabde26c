"""A barrier region runs as a forall over the threads that meet there; see analysis/barriers_as_foralls.py.

So races are judged between barriers: inside the region as in any forall, while after it all may read everything.
"""

from __future__ import annotations

from collections.abc import Callable

from tilefuse_nb.analysis.barriers_as_foralls import without_barriers
from tilefuse_nb.desugaring import desugared
from tilefuse_nb.errors import Error
from tilefuse_nb.interpreter.data import CannotRun, Data
from tilefuse_nb.interpreter.lanes import CHUNK, Lanes
from tilefuse_nb.ir.dialects.iree_gpu import BarrierRegionOp
from tilefuse_nb.ir.dialects.scf import ForallOp
from tilefuse_nb.ir.dialects.tensor import InsertSliceOp
from tilefuse_nb.ir.nodes import USER_OP, Op, Value


def runnable(module: Op) -> Op:
    """The module, or a copy with only core ops and no barrier regions. New ops keep the old ones' names."""
    try:
        plain = without_barriers(desugared(module))
    except Error as error:
        raise CannotRun(error.message, error._location, error.hint) from None
    regions = {_identity(op.results[0]) for op in module.find(BarrierRegionOp) if op.results}
    for op in plain.find(ForallOp) if regions else ():
        if op.results and _identity(op.results[0]) in regions:
            op.attributes[USER_OP] = BarrierRegionOp.name
            for insert in op.inserts():
                insert.attributes[USER_OP] = InsertSliceOp.name
    return plain


def _identity(result: Value) -> tuple[object, ...]:
    """What a region's result has in common with the forall's that stands for it."""
    return result.op and result.op.location, result.name


class BarrierResults:
    """What the barrier regions gave in one run of a thread loop. Threads that run in groups need it once for all."""

    def __init__(self, lanes: Lanes, dimensions: int) -> None:
        self._lanes, self._threads = lanes, slice(len(lanes), len(lanes) + dimensions)
        self._results: dict[object, list[Data]] = {}
        self._room = 2 * CHUNK

    def result_of(self, region: Op, run: Callable[[], list[Data]]) -> list[Data]:
        inner = self._lanes.open[self._threads.stop :]
        moment = region, tuple(self._lanes.sequential.items()), tuple(lane.values.tobytes() for lane in inner)
        if moment in self._results:
            return self._results[moment]
        results = run()
        self._room -= sum(data.array.size for data in results)
        lanes = (data.lanes(value.type.rank)[::-1] for data, value in zip(results, region.results))
        if self._room > 0 and all(length == 1 for lengths in lanes for length in lengths[self._threads]):
            results = self._results[moment] = [Data(data.array, data.undefined) for data in results]
        return results
