"""Loops, branches, calls, and linalg's ops, which are loops around a body."""

from __future__ import annotations

from collections.abc import Sequence

from tilefuse_nb import limits
from tilefuse_nb.checking.proof import indices
from tilefuse_nb.checking.proof.loops import Carried, races
from tilefuse_nb.checking.proof.scalar_rules import applied, of_node
from tilefuse_nb.checking.proof.sets import Counter, Scope, Unsupported, all_of, dims, negated
from tilefuse_nb.checking.proof.tensor_rules import inserted, require_in_step
from tilefuse_nb.checking.proof.tensors import Computed, Piecewise, Tensor, View, constantly, updated
from tilefuse_nb.checking.proof.terms import Combiner, Origins, Reduction, composed
from tilefuse_nb.checking.proof.walk import Buffer, Meaning, MemRef, Obligation, Rules, Walk
from tilefuse_nb.ir.affine import dims_in
from tilefuse_nb.ir.dialects import scalar
from tilefuse_nb.ir.dialects.func import AssertOp, CallOp
from tilefuse_nb.ir.dialects.gpu import FENCED
from tilefuse_nb.ir.dialects.linalg import IndexOp, SoftmaxOp
from tilefuse_nb.ir.dialects.memref import AllocaOp
from tilefuse_nb.ir.dialects.scf import ForallOp, IfOp
from tilefuse_nb.ir.dialects.shaped import ShapeQuery
from tilefuse_nb.ir.index import Expr, Index
from tilefuse_nb.ir.interfaces import Effect, LoopLike, effects_in, is_pure, source_of
from tilefuse_nb.ir.nodes import Op
from tilefuse_nb.ir.structured import LinalgOp, OnTensorsOrBuffers
from tilefuse_nb.ir.types import I1, INDEX

RULES = Rules()


def _named(scope: Scope, op: Op, names: Sequence[str], values: Sequence[Index]) -> Scope:
    return scope._replace(loops=scope.loops + tuple(Counter(op, name, value) for name, value in zip(names, values)))


def _written_buffers(walk: Walk, loop: LoopLike) -> list[Buffer]:
    """Of those that exist already. One that is missed here is noticed when the loop ends."""
    memrefs = [*loop.inits]
    for effect, memref, op in effects_in(loop):
        memrefs += [memref] if memref and effect is Effect.WRITE else op.operands if isinstance(op, CallOp) else []
    views = (walk.values.get(source_of(memref)) for memref in memrefs if memref.type.is_memref)
    return list(dict.fromkeys(view.buffer for view in views if isinstance(view, MemRef) and view.buffer in walk.memory))


@RULES.of(LoopLike)
def _loop(walk: Walk, op: LoopLike) -> list[Meaning]:
    """Its counters go up from 0 in steps of 1, whatever its variables do."""
    outer, sets = walk.scope, walk.sets
    if any(variable.type != INDEX for variable in op.induction_variables) or "unsignedCmp" in op.attributes:
        raise Unsupported("the loop does not count in signed indices")
    if FENCED in op.attributes:
        raise Unsupported("a barrier or a shuffle leaves some memory unfenced")
    (lowers, uppers, steps), counters = (
        map(walk.indices, (op.lower, op.upper, op.step)),
        dims(outer.depth, len(op.upper)),
    )
    walk.require("undefined", op, "has a step that is not positive", *(sets.at_least_zero(step - 1) for step in steps))
    variables = [lower + counter * step for lower, counter, step in zip(lowers, counters, steps)]
    slacks = (
        slack
        for at, n, upper, step in zip(variables, counters, uppers, steps)
        for slack in (n, upper - 1 - at, step - 1)
    )
    inner = outer._replace(depth=outer.depth + len(counters)).where(all_of(map(sets.at_least_zero, slacks)))
    inner = _named(inner, op, [str(variable) for variable in op.induction_variables], variables)

    tensors = {
        n: Carried(outer, inner, walk.tensor(init)) for n, init in enumerate(op.inits) if not init.type.is_memref
    }
    buffers = {buffer: Carried(outer, inner, walk.memory[buffer]) for buffer in _written_buffers(walk, op)}
    before, earlier = dict(walk.memory), len(walk.accesses)
    walk.memory.update((buffer, each.tensor) for buffer, each in buffers.items())
    arguments = [tensors[n].tensor if n in tensors else walk.values[init] for n, init in enumerate(op.inits)]
    ends = walk.run(op.body, [*variables, *arguments], inner)

    walk.scope = inner
    for n, argument in enumerate(op.iter_args):
        if n not in tensors:
            if ends[n] is not arguments[n]:
                raise Unsupported(f"{argument} may be another buffer in each iteration")
            continue
        end = tensors[n].tensor if isinstance(op, ForallOp) else walk.as_tensor(ends[n])
        for insert in op.inserts(argument) if isinstance(op, ForallOp) else ():
            end = inserted(walk, insert, end)
        walk.require_equal(op, end.sizes, tensors[n].start.sizes, "limit")
        tensors[n].take(end)
    for buffer, each in buffers.items():
        each.take(walk.memory[buffer])
    if any(walk.memory.get(buffer) is not old for buffer, old in before.items() if buffer not in buffers):
        raise Unsupported("it is not plain which buffers the loop writes")
    walk.scope = outer

    shared: dict[Tensor, Carried] = {each.tensor: each for each in tensors.values()}
    for target, scope, at, is_write in walk.accesses[earlier:] if isinstance(op, ForallOp) else ():
        if touched := buffers.get(target) if isinstance(target, Buffer) else shared.get(target):
            touched.noted[is_write].append(scope.to([*inner.counters, *at]).range())
    names = {each: op.iter_args[n] for n, each in tensors.items()} | {each: b.origin for b, each in buffers.items()}
    for each, is_write, pairs in races(list(names)) if isinstance(op, ForallOp) and names else ():
        message = (
            f"has two iterations that {'both write' if is_write else 'read and write'} one element of {names[each]}"
        )
        walk.obligations.append(Obligation("race", op, pairs, message, inner))
    close = Carried.after_parallel if isinstance(op, ForallOp) else Carried.after_sequential
    walk.memory = before | {buffer: close(each) for buffer, each in buffers.items()}
    return [close(tensors[n]) if n in tensors else argument for n, argument in enumerate(arguments)]


