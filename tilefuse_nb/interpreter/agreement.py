"""The `?` sizes that a function's ops need to be equal.

A tiled op takes each extent from one operand and slices the others by it, so it would run on arrays that the
untiled op refuses. A kernel therefore checks its arguments against the function that it was made from.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from tilefuse_nb.analysis.indices import Size, describe, domain_of, shape_of
from tilefuse_nb.interpreter.data import CannotRun
from tilefuse_nb.ir import index
from tilefuse_nb.ir.index import Atom, Index
from tilefuse_nb.ir.nodes import Op
from tilefuse_nb.ir.structured import LinalgOp


class Agreement:
    def __init__(self, function: Op | None) -> None:
        self._arguments = function.body.arguments if function else []
        self._pairs: dict[tuple[Index, Index], Op] = {}
        is_dynamic = any(argument.type.is_ranked and None in argument.type.shape for argument in self._arguments)
        for op in function.body if function and is_dynamic else ():
            if isinstance(op, LinalgOp):
                domain = domain_of(op)
                for map, operand in zip(op.structure.maps, op.operands):
                    for loop, size in zip(map.positions, shape_of(operand)):
                        if loop is not None and size != domain[loop]:
                            self._pairs.setdefault((size, domain[loop]), op)

    def expect(self, given: Sequence[Any]) -> None:
        """The arguments must have been found to be of the right types."""
        sizes: dict[Atom, Index] = {
            Size(argument, axis): size
            for argument, array in zip(self._arguments if self._pairs else (), given)
            for axis, size in enumerate(np.shape(array))
        }
        for pair, op in self._pairs.items():
            left, right = (index.substitute(side, sizes) for side in pair)
            if isinstance(left, int) and isinstance(right, int) and left != right:
                needs = " to equal ".join(map(describe, pair))
                message = f"{op} has sizes that do not fit together: it needs {needs}, and {left} is not {right}"
                raise CannotRun(message, op.location, "Pass arrays whose shapes agree.")
