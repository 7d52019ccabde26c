"""Transform ops that rewrite one op: splitting it, reducing it in parts, and reordering its loops."""

from __future__ import annotations

from tilefuse_nb.ir.attributes import Attribute, Number, Opaque
from tilefuse_nb.ir.dialects.transform import (
    ANY_VALUE,
    OPERAND_TYPES,
    ConsumingOp,
    Integers,
    TargetOp,
    step_format,
    types_part,
)
from tilefuse_nb.ir.fields import Attr, Flag, Indices
from tilefuse_nb.ir.text.formats import Format, Part, unwritten
from tilefuse_nb.ir.types import FunctionType

_CHUNK_SIZE = Part(
    lambda cursor, op: op.set("chunk_sizes", [cursor.index()]), lambda printer, op: printer.operands(op.chunk_sizes)
)
_REDUCTION_DIMS = "%target <reduction_dims = $reduction_dims[]> by"


class SplitOp(ConsumingOp):
    name = "transform.structured.split"
    format = step_format("%target after {}", _CHUNK_SIZE, types=OPERAND_TYPES)
    chunk_sizes: Indices
    dimension: Attr[int]
    multiway: Flag

    def normalize(self) -> None:
        self.type_results_like([self.target] * len(self.results))


def _with_one_type_for(results: int) -> Format:
    types = types_part(lambda op: f": {FunctionType((op.operands[0].type,), (op.results[0].type,))}", results)
    return step_format("%target", types=types)


class TileSizesOp(TargetOp):
    dimension: Attr[int]
    target_size: Attr[int]


class MultitileSizesOp(TileSizesOp):
    name = "transform.structured.multitile_sizes"
    returns = 3
    format = _with_one_type_for(returns)
    divisor: Attr[int] = Attr(1)


class ContinuousTileSizesOp(TileSizesOp):
    name = "transform.structured.continuous_tile_sizes"
    returns = 2
    format = _with_one_type_for(returns)


class SplitReductionOp(ConsumingOp):
    name = "transform.structured.split_reduction"
    returns = 4
    split_factor: Attr[int]
    insert_split_dimension: Attr[int] = Attr(0)
    inner_parallel: Flag
    use_scaling_algorithm: Flag
    use_alloc: Flag


class TileReductionOp(ConsumingOp):
    returns = 4
    reduction_dims: Integers
    tile_sizes: Integers
    num_threads: Integers
    mapping: Attr[tuple[Opaque, ...]] = Attr(())


class TileReductionUsingForOp(TileReductionOp):
    name = "transform.structured.tile_reduction_using_for"
    format = step_format(f"{_REDUCTION_DIMS} tile_sizes = $tile_sizes[]")
    required_attributes = frozenset({"tile_sizes"})


class TileReductionUsingForallOp(TileReductionOp):
    name = "transform.structured.tile_reduction_using_forall"
    format = step_format(
        f"{_REDUCTION_DIMS} <num_threads = $num_threads[]>{{}} <tile_sizes = $tile_sizes[]>{{}} <mapping = $mapping>",
        *[unwritten(lambda cursor, op: cursor.accept(","))] * 2,  # until MLIR 20 there were commas
    )


class OnlineReductionOp(ConsumingOp):
    name = "transform.online_reduction"
    format = step_format("%target <tile_sizes [#tile_sizes]> <num_threads [#num_threads]> <(mapping = $mapping)>")
    returns = 3
    tile_sizes: Indices
    num_threads: Indices
    mapping: Attr[tuple[Opaque, ...]] = Attr(())


class InterchangeOp(ConsumingOp):
    name = "transform.structured.interchange"
    format = step_format("%target <iterator_interchange = $iterator_interchange[]>")
    iterator_interchange: Integers


class GeneralizeOp(ConsumingOp):
    name = "transform.structured.generalize"


class PromoteTensorOp(TargetOp):
    name = "transform.structured.promote_tensor"
    format = step_format("<to $memory_space> %target", types=OPERAND_TYPES)
    gives = ANY_VALUE
    memory_space: Attr[Opaque | Number | int | str | dict[str, Attribute] | None] = Attr(None)

    def normalize(self) -> None:
        self.type_results_like([self.target] * len(self.results))