@RULES.of(IfOp)
def _if(walk: Walk, op: IfOp) -> list[Meaning]:
    """A write to a buffer holds only in its own scope, so the branches can follow one another."""
    condition = walk.values[op.condition]
    if not isinstance(condition, str):
        return _on_data(walk, op)
    scopes = walk.scope.where(condition), walk.scope.where(negated(condition))
    results: list[Meaning] = []
    for then, otherwise in zip(*[walk.run(region, [], scope) for region, scope in zip(op.regions, scopes)]):
        if isinstance(then, int | Expr) and isinstance(otherwise, int | Expr):
            results.append(indices.chosen(condition, then, otherwise))
        elif isinstance(then, MemRef) or isinstance(otherwise, MemRef):
            if then is not otherwise:
                raise Unsupported("its branches give different buffers")
            results.append(then)
        else:
            one, other = walk.as_tensor(then), walk.as_tensor(otherwise)
            sizes = [indices.chosen(condition, a, b) for a, b in zip(one.sizes, other.sizes)]
            results.append(walk.either(condition, View(sizes, one, list), other))
    return results


def _on_data(walk: Walk, op: IfOp) -> list[Meaning]:
    """Both branches are taken, and a select chooses. So what must hold in a branch must hold always."""
    if not is_pure(op):
        raise Unsupported("a branch that has effects depends on the data")
    known, results = len(walk.obligations), list[Meaning]()
    branch = walk.scope.where("true")  # under a condition, what an op needs of the sizes is not taken for granted
    outcomes = [list(map(walk.as_tensor, walk.run(region, [], branch))) for region in op.regions]
    walk.overestimated_since(known)
    if any(op.encloses(trap) for trap, _ in walk.traps):
        raise Unsupported("a branch that may fail depends on the data")
    for result, then, otherwise in zip(op.results, *outcomes):
        walk.require_equal(op, then.sizes, otherwise.sizes, "limit")
        scope, at = walk.scope.over(then.sizes)
        operands = [walk.tensor(op.condition).at(scope, ()), then.at(scope, at), otherwise.at(scope, at)]
        (node,) = applied(scope, scalar.SelectOp, operands, [I1, *[result.type.element] * 3])
        results.append(Computed(then.sizes, node, walk.scope.depth))
    return results


@RULES.of(AssertOp)
def _assert(walk: Walk, op: AssertOp) -> list[Meaning]:
    if not isinstance(condition := walk.values[op.condition], str):
        raise Unsupported("the assertion depends on the data")
    walk.require("assertion", op, f"fails: {op.msg}", condition)
    return []


@RULES.of(CallOp)
def _call(walk: Walk, op: CallOp) -> list[Meaning]:
    function = op.function()
    if not function.regions or walk.calls >= limits.CALL_DEPTH // 4:
        raise Unsupported(f"{function} {'is recursive, or called too deep' if function.regions else 'has no body'}")
    outside, walk.values = walk.values, {}
    walk.calls += 1
    results = walk.run(function.body, [outside[argument] for argument in op.arguments])
    walk.values, walk.calls = outside, walk.calls - 1
    if any(isinstance(view, MemRef) and view.buffer.origin.made_by(AllocaOp) for view in results):
        raise Unsupported(f"{function} may return a buffer that ends with it")
    return results


# Linalg


def _finished(walk: Walk, op: OnTensorsOrBuffers, results: Sequence[Tensor]) -> Sequence[Meaning]:
    for destination, result in zip(op.destinations, results) if op.is_on_buffers else ():
        walk.write(walk.memref(destination), result)
    return results[: len(op.results)]


