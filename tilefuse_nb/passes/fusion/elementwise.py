"""MLIR's linalg-fuse-elementwise-ops: compute each element of a generic in the body of the generic that reads it.

t[i, j] = x[i, j] * x[i, j]          ->      s[i] += x[i, j] * x[i, j]
s[i] += t[i, j]

No loop is made, and the tensor between the two ops is gone. As in MLIR, a producer stays if one of its results has a
second use, so that no element is computed twice. Named ops stay as they are.

Why it ends. No rule adds a generic, and fusing or forwarding removes one. While their number stands, only
`_expand_consumer` makes a collapse_shape: it passes one on from an input to the results, towards the end of the
function. While those stand too, an expand_shape can only move towards the start, and every other rule removes
a reshape, a slice, an operand, or an operand's producer.
"""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from itertools import islice

from tilefuse_nb.analysis.indices import shape_of
from tilefuse_nb.analysis.reductions import depends_on
from tilefuse_nb.ir.affine import AffineMap
from tilefuse_nb.ir.attributes import Dense, Number
from tilefuse_nb.ir.dialects.linalg import FillOp, GenericOp
from tilefuse_nb.ir.dialects.scalar import ConstantOp
from tilefuse_nb.ir.dialects.shaped import ReassociativeReshapeOp
from tilefuse_nb.ir.dialects.tensor import CollapseShapeOp, DimOp, ExpandShapeOp, ExtractSliceOp
from tilefuse_nb.ir.index import Index
from tilefuse_nb.ir.interfaces import is_pure, source_of
from tilefuse_nb.ir.nodes import Block, Op, Value
from tilefuse_nb.ir.structured import LinalgOp
from tilefuse_nb.passes.cleanup import fold_whole_slice, remove_dead_code
from tilefuse_nb.passes.fusion import reshapes
from tilefuse_nb.passes.generics import rewrite_indices
from tilefuse_nb.passes.rewriter import Rewriter, set_yielded, stem

Input = tuple[Value, AffineMap]
MOST_INPUTS = 128  # of a fused op. Each rule looks at all of them, so with no bound a chain would take quadratic time.
_SPLAT = re.compile(r"[-+.\w]+")  # one number, with no brackets


def fuse_elementwise(rewriter: Rewriter, scope: Op) -> None:
    """Last op first: a consumer then takes in its whole chain, and no body is moved twice."""
    changed = True
    while changed:
        changed = False
        remove_dead_code(rewriter, scope)
        for op in reversed(list(scope.walk())[1:]):
            while op.parent and _apply_a_rule(rewriter, op):
                changed = True


def _apply_a_rule(rewriter: Rewriter, op: Op) -> bool:
    if isinstance(op, GenericOp) and not op.is_on_buffers:
        return any(rule(rewriter, op) for rule in _GENERIC_RULES)
    return any(rule(rewriter, op) for rule in _VIEW_RULES)


def _inputs(op: GenericOp) -> list[Input]:
    return list(zip(op.ins, op.indexing_maps))


def _gives_extents(maps: Sequence[AffineMap], loops: int) -> bool:
    """A generic knows how far a loop runs only from an operand that has it alone as a subscript."""
    return {loop for map in maps for loop in map.positions} >= set(range(loops))


def can_spare(op: GenericOp, position: int, instead: Sequence[AffineMap] = ()) -> bool:
    maps = op.indexing_maps
    return _gives_extents([*maps[:position], *instead, *maps[position + 1 :]], maps[position].dims)


def replace_input(
    rewriter: Rewriter, op: GenericOp, position: int, inputs: Sequence[Input], arguments: Sequence[Value]
) -> None:
    """Put any number of inputs, each with its argument of the body, in the place of one."""
    tensors, maps, place = list(op.ins), list(op.indexing_maps), slice(position, position + 1)
    rewriter.release(tensors[place])
    tensors[place], maps[place] = [tensor for tensor, _ in inputs], [map for _, map in inputs]
    op.body.arguments[place] = arguments
    for argument in arguments:
        argument.owner = op.body
    op.ins, op.indexing_maps = tensors, tuple(maps)


