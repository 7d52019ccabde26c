"""A group as a program of its own, and a plan for it as lines of a script.

The program's values keep their names, so the same lines then apply to the whole function.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from functools import cached_property

from tilefuse_nb.analysis.indices import expression
from tilefuse_nb.analysis.launch import MAX_GRID
from tilefuse_nb.api import Program
from tilefuse_nb.backends.compiled import private_copy
from tilefuse_nb.backends.cuda.host import check_limits
from tilefuse_nb.backends.cuda.placement import make_kernels
from tilefuse_nb.backends.lowering.bufferize import lower
from tilefuse_nb.errors import Error, count
from tilefuse_nb.ir.dialects.func import FuncOp, as_module
from tilefuse_nb.ir.dialects.linalg import FillOp
from tilefuse_nb.ir.dialects.tensor import EmptyOp, ExtractSliceOp
from tilefuse_nb.ir.interfaces import is_pure
from tilefuse_nb.ir.nodes import Block, Op, Value
from tilefuse_nb.ir.structured import LinalgOp
from tilefuse_nb.ir.types import INDEX
from tilefuse_nb.passes.rewriter import stem
from tilefuse_nb.passes.tiling import is_tileable
from tilefuse_nb.tuning.model import Group, Plan
from tilefuse_nb.tuning.nests import Extents, Nest, producer_of, views_behind
from tilefuse_nb.tuning.paragraphs import Paragraph


def name_of(op: Op) -> str:
    return str(op.results[0]).partition("#")[0]


class Kernel:
    def __init__(self, group: Group, scope: str, suffix: str) -> None:
        """`scope` is the handle to match in. The suffix tells this kernel's handles from the others'."""
        self.group, self.scope, self.suffix = group, scope, suffix
        self._arguments: list[Value] = []

    @cached_property
    def program(self) -> Program:
        group, body, values = self.group, Block(), dict[Value, Value]()

        def copy(value: Value) -> Value:
            op = value.op
            if value in values:
                return values[value]
            if op and (op in group.ops or self._goes_along(value)):
                for needed in op.needs():
                    copy(needed)
                body.insert(op.clone(values))
            else:
                values[value] = body.add_argument(value.type, value.name.replace("#", "_"))
                self._arguments.append(value)
            return values[value]

        return Program(as_module("kernel", body, [copy(result) for result in group.root.op.results]))

    def _goes_along(self, value: Value) -> bool:
        if value.type.is_tensor:
            return self.group.makes(value) or isinstance(producer_of(value), FillOp | EmptyOp)
        op = value.op
        return bool(op and is_pure(op) and not op.regions and (value.type == INDEX or not op.operands))

    def argument_sizes(self) -> list[Extents | int]:
        """A shape for each tensor or number, and the value of each index."""
        sizes, _ = self.group.sizes, self.program
        return [sizes.of(expression(each)) if each.type == INDEX else sizes.shape(each) for each in self._arguments]

    def script(self, plan: Plan, scope: str = "") -> str:
        """An `Error` if the plan does not come out as the model took it to."""
        draft = _Draft(self, scope or self.scope)
        draft.write(plan)
        return str(draft.paragraph)


class _Draft:
    """It applies its lines as it goes, since the later ones depend on what the earlier ones made."""

    def __init__(self, kernel: Kernel, scope: str) -> None:
        self.group, self.scope, self.paragraph = kernel.group, scope, Paragraph(kernel.suffix)
        self.program, self._applied = kernel.program, 0

    def apply(self) -> None:
        lines, self._applied = self.paragraph.lines[self._applied :], len(self.paragraph.lines)
        self.program = self.program.transform("\n".join(lines).replace(f" in {self.scope}", " in %root"))

    def write(self, plan: Plan) -> None:
        group, root = self.group, self.group.root
        cuts = {loop: plan.tile[loop] for loop in group.cuttable if plan.tile[loop] < root.domain[loop]}
        if not cuts and not root.parallel:
            return  # a single number, which no later kernel can take in
        loop = self._split(cuts) if cuts and group.split is not None else self._fuse(plan, cuts)
        if group.machine.is_gpu:
            self._map_to_blocks(loop, [math.ceil(root.domain[n] / size) for n, size in cuts.items()] or [1])
        if plan.keys and group.online:
            self._reduce_online(loop, plan.keys)
        self.apply()
        self._expect_all_inside()
        self._tile_each_op(loop, plan)
        self.apply()
        if group.machine.is_gpu:
            for launch in make_kernels(lower(private_copy(self.program._module, None, True), loads_vectors=True)):
                check_limits(launch, {}, int(group.machine.caches[0].bytes))

    def _match(self, op: Op, scope: str, name: str) -> str:
        """A value in some op's body may have the same name."""
        twins = (
            (other for other in op.block.parent.walk() if other is not op and other.results) if op.block.parent else ()
        )
        kind = f' ops{{["{op.title}"]}}' * any(name_of(other) == name_of(op) for other in twins)
        return self.paragraph.step(f'match value "{name_of(op)}"{kind} in {scope}', name)[0]

    def _fuse(self, plan: Plan, cuts: dict[int, int]) -> str:
        root, others = self.group.root, len(self.group.nests) - 1
        cuts = cuts or {root.parallel[0]: root.domain[root.parallel[0]]}
        tiles = math.prod(math.ceil(root.domain[loop] / size) for loop, size in cuts.items())
        shape = "x".join(str(plan.tile[loop]) for loop in root.parallel)
        before = f" and the {count(others, 'op')} before it" * bool(others)
        unit = "block" if self.group.machine.is_gpu else "tile"
        self.paragraph.say(f"A kernel for {name_of(root.op)}{before}, in {count(tiles, unit)} of {shape}.")
        last = self._match(root.op, self.scope, "last")
        tensors = (access.tensor for nest in self.group.nests for access in nest.inputs + nest.outputs)
        views = (view for tensor in filter(self.group.makes, tensors) for view in views_behind(tensor))
        flags = "use_forall" + ", apply_cleanup" * any(isinstance(view, ExtractSliceOp) for view in views)
        _, loop = self.paragraph.step(f"fuse {last} tile_sizes {root.tile_sizes(cuts)} {{{flags}}}", "tile", "kernel")
        return loop

    def _split(self, cuts: dict[int, int]) -> str:
        root = self.group.root
        self.paragraph.say(f"{name_of(root.op)} has too few results to share out, so it is reduced in parts.")
        step = f"tile_reduction_using_forall {self._match(root.op, self.scope, 'last')} by tile_sizes = "
        return self.paragraph.step(f"{step}{root.tile_sizes(cuts)}", "start", "tile", "merge", "kernel")[-1]

    def _map_to_blocks(self, loop: str, counts: list[int]) -> None:
        is_a_grid = len(counts) <= 3 and all(each <= most for each, most in zip(counts[-2::-1], MAX_GRID[1:]))
        axes = ["xyz"[n] if is_a_grid else f"linear_dim_{n}" for n in reversed(range(len(counts)))]
        (grid,) = self.paragraph.step(f"param.constant [{', '.join(f'#gpu.block<{axis}>' for axis in axes)}]", "grid")
        self.paragraph.step(f'annotate {loop} "mapping" = {grid}')

    def _reduce_online(self, loop: str, keys: int) -> None:
        assert self.group.online
        maximum = self.group.online.maximum.op
        self.paragraph.say(f"{name_of(maximum)} and the sums that subtract it go together, {keys} terms at a time.")
        target = self._match(maximum, loop, "max")
        _, found = self.paragraph.step(f"online_reduction {target} tile_sizes [{keys}]", "running_max", "sums")
        self.apply()
        self.paragraph.step(f"split_handle {found}", *["sum"] * len(self._held(found)))

    def _held(self, handle: str) -> list[Op]:
        return list(self.program._named[handle[1:]].handle.payload)

    def _expect_all_inside(self) -> None:
        (function,) = self.program._module.find(FuncOp)
        outside = [op for op in function.body if is_tileable(op) and not isinstance(op, FillOp)]
        if outside and self.group.split is None:
            raise Error(f"{outside[0]} would stay outside its kernel")

    def _tile_each_op(self, loop: str, plan: Plan) -> None:
        for op, handle in list(self._ops_in(loop)):
            nest = Nest(op, self.group.sizes)
            inner = self.group.inner(nest, nest.domain, plan.style)
            if inner.write:
                name = self._first_name(op)
                self.paragraph.say(inner.comment.format(name))
                inner.write(self.paragraph, handle or self.paragraph.step(f'match value "{name}" in {loop}', "op")[0])

    def _first_name(self, tile: Op) -> str:
        """Of the op that it is a tile of."""
        names = {stem(nest.op.results[0]): name_of(nest.op) for nest in self.group.nests}
        own = stem(tile.results[0])
        earlier = [name for name in names if f"{own}_".startswith(f"{name}_")]  # online_reduction adds to a name
        return names[max(earlier, key=len)] if earlier else f"%{own}"

    def _ops_in(self, loop: str) -> Iterator[tuple[LinalgOp, str]]:
        """Each with a handle that holds just it, if there is one. Of the tiles of one op, a match finds them all."""
        named, seen = self.program._named, set[str]()
        live = [f"%{name}" for name, each in named.items() if not each.handle.consumed_by]
        for op in self._held(loop)[0].find(LinalgOp):
            handle = next((each for each in reversed(live) if self._held(each) == [op]), "")
            if handle or stem(op.results[0]) not in seen:
                seen.add(stem(op.results[0]))
                yield op, handle