@RULES.of(LinalgOp)
def _structured(walk: Walk, op: LinalgOp) -> Sequence[Meaning]:
    structure, outer, domain = op.structure, walk.scope, op.loop_sizes(walk)
    inner, point = outer.over(domain)
    inner = _named(inner, op, structure.loop_names, point)
    for number, (value, map) in enumerate(zip(op.operands, structure.maps)):
        pairs = [(size, domain[loop]) for size, loop in zip(walk.shape(value), map.positions) if loop is not None]
        walk.require_equal(op, [size for size, _ in pairs], [extent for _, extent in pairs])
        if None in map.positions:
            walk.require_within(op, inner, map(point), value)
            for window, at, size in zip(map.results, map(point), walk.shape(value)) if walk.is_first else ():
                alone, _ = outer.over([extent if n in dims_in(window) else 1 for n, extent in enumerate(domain)])
                walk.misfits.append(alone.where(negated(walk.sets.within([at], [size]))))
        if structure.body.arguments[number].users:
            walk.note(walk.values[value], inner, map(point))
        for later in range(max(number + 1, len(op.ins)), len(op.operands)) if op.is_on_buffers else ():
            if number >= len(op.ins) or structure.body.arguments[number].users:
                require_in_step(walk, op, domain, (value, map), (op.operands[later], structure.maps[later]))
    written = [walk.memref(value).buffer for value in op.outs if op.is_on_buffers]
    within = (inside for inside in op.walk() if inside is not op and not isinstance(inside, ShapeQuery))
    read = (walk.values.get(source_of(each)) for inside in within for each in inside.operands if each.type.is_memref)
    if written and any(not isinstance(view, MemRef) or view.buffer in written for view in read):
        raise Unsupported("its body may read a buffer that it writes")
    if len(set(written)) < len(written) and not all(map.is_projected_permutation for map in structure.output_maps):
        raise Unsupported("two of its outputs are parts of one buffer")
    carried = {
        number: Carried(outer, inner, walk.tensor(value))
        for number, (value, map) in enumerate(zip(op.outs, structure.output_maps))
        if not map.is_permutation
    }
    sources = [walk.tensor(value) for value in op.ins]
    sources += [carried[n].tensor if n in carried else walk.tensor(value) for n, value in enumerate(op.outs)]
    elements: list[Meaning] = [
        View((), source, constantly(map(point))) if value.type.is_shaped else walk.values[value]
        for value, source, map in zip(op.operands, sources, structure.maps)
    ]
    indices_outside, walk.loop_indices = walk.loop_indices, point
    yielded = walk.run_body(structure.body, elements, inner)
    walk.scope, walk.loop_indices = inner, indices_outside
    scalars = [walk.as_tensor(meaning) for meaning in yielded]
    walk.scope, results = outer, list[Tensor]()
    for number, (element, map) in enumerate(zip(scalars, structure.output_maps)):
        if number in carried:
            carried[number].take(updated(inner, carried[number].tensor, constantly(map(point)), element))
            continue
        back = inner.to([*outer.counters, *map(point)]).reverse()
        results.append(Piecewise(walk.shape(op.outs[number]), outer.depth, composed(back, element.at(inner, ()))))
    for number, each in carried.items():
        results.insert(number, each.after_sequential())
    return _finished(walk, op, results)


@RULES.of(IndexOp)
def _index(walk: Walk, op: IndexOp) -> list[Meaning]:
    return [walk.loop_indices[op.dim]]


@RULES.of(SoftmaxOp)
def _softmax(walk: Walk, op: SoftmaxOp) -> Sequence[Meaning]:
    source, outer, axis, element = walk.read(op.ins[0]), walk.scope, op.dimension, op.ins[0].type.element
    walk.require_equal(op, source.sizes, walk.shape(op.outs[0]))
    if op.is_on_buffers:
        require_in_step(walk, op, source.sizes, (op.ins[0], list), (op.outs[0], list))
    elements, at = outer.over(source.sizes)
    rows, row = outer.over([size for n, size in enumerate(source.sizes) if n != axis])
    along, (step,) = rows.over([source.sizes[axis]])

    def reduced(kind: type[scalar.AssociativeOp], terms: Tensor) -> Origins:
        pieces = terms.at(along, [*row[:axis], step, *row[axis:]])
        total = Computed((), Reduction(rows.instances, pieces, Combiner(kind, element), frozenset()), outer.depth)
        return total.at(elements, at[:axis] + at[axis + 1 :])

    top = reduced(scalar.MaxNumFOp if walk.skips_nan else scalar.MaximumFOp, source)
    (shifted,) = applied(elements, scalar.SubFOp, [source.at(elements, at), top], [element] * 3)
    (power,) = applied(elements, scalar.ExpOp, [of_node(shifted)], [element] * 2)
    total = reduced(scalar.AddFOp, Computed(source.sizes, power, outer.depth))
    (share,) = applied(elements, scalar.DivFOp, [of_node(power), total], [element] * 3)
    return _finished(walk, op, [Computed(source.sizes, share, outer.depth)])
