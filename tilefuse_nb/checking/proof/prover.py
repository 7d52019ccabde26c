"""One proof about two functions: the second is valid wherever the first is, and each result element is the same."""

from __future__ import annotations

import itertools
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import NamedTuple

import islpy as isl

from tilefuse_nb.checking.proof import loop_rules, scalar_rules, tensor_rules
from tilefuse_nb.checking.proof.constants import Constants
from tilefuse_nb.checking.proof.equality import Equality
from tilefuse_nb.checking.proof.sets import (
    SET,
    NotAffine,
    Parameter,
    Scope,
    Set,
    Sets,
    Unsupported,
    identity,
    union,
    widened,
)
from tilefuse_nb.checking.proof.tensors import Computed, Tensor
from tilefuse_nb.checking.proof.terms import UNDEFINED, Leaf, Origins, Piece, resolved
from tilefuse_nb.checking.proof.walk import Meaning, Obligation, Rules, Walk, located
from tilefuse_nb.errors import Error
from tilefuse_nb.ir import index
from tilefuse_nb.ir.dialects.func import CallOp, FuncOp
from tilefuse_nb.ir.dialects.scalar import SCALAR_OPS, BitcastOp, MaxNumFOp
from tilefuse_nb.ir.dialects.shaped import SliceOp
from tilefuse_nb.ir.index import Atom, Index
from tilefuse_nb.ir.interfaces import LoopLike
from tilefuse_nb.ir.nodes import Op
from tilefuse_nb.ir.types import INDEX

RULES = Rules(scalar_rules.RULES | tensor_rules.RULES | loop_rules.RULES)
_RANGES = (32, 16)  # of the sizes that a proof is for, where a product of two unknowns rules out one for all
_MOST_CASES = 70
_READING_SIGNS = BitcastOp, SCALAR_OPS["math.copysign"], SCALAR_OPS["math.atan2"]
_FRAMES = 20_000  # a chain of ops is followed by recursion


class Difference(NamedTuple):
    """The elements of one result for which the proof fails."""

    result: int
    elements: Set
    first: Origins
    second: Origins