def _sole_reader(op: Op) -> Op | None:
    """The one op that uses the results, if it does so once and stands in the same block. Sizes do not count."""
    every = ((user, n) for result in op.results for user, n in result.users.items() if not isinstance(user, DimOp))
    uses = list(islice(every, 2))
    return uses[0][0] if len(uses) == 1 and uses[0][1] == 1 and uses[0][0].block is op.block else None


def _is_elementwise(op: GenericOp) -> bool:
    """Whether each iteration makes one element of each result, and each element comes from one iteration."""
    return all(map.is_permutation for map in op.structure.output_maps) and is_pure(op)


# Fusion


def _fuse_producer(rewriter: Rewriter, consumer: GenericOp) -> bool:
    for producer in (tensor.made_by(GenericOp) for tensor in consumer.ins):
        if not producer or not _feeds_only(producer, consumer) or not _is_elementwise(producer):
            continue
        read, iterations = _operands_read(producer), _iterations_read(producer, consumer)
        replaced = [position for positions in iterations.values() for position in positions]
        map = consumer.indexing_maps[0]
        inputs = {
            loops: [(operand, map.with_results(old(loops))) for operand, old in read.values()] for loops in iterations
        }
        added = [new for each in inputs.values() for _, new in each]
        if len(added) > len(replaced) and len(consumer.ins) + len(added) - len(replaced) > MOST_INPUTS:
            continue
        staying = [old for position, old in enumerate(consumer.indexing_maps) if position not in replaced]
        if _gives_extents(staying + added, map.dims) and all(
            reshapes.keeps_extents(operand, old, loops, consumer)
            for loops in iterations
            for operand, old in read.values()
        ):
            instead = {}
            for loops, positions in iterations.items():
                elements = {consumer.ins[n]: consumer.body.arguments[n] for n in positions}
                arguments = inline_body(rewriter, producer, loops, elements, consumer.body)
                instead[positions[0]] = inputs[loops], [arguments[n] for n in read]
            for position in sorted(replaced, reverse=True):
                replace_input(rewriter, consumer, position, *instead.get(position, ([], [])))
            if len(iterations) > 1:
                remove_dead_code(rewriter, consumer)  # each copy of the body computed every result
            rewriter.erase_if_unused(producer)
            rewriter.did(f"fuse {producer} into {consumer}")
            return True
    return False


def _feeds_only(producer: GenericOp, consumer: GenericOp) -> bool:
    """Whether each use of a result is its only one, and is an input of the consumer. Sizes do not count."""
    return producer.block is consumer.block and all(
        isinstance(user, DimOp) or (user is consumer and uses == 1 and result not in consumer.outs)
        for result in producer.results
        for user, uses in result.users.items()
    )


def _iterations_read(producer: GenericOp, consumer: GenericOp) -> dict[tuple[Index, ...], list[int]]:
    """The iterations of the producer that make what the consumer reads, each with the positions of those inputs."""
    iterations: dict[tuple[Index, ...], list[int]] = {}
    for position, (tensor, map) in enumerate(_inputs(consumer)):
        if tensor.op is producer:
            written = producer.structure.output_maps[tensor.number].positions
            loops = tuple(map.results[written.index(loop)] for loop in range(len(written)))
            iterations.setdefault(loops, []).append(position)
    return iterations


def _operands_read(op: GenericOp) -> dict[int, Input]:
    """By position: the inputs, and the destinations whose elements the body reads."""
    operands = enumerate(zip(op.operands, op.indexing_maps, op.body.arguments))
    return {n: (operand, map) for n, (operand, map, element) in operands if n < len(op.ins) or element.users}


