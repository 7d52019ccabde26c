"""From where a proof fails to a case that can be run: the smallest sizes, and the element or the iteration."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from tilefuse_nb.checking.proof.prover import Attempt, Difference
from tilefuse_nb.checking.proof.sets import IN, PARAMETER, SET, Parameter, Set, Unsupported, dims
from tilefuse_nb.checking.proof.terms import INDEX_VALUE, UNDEFINED, Apply, Leaf, Node, Origins, Reduction, resolved
from tilefuse_nb.checking.proof.walk import Obligation
from tilefuse_nb.interpreter.data import Array, dtype_of, strided
from tilefuse_nb.interpreter.one_op import results_of
from tilefuse_nb.ir import index
from tilefuse_nb.ir.nodes import Block
from tilefuse_nb.ir.types import FLOAT_FORMATS, INDEX, Type

Point = tuple[int, ...]
_LEAST_SIZES = (0, 2, 5)  # at the smallest, two different terms may happen to be equal
_MOST_INSTANCES = 200_000  # for one element
_RUNS = 8  # of one element, side by side. In all but the first, each float result is off by its last digit
_MARGINS = 100, 16  # how many times two values must be further apart than a reordered sum, and those runs, leave them


class Case(NamedTuple):
    parameters: Mapping[Parameter, int]
    extents: tuple[int | Point, ...]  # of each argument: its value if it is an index, and else its shape
    point: Point  # of the element, or of the op's instance


def cases(attempt: Attempt) -> Iterator[Case]:
    failure, sets = attempt.failure, attempt.sets
    assert failure
    where = failure.elements if isinstance(failure, Difference) else failure.violations
    where = where.align_params(sets.set(0).get_space())
    count, seen = len(sets.parameters), set[Point]()
    flat = where.move_dims(SET, 0, PARAMETER, 0, count)
    names, total = dims(0, count), flat.dim(SET)
    distance = sum(index.maximum(name, -2 * name) for name in names)  # a negative index comes after a positive one
    for least in _LEAST_SIZES:
        large = (
            sets.at_least_zero(name - least) for name, each in zip(names, sets.parameters) if each.axis is not None
        )
        ranked = flat.apply(sets.function(total, [distance, *dims(0, total)], *large)).project_out_all_params()
        if not ranked.is_empty() and (numbers := _point_of(ranked.lexmin())[1:]) not in seen:
            seen.add(numbers)
            values = dict(zip(sets.parameters, numbers))
            extents = tuple(
                values[Parameter(argument.number, None)]
                if argument.type == INDEX
                else tuple(
                    values.get(Parameter(argument.number, n), size or 0) for n, size in enumerate(argument.type.shape)
                )
                for argument in attempt.before.body.arguments
            )
            yield Case(values, extents, numbers[count:])


def _point_of(set: Set) -> Point:
    return _coordinates(set.sample_point())


def _coordinates(point: Any) -> Point:
    return tuple(point.get_coordinate_val(SET, n).to_python() for n in range(point.get_space().dim(SET)))


def iterations_of(obligation: Obligation, case: Case) -> list[dict[str, int]]:
    """The loop variables at which it fails. A forall's race has two sets of them, each followed by the element."""
    scope, is_race = obligation.scope, obligation.kind == "race" and len(case.point) > obligation.scope.depth
    found = []
    for point in (case.point, case.point[len(case.point) // 2 :]) if is_race else (case.point,):
        at = _fixed(
            scope.to([each.value for each in scope.loops]).intersect_domain(scope.instances), case, point[: scope.depth]
        )
        found.append(dict(zip((each.name for each in scope.loops), _point_of(at.range()))))
    return found


def _fixed(map: Any, case: Case, point: Sequence[int]) -> Any:
    for parameter, value in case.parameters.items():
        if (position := map.find_dim_by_name(PARAMETER, parameter.name)) >= 0:
            map = map.fix_val(PARAMETER, position, value)
    for position, value in enumerate(point):
        map = map.fix_val(IN, position, value)
    return map


def compact_inputs(attempt: Attempt, case: Case, seed: int) -> list[Array]:
    """Small whole numbers, in arrays that take as much memory as the sum of their sizes, not the product."""
    random, arrays = np.random.default_rng(seed), []
    for argument, extent in zip(attempt.before.body.arguments, case.extents):
        dtype = dtype_of(argument.type)
        if isinstance(extent, int):
            arrays.append(np.asarray(extent, dtype))
            continue
        steps = [2 * axis + 1 for axis in reversed(range(len(extent)))]
        length = 1 + sum(size * step for size, step in zip(extent, steps))
        if length > 10**8:
            raise Unsupported("the sizes at which the proof fails are too large even for one element")
        table = random.choice([-3, -2, -1, 1, 2, 3, 4], length).astype(dtype)
        arrays.append(strided(table, extent, [step * dtype.itemsize for step in steps]))
    return arrays


class OneElement:
    """The value of a term at one point, in each run, from only the input elements that it needs. None if undefined."""

    def __init__(self, attempt: Attempt, case: Case, inputs: Sequence[Array]) -> None:
        self.sets, self.case, self.inputs = attempt.sets, case, inputs
        self.rounding = 0.0  # how far apart reordering its sums can leave two results
        self._known: dict[tuple[Node, Point], Any] = {}
        self._random = np.random.default_rng(0)

    def are_apart(self, wanted: Array, found: Array) -> bool:
        """By more than rounding explains."""
        expected, actual = wanted[0].item(), found[0].item()
        with np.errstate(invalid="ignore"):
            spreads = [np.ptp(runs.astype(np.float64)) for runs in (wanted, found) if math.isfinite(runs[0].item())]
        reordered = max(self.rounding, 1e-6) * max(abs(expected), 1) * isinstance(expected, float)
        noise = _MARGINS[0] * reordered + _MARGINS[1] * float(sum(spreads))
        return math.isfinite(noise) and not abs(actual - expected) <= noise

    def _rounded(self, runs: Array, type: Type) -> Array:
        if not type.is_float:
            return runs
        towards = self._random.choice([-np.inf, np.inf], runs.shape).astype(runs.dtype)
        with np.errstate(all="ignore"):
            is_moved = np.isfinite(runs) & (np.arange(_RUNS, dtype=np.intp) > 0)
            return np.where(is_moved, np.nextafter(runs, towards), runs)

    def of(self, pieces: Origins, point: Point) -> Any:
        return next(self._each(pieces, point))

    def _each(self, pieces: Origins, point: Point) -> Iterator[Any]:
        """One value for an operand, and one for each term of a reduction."""
        for node, map in resolved(pieces):
            self.sets.tick()
            found: list[Any] = []
            _fixed(map, self.case, point).range().project_out_all_params().foreach_point(found.append)
            yield from (self._value(node, _coordinates(instance)) for instance in found)

    def _value(self, node: Node, point: Point) -> Any:
        if isinstance(node, Leaf):
            if node is UNDEFINED or node is INDEX_VALUE:
                return None if node is UNDEFINED else np.full(_RUNS, point[0], np.int64)
            return np.full(_RUNS, (self.inputs[node.key] if isinstance(node.key, int) else node.elements)[point])
        if (node, point) not in self._known:
            if len(self._known) > _MOST_INSTANCES:
                raise Unsupported("even one element at those sizes is too much to compute")
            self._known[node, point] = self._computed(node, point)
        return self._known[node, point]

    def _computed(self, node: Node, point: Point) -> Any:
        if isinstance(node, Apply) and node.op and not node.is_partial:
            operands = [self.of(pieces, point) for pieces in node.operands]
            if any(each is None for each in operands):
                return None
            return self._rounded(results_of(node.op, operands)[node.number], node.op.results[node.number].type)
        if not isinstance(node, Reduction):
            raise Unsupported("one element of a gather, or of an op that may be undefined, is not computed alone")
        (kind, type), terms = node.combiner, list(self._each(node.terms, point))
        if not terms or any(term is None for term in terms):
            return None
        combine = kind(inputs=Block([(type, "")] * 2).arguments, result_types=[type])
        level = np.array(terms)
        if type.is_float and kind.neutral in (0, 1):
            self.rounding += math.sqrt(len(terms)) * FLOAT_FORMATS[type.text].epsilon
        while len(level) > 1:
            half = len(level) // 2
            (combined,) = results_of(combine, [level[:half], level[half : 2 * half]])
            level = np.concatenate([self._rounded(combined, type), level[2 * half :]])
        return level[0]