class Attempt:
    """With a value for each factor that is not affine."""

    def __init__(self, before: FuncOp, after: FuncOp, deadline: float, fixed: Mapping[Index, int]) -> None:
        self.before, self.after, self.parameters = before, after, parameters_of(before)
        ops = [op for function in (before, after) for op in _ops_reached(function)]
        reads_signs = any(isinstance(op, _READING_SIGNS) and op.operands[0].type.element.is_float for op in ops)
        self.sets, self.constants = Sets(self.parameters, deadline, fixed), Constants(reads_signs)
        self.equality = Equality(self.sets, self.constants)
        skips_nan = any(isinstance(op, MaxNumFOp) for op in ops)
        self.first = Walk(self.equality, RULES, None, skips_nan)
        self.second = Walk(self.equality, RULES, self.first, skips_nan)
        self.valid = self.sets.set(0).params()  # the sizes that the first program accepts
        self.left_out: Obligation | None = None  # the first of its own that some sizes break, shapes aside
        self.failure: Obligation | Difference | None = None

    def run(self) -> Attempt:
        if not self.before.body.yielded:
            raise Unsupported("it returns nothing, so there is nothing to compare")
        wanted = self._results(self.first, self.before)
        self._assume_the_first_is_valid()
        if self.valid.is_empty():
            return self
        found = self._results(self.second, self.after)
        for number, (one, other) in enumerate(zip(wanted, found)):
            message = f"gives result {number} another shape"
            self.second.require(
                "shape", self.after.body.terminator, message, self.sets.all_equal(one.sizes, other.sizes)
            )
        for each in self.second.obligations:
            self.sets.tick()
            violations = each.violations.intersect_params(self.valid)
            if each.kind == "bounds" and isinstance(each.op, SliceOp) and not violations.is_empty():
                violations = violations.intersect_params(self._where_windows_fit)
            if not violations.is_empty():
                self.failure = each._replace(violations=violations)
                return self
        for number, (one, other) in enumerate(zip(wanted, found)):
            if difference := self._compare(number, one, other):
                self.failure = difference
                return self
        self._expect_no_new_traps()
        return self

    def _results(self, walk: Walk, function: FuncOp) -> list[Tensor]:
        arguments: list[Meaning] = []
        for number, (argument, own) in enumerate(zip(self.before.body.arguments, function.body.arguments)):
            type = argument.type
            if not type.is_ranked or type.is_memref:
                raise Unsupported(f"{argument} is a {type}")
            sizes = [
                index.variable(Parameter(number, n)) if size is None else size for n, size in enumerate(type.shape)
            ]
            walk.require_equal(function, sizes, [b if a is None else a for a, b in zip(own.type.shape, sizes)], "limit")
            is_index = type == INDEX
            arguments.append(index.variable(Parameter(number, None)) if is_index else Computed(sizes, Leaf(number)))
        return [walk.as_tensor(result) for result in walk.run(function.body, arguments)]

    def _assume_the_first_is_valid(self) -> None:
        """A first program that fails only at odd sizes has a fault of its own, and is no specification."""
        sets, sizes = self.sets, [index.variable(each) for each in self.parameters if each.axis is not None]
        known = [sets.equal(index.variable(old), new, as_written=True) for old, new in sets.equated.items()]
        known += [sets.equal(factor, value) for factor, value in sets.fixed.items()]
        self.valid = sets.set(0, *known, *map(sets.at_least_zero, sizes)).params()
        inside = [
            each for each in self.first.obligations if any(isinstance(loop.op, LoopLike) for loop in each.scope.loops)
        ]
        for each in sorted(self.first.obligations, key=lambda each: each.kind in ("race", "limit") or each in inside):
            sets.tick()
            if (violated := each.violations.params().intersect(self.valid)).is_empty():
                continue
            rest = self.valid.subtract(violated).coalesce()
            is_odd = each in inside and not sets.fixed and not _is_plain(rest, self.valid, sets)
            if each.kind in ("race", "limit") or is_odd or (rest.is_empty() and not sets.fixed):
                raise Unsupported(f"in the first program, {located(each.op)} {each.message}")
            self.valid, self.left_out = rest, self.left_out or (None if each.kind == "shape" else each)
        nonempty = sets.set(0, *(sets.at_least_zero(size - 1) for size in sizes)).params()
        if not sets.fixed and self.valid.is_disjoint(nonempty):
            raise Unsupported("the first program fails unless a size is 0")

    @cached_property
    def _where_windows_fit(self) -> Set:
        """A convolution with no columns runs on an image of any height, but no tile of its rows can be cut from one
        that is too low. MLIR's verifier, too, holds each window to its own dimension."""
        misfits = (scope.instances.params() for scope in self.first.misfits)
        return self.valid.subtract(union(misfits, self.valid))

    def _compare(self, number: int, one: Tensor, other: Tensor) -> Difference | None:
        scope, at = Scope(self.sets).over(one.sizes)
        first, second, asked = resolved(one.at(scope, at)), other.at(scope, at), scope.instances
        defined = [piece for piece in first if piece.node is not UNDEFINED]
        if len(defined) < len(first):  # the rest may become anything
            asked = union((map.domain() for _, map in defined), asked)
            if asked.is_empty():
                raise Unsupported(f"result {number} of the first program is undefined")
        asked = asked.intersect_params(self.valid)
        equal = self.equality.pieces(asked, defined, second)
        rest = None if equal is asked else asked.subtract(equal).coalesce()
        return Difference(number, rest, first, second) if rest is not None and not rest.is_empty() else None

    def _expect_no_new_traps(self) -> None:
        """An op that may fail on some data must get only operands that it gets in the first program, used or not."""
        for op, node in self.second.traps:
            rest = node.instances.intersect_params(self.valid)
            for _, earlier in (trap for trap in self.first.traps if trap[1].key == node.key):
                split, count = earlier.scope.depth, node.scope.depth
                left = Piece(earlier, widened(identity(earlier.instances), split, count))
                right = Piece(node, widened(identity(rest), 0, split))
                pairs = earlier.instances.flat_product(rest)
                rest = rest.subtract(self.equality.pieces(pairs, [left], [right]).project_out(SET, 0, split))
            if not rest.is_empty():
                raise Unsupported(f"{located(op)} may fail on operands that the first program never gives it")