def inline_body(
    rewriter: Rewriter, producer: GenericOp, loops: Sequence[Index], elements: Mapping[Value, Value], body: Block
) -> list[Value]:
    """Compute the element of each of these results at the start of a body. Returns the arguments that this reads."""
    copy, first = producer.block.insert(producer.clone({}), producer), body.first
    rewriter.before(copy)
    rewrite_indices(rewriter, copy, loops)
    for tensor, element in elements.items():
        computed = copy.body.yielded[tensor.number]
        if computed.op and computed.block is copy.body and len(computed.op.results) == 1:
            computed.name = rewriter.fresh(f"{stem(tensor)}_element")
        element.replace_with(computed)
    for op in list(copy.body)[:-1]:
        body.insert(op.detach(), first)
    rewriter.erase(copy)
    return copy.body.arguments


# Operands that stand in the way of fusion


def drop_input(rewriter: Rewriter, op: GenericOp) -> bool:
    """One that is not read, that is there twice, or that holds the same number everywhere."""
    first: dict[Input, Value] = {}
    for position, ((tensor, map), element) in enumerate(zip(_inputs(op), op.body.arguments)):
        twin = first.setdefault((tensor, map), element)
        same = everywhere(tensor) if twin is element else twin
        if (same is None and element.users) or not can_spare(op, position):
            continue
        if len(element.users) > len(twin.users):  # twins may trade places, and the fewer users then change
            op.body.arguments[twin.number], element, same = element, twin, element
        if same is not None and element.users:
            rewriter.before(op)
            element.replace_with(same if isinstance(same, Value) else rewriter.constant(same, stem(tensor)))
        replace_input(rewriter, op, position, [], [])
        if tensor.op and is_pure(tensor.op):
            rewriter.erase_if_unused(tensor.op)
        rewriter.did(f"drop the input {tensor} of {op}")
        return True
    return False


def everywhere(tensor: Value) -> Value | Number | None:
    """The one scalar that fills the tensor."""
    if fill := tensor.made_by(FillOp):
        return fill.ins[0]
    value = constant.value if (constant := tensor.made_by(ConstantOp)) else None
    if isinstance(value, Dense) and _SPLAT.fullmatch(value.text):
        return Number(value.text, tensor.type.element)
    return None


def drop_result(rewriter: Rewriter, op: GenericOp) -> bool:
    """One that nothing uses, such as the position that comes with a maximum."""
    structure = op.structure
    for number, result in enumerate(op.results):
        position, outputs, others = len(op.ins) + number, list(op.outs), op.body.yielded
        del outputs[number], others[number]
        if result.users or not others or not can_spare(op, position):
            continue
        if any(depends_on(other, [structure.accumulators[number]]) for other in others) or not is_pure(op):
            continue
        rewriter.release(op.outs)
        op.outs = outputs
        set_yielded(op.body, others)
        remove_dead_code(rewriter, op)
        op.indexing_maps = structure.maps[:position] + structure.maps[position + 1 :]
        del op.body.arguments[position], op.results[number]
        for n, other in enumerate(op.results):
            if "#" in other.name:
                other.name = other.name.partition("#")[0] + f"#{n}" * (len(op.results) > 1)
        rewriter.did(f"drop the unused result {number} of {op}")
        return True
    return False


def forget_destination(rewriter: Rewriter, op: GenericOp) -> bool:
    """A destination that is overwritten whole, and never read, need not be computed."""
    structure, outputs = op.structure, list(op.outs)
    for number, (output, map, element) in enumerate(zip(outputs, structure.output_maps, structure.accumulators)):
        if (earlier := output.made_by(LinalgOp)) and map.is_permutation and not element.users:
            rewriter.before(op)
            empty = rewriter.empty(shape_of(output, rewriter.known), output.type.element, f"{stem(output)}_empty")
            outputs[number] = rewriter.cast(empty, output.type)
            op.outs = outputs
            if is_pure(earlier):
                rewriter.erase_if_unused(earlier)
            rewriter.did(f"let {op} write to an empty tensor, not over {output}")
            return True
    return False


