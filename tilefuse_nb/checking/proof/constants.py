"""Where a term is a known number, so that padding with a reduction's identity can be left out of it."""

from __future__ import annotations

import itertools
import math
from typing import Any

import numpy as np

from tilefuse_nb.checking.proof.sets import Set, union
from tilefuse_nb.checking.proof.terms import (
    Apply,
    Combiner,
    Leaf,
    Node,
    Origins,
    may_be_undefined,
    resolved,
    restricted,
)
from tilefuse_nb.interpreter.data import Array, dtype_of
from tilefuse_nb.interpreter.one_op import results_of
from tilefuse_nb.interpreter.scalars import wrapped
from tilefuse_nb.ir.dialects.scalar import AddFOp, AndIOp, DivisionOp, FPToSIOp, FPToUIOp, MathOp, MulIOp, ShiftOp
from tilefuse_nb.ir.types import FLOAT_FORMATS, Type

_NOT_FOLDED = (MathOp, DivisionOp, ShiftOp, FPToSIOp, FPToUIOp)  # they may be approximate, or undefined
Known = dict[Leaf, Set]


class Constants:
    def __init__(self, reads_signs: bool) -> None:
        self._reads_signs = reads_signs  # whether some op tells 0.0 from -0.0
        self._leaves: dict[object, Leaf] = {}
        self._known: dict[Node, Known] = {}

    def leaf(self, elements: Array, type: Type) -> Leaf:
        elements = elements.reshape(()) if elements.size == 1 else elements
        key = type.element, elements.shape, elements.tobytes()
        return self._leaves.setdefault(key, Leaf(key, elements))

    def number(self, number: float, type: Type) -> Leaf:
        array = np.asarray(number, dtype_of(type)) if type.is_float else wrapped(np.uint64(int(number) % 2**64), type)
        return self.leaf(np.asarray(array), type)

    def among(self, pieces: Origins) -> Known:
        found: Known = {}
        for node, map in resolved(pieces):
            numbers = {node: map.range()} if isinstance(node, Leaf) and _is_number(node) else self._of(node)
            for leaf, instances in numbers.items():
                _add(found, leaf, map.intersect_range(instances).domain())
        return found

    def _of(self, node: Node) -> Known:
        if node not in self._known:
            self._known[node] = {}  # for a recurrence, which comes back here
            if isinstance(node, Apply) and node.op and not isinstance(node.op, _NOT_FOLDED):
                self._known[node] = self._folded(node)
        return self._known[node]

    def _folded(self, node: Apply) -> Known:
        assert node.op
        type, found, operands = node.op.results[node.number].type, Known(), list[Known]()
        absorbs = isinstance(node.op, MulIOp | AndIOp)
        for pieces in node.operands:
            operands.append(self.among(pieces))
            if not operands[-1] and not absorbs:
                return {}
        for known, other in zip(operands, reversed(node.operands)) if absorbs else ():
            for leaf, where in known.items():
                if not leaf.elements and not may_be_undefined(restricted(other, where)):
                    _add(found, leaf, where)
        for choice in itertools.product(*(known.items() for known in operands)):
            where = node.instances
            for _, part in choice:
                where = where.intersect(part)
            result = results_of(node.op, [leaf.elements for leaf, _ in choice])[node.number]
            _add(found, self.leaf(np.asarray(result, dtype_of(type)), type), where)
        return found

    def identities(self, pieces: Origins, combiner: Combiner, flags: frozenset[str]) -> Set | None:
        """Where these terms change nothing. A sum may lose the sign of a zero, as in MLIR, if no op reads it."""
        keeps_sign = self._reads_signs and combiner.kind is AddFOp
        places = [
            where
            for leaf, where in self.among(pieces).items()
            if _is_identity(leaf.elements, combiner, flags) and (not keeps_sign or np.signbit(leaf.elements))
        ]
        return union(places, places[0]) if places else None


def _is_number(leaf: Leaf) -> bool:
    return leaf.elements is not None and not leaf.elements.ndim


def _add(known: Known, leaf: Leaf, where: Set) -> None:
    if not where.is_empty():
        known[leaf] = known[leaf].union(where).coalesce() if leaf in known else where


def _is_identity(element: Any, combiner: Combiner, flags: frozenset[str]) -> bool:
    (kind, type), neutral = combiner, combiner.kind.neutral
    if not type.is_float:
        half = 1 << type.bits - 1
        return (int(element) - int(max(-half, min(neutral, half - 1)) if math.isinf(neutral) else neutral)) % (
            2 * half
        ) == 0
    number = float(element)
    far = -math.inf if "max" in kind.name else math.inf
    identities = [neutral, *[far] * (math.isnan(neutral) and "nnan" in flags)]
    identities += [math.copysign(FLOAT_FORMATS[type.text].largest, far)] * (far in identities and "ninf" in flags)
    return number in identities or (math.isnan(number) and math.isnan(neutral))