def _ops_reached(function: FuncOp) -> Iterator[Op]:
    functions = [function]
    for each in functions:
        for op in each.walk():
            yield op
            if isinstance(op, CallOp) and (callee := op.function()) not in functions:
                functions.append(callee)


def _is_plain(rest: Set, valid: Set, sets: Sets) -> bool:
    """Whether what is left of the sizes has no holes and no largest one, as when one must be at least another."""
    sizes = (index.variable(each) for each in sets.parameters if each.axis is not None)
    large = sets.set(0, *(sets.at_least_zero(size - 2**40) for size in sizes)).params().intersect(valid)
    hull = Set.from_basic_set(rest.intersect(large).remove_divs().polyhedral_hull()).intersect(large)
    return not hull.is_empty() and hull.is_subset(rest)


def parameters_of(function: FuncOp) -> list[Parameter]:
    return [
        Parameter(argument.number, axis)
        for argument in function.body.arguments
        for axis in (
            [None] if argument.type == INDEX else [n for n, size in enumerate(argument.type.shape) if size is None]
        )
    ]


class Proof(NamedTuple):
    attempt: Attempt  # the one that failed, or the last
    bounded: Sequence[Parameter] = ()  # it holds only while these are from 0 to `bound`
    bound: int = 0


def prove(before: FuncOp, after: FuncOp, seconds: float, may_be_bounded: bool = True) -> Proof:
    """Raises `Unsupported` if it can neither finish nor say where it fails."""
    deadline, factors = time.process_time() + seconds, list[Index]()
    with within_limits(seconds):
        while True:
            bounded = [atom for atom in index.variables(*factors) if isinstance(atom, Parameter)]
            bound, cases = _cases(factors, bounded)
            try:
                attempts = (Attempt(before, after, deadline, dict(zip(factors, case))).run() for case in cases)
                last = None
                for attempt in (attempt for attempt in attempts if not attempt.valid.is_empty()):
                    if (last := attempt).failure:
                        break
            except NotAffine as found:
                if not may_be_bounded:
                    raise Unsupported(
                        "a size is multiplied by another or by a loop variable, which is not affine"
                    ) from None
                factors.append(found.factor)
                continue
            if not last:
                raise Unsupported("the first program fails at every size")
            return Proof(last, bounded, bound)


def _cases(factors: Sequence[Index], parameters: Sequence[Parameter]) -> tuple[int, list[tuple[int, ...]]]:
    """The values that the factors take together while each size is at most some bound, and that bound."""
    for bound in _RANGES if len(parameters) <= 3 and all(each.argument >= 0 for each in parameters) else ():
        cases = set[tuple[int, ...]]()
        for point in itertools.product(range(bound + 1), repeat=len(parameters)):
            known: dict[Atom, int] = dict(zip(parameters, point))
            cases.add(tuple(index.evaluate(factor, known, call=_call) for factor in factors))
            if len(cases) > _MOST_CASES:
                break
        else:
            return bound, sorted(cases)
    raise Unsupported("too many sizes are multiplied by one another or by loop variables, which is not affine")


def _call(function: str, arguments: list[int]) -> int:
    """A division by 0 gives 0, as in the sets. Those sizes need a case too, in which its obligation fails."""
    return 0 if function in index.DIVISIONS and arguments[1] <= 0 else index.call_on_integers(function, arguments)


@contextmanager
def within_limits(seconds: float) -> Iterator[None]:
    frames = sys.getrecursionlimit()
    sys.setrecursionlimit(max(frames, _FRAMES))
    try:
        yield
    except (TimeoutError, isl.Error, RecursionError) as error:
        if isinstance(error, isl.Error) and "maximal number of operations" not in str(error):
            raise Unsupported(f"isl gives up on one of its sets ({str(error).splitlines()[0][:100]})") from None
        raise Unsupported(f"the proof takes more than its limit of {seconds:g} s") from None
    except Error as error:
        raise Unsupported(error.message) from None
    finally:
        sys.setrecursionlimit(frames)