def forward_copy(rewriter: Rewriter, op: GenericOp) -> bool:
    """A generic that only copies an input is that input."""
    for (tensor, map), element in zip(_inputs(op), op.body.arguments):
        is_copy = op.body.yielded == [element] and map == op.indexing_maps[-1] and tensor.type == op.result.type
        if is_copy and _is_elementwise(op):
            rewriter.replace(op, [tensor])
            rewriter.did(f"use {tensor} in place of its copy, {op}")
            return True
    return False


# Reshapes between a producer and its consumer


def _read_past_unit_reshape(rewriter: Rewriter, op: GenericOp) -> bool:
    """Where a reshape only adds or drops dimensions of size 1, the map can do that: `x[i, 0]`."""
    for position, (tensor, map) in enumerate(_inputs(op)):
        reshape = tensor.made_by(ReassociativeReshapeOp)
        if not reshape or not source_of(tensor, ReassociativeReshapeOp).made_by(GenericOp):
            continue
        if (kept := reshapes.kept_axes(shape_of(reshape.expanded), shape_of(reshape.flat))) is None:
            continue
        if isinstance(reshape, ExpandShapeOp):
            new = map.with_results(map.results[axis] for axis in kept)
        else:
            new = map.with_results(
                dict(zip(kept, map.results)).get(axis, 0) for axis in range(reshape.source.type.rank)
            )
        if can_spare(op, position, [new]):
            replace_input(rewriter, op, position, [(reshape.source, new)], [op.body.arguments[position]])
            rewriter.erase_if_unused(reshape)
            rewriter.did(f"fold {reshape} into a map of {op}")
            return True
    return False


def _expand_consumer(rewriter: Rewriter, op: GenericOp) -> bool:
    """producer; collapse; consumer      ->      producer; consumer with more loops; collapse"""
    for tensor, map in _inputs(op):
        reshape = tensor.made_by(CollapseShapeOp)
        if reshape and _has_one_producer(op, tensor) and reshapes.split_loops(rewriter, op, map, reshape):
            rewriter.erase_if_unused(reshape)
            rewriter.did(f"move {reshape} down past {op}")
            return True
    return False


def _expand_producer(rewriter: Rewriter, op: GenericOp) -> bool:
    """producer; expand; consumer      ->      expand; producer with more loops; consumer"""
    reshape = reader = _sole_reader(op)
    if not isinstance(reshape, ExpandShapeOp) or len(op.results) > 1:
        return False
    tensor = op.result
    while isinstance(reader, ReassociativeReshapeOp):
        tensor, reader = reader.result, _sole_reader(reader)
    if not isinstance(reader, GenericOp) or not _has_one_producer(reader, tensor):
        return False
    if not reshapes.split_loops(rewriter, op, op.indexing_maps[-1], reshape):
        return False
    rewriter.replace(reshape, [op.result])
    rewriter.did(f"move {reshape} up past {op}")
    return True


def _has_one_producer(consumer: GenericOp, tensor: Value) -> bool:
    """Whether an elementwise op makes this input, and it gets here through reshapes that nothing else uses."""
    if tensor not in consumer.ins:
        return False
    reader: Op = consumer
    while (op := tensor.op) and _sole_reader(op) is reader:
        if not isinstance(op, ReassociativeReshapeOp):
            return isinstance(op, GenericOp) and _is_elementwise(op)
        reader, tensor = op, op.source
    return False


def _drop_whole_slice(rewriter: Rewriter, op: Op) -> bool:
    """A slice that takes all of a generic's result only hides it from the consumer."""
    hides = isinstance(op, ExtractSliceOp) and source_of(op.source, ReassociativeReshapeOp).made_by(GenericOp)
    if not hides or not fold_whole_slice(rewriter, op):
        return False
    rewriter.did(f"drop {op}, which takes all of its source")
    return True


_GENERIC_RULES = (
    drop_result,
    drop_input,
    forget_destination,
    forward_copy,
    _read_past_unit_reshape,
    _fuse_producer,
    _expand_consumer,
    _expand_producer,
)
_VIEW_RULES = (*reshapes.RESHAPE_RULES, _drop_whole_slice)
