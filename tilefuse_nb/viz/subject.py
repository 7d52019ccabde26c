"""One program as the views see it: its ops, their names in the listing, and their traces at some sizes."""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping, Sequence
from functools import cached_property

from tilefuse_nb.analysis.loop_levels import bands_of, compute_ops, loops_around, noun_for
from tilefuse_nb.analysis.open_sizes import settle
from tilefuse_nb.analysis.operand_boxes import Access, assembled, outputs_of, whole_of
from tilefuse_nb.analysis.registers import Store, Transfer, is_on_registers, with_mask
from tilefuse_nb.analysis.summary import equation
from tilefuse_nb.costs.access_counts import AccessCounts
from tilefuse_nb.costs.account import Account, account_of
from tilefuse_nb.costs.dataflow import tensor_makers
from tilefuse_nb.costs.trace import Trace, Traces
from tilefuse_nb.desugaring import LOOP_STAGES, desugared
from tilefuse_nb.errors import Location
from tilefuse_nb.ir.dialects.bufferization import MaterializeInDestinationOp
from tilefuse_nb.ir.dialects.func import FuncOp
from tilefuse_nb.ir.dialects.linalg import ContractionOp, NamedOp
from tilefuse_nb.ir.dialects.memref import MemRefCopyOp
from tilefuse_nb.ir.dialects.scf import YieldOp
from tilefuse_nb.ir.dialects.vector import Combining, MaskOp
from tilefuse_nb.ir.nodes import Op, OpT, Value
from tilefuse_nb.ir.text.printer import Printer
from tilefuse_nb.viz.wording import ARROW, shortened

_MARKER = re.compile("\0(\\d+)\0")
Originals = Mapping[tuple[Location | None, type[Op]], Sequence[Value]]


def originals_in(module: Op) -> Originals:
    """Each untiled op's results, under a key that its tiles and copies share."""
    return {(op.location, type(op)): op.results for op in compute_ops(module) if op.location and not loops_around(op)}


def short_title(op: Op) -> str:
    """Without its dialect, where that goes without saying."""
    dialect, _, rest = op.title.partition(".")
    return rest if rest and dialect in ("linalg", "tensor") else op.title


def _ends_a_statement(op: Op) -> bool:
    """Whether it ends a statement on registers, and so has all of that one's operands."""
    users = (user for result in with_mask(op).results for user in result.users)
    return is_on_registers(op) and (isinstance(op, Store) or any(isinstance(user, Store | YieldOp) for user in users))


class _MarkingPrinter(Printer):
    """Leaves each op's number where the op begins."""

    def __init__(self) -> None:
        super().__init__(abbreviate=True)
        self.ops: list[Op] = []

    def op(self, op: Op) -> str:
        self.ops.append(op)
        return f"\0{len(self.ops) - 1}\0{super().op(op)}"


class Subject:
    def __init__(self, module: Op, sizes: Mapping[str, int], originals: Originals) -> None:
        """`self.module` has `scf` loops for a kernel's ids and for affine loops. The listing is of `module` itself."""
        values, self._own = dict[Value, Value](), dict[Op, Op]()
        self.module = desugared(module, values, self._own, LOOP_STAGES)
        self.sizes, self.ops = sizes, compute_ops(self.module)
        self._originals, printer = originals, _MarkingPrinter()
        self._text = "\n".join(map(printer.op, [module] if module.location else module.body))
        self._printed = [self._own.get(op, op) for op in printer.ops]
        self._names = {values.get(value, value): name for value, name in printer.names.items()}  # no two clash
        for mask in self.module.find(MaskOp):
            self._names |= {
                own: self._names[outer]
                for own, outer in zip(mask.body.yielded, mask.results)
                if mask.masked and own.op is mask.masked
            }
        every = dict.fromkeys([*self._printed, *self.module.walk()])
        self._numbers = {op: number for number, op in enumerate(every)}
        self._traces: dict[FuncOp | None, Traces] = {}
        self._free: dict[FuncOp | None, dict[str, int]] = {}
        self._all_counts: dict[Op, AccessCounts] = {}
        self._accounts: dict[Op, Account] = {}

    @cached_property
    def lines(self) -> list[tuple[str, Op]]:
        """The listing, and the op that each line is part of."""
        lines, opened = [], dict[int, Op]()
        for line in self._text.splitlines():
            indent = len(line) - len(line.lstrip())
            if marker := _MARKER.search(line):
                opened[indent] = self._printed[int(marker[1])]
            lines.append((_MARKER.sub("", line), opened.get(indent, self.module)))
        return lines

    @cached_property
    def functions(self) -> list[FuncOp]:
        return [op for op in self._printed if isinstance(op, FuncOp) and op.regions]

    def own(self, op: OpT) -> OpT:
        """What stands for an op of the user's module."""
        own = self._own.get(op, op)
        return own if isinstance(own, type(op)) else op

    def link(self, op: Op) -> str:
        return f"op{self._numbers[op]}"

    def tile_link(self, op: Op) -> str:
        """Joins an op's tiles to its lines in the listings. In the script, they light only the line of their loop."""
        return f"tile{self._numbers[op]}"

    def links(self, op: Op) -> list[str]:
        return [self.link(op), self.tile_link(op)]

    def name(self, value: Value) -> str:
        return shortened(self.full_name(value))

    def full_name(self, value: Value) -> str:
        return self._names.get(value) or str(value)

    def original_results(self, op: Op) -> Sequence[Value]:
        results = self._originals.get((op.location, type(op)), ())
        return results if len(results) == len(op.results) else ()

    def result_name(self, op: Op, number: int = 0) -> str:
        """The tensor that the op's tiles end up in. One that fusion did away with keeps the name that it had."""
        if not op.results:
            return "".join(map(self.tensor_name, outputs_of(op)[number : number + 1]))
        if not op.results[number].type.is_tensor:
            return self.name(op.results[number])
        whole, originals = assembled(op.results[number]), self.original_results(op)
        is_only_a_tile = whole.op and loops_around(whole.op)
        return shortened(str(originals[number])) if originals and is_only_a_tile else self.name(whole)

    def tensor_name(self, tile: Value) -> str:
        """The whole tensor that an operand is part of."""
        whole = whole_of(tile)
        sources = tensor_makers(whole) if whole.op and loops_around(whole.op) else []
        if [result.type.rank for source in sources for result in source.results] == [whole.type.rank]:
            return self.result_name(sources[0])
        return self.name(whole)

    def access_name(self, op: Op, access: Access) -> str:
        if access.role == "reads" or access.value.type.is_memref:
            return self.tensor_name(access.value)
        return self.result_name(access.by[-1] if access.by else op, access.value.number)

    def label(self, op: Op) -> str:
        function = op.enclosing(FuncOp)
        label = f"@{function.sym_name}: " if function and len(self.functions) > 1 else ""
        label += f"{op.title} {ARROW} {self.result_name(op)}"
        levels = " / ".join(f"{noun_for(band[0])}s" for band in bands_of(loops_around(op)))
        is_unused = bool(op.results) and not any(result.users for result in op.results)
        return label + (f", over {levels}" if levels else ", not tiled") + " (unused)" * is_unused

    def most_telling(self, preferred: Collection[Location | None] = (), among: Sequence[Op] = ()) -> Op:
        """The op to show first is the most deeply tiled, and then the one that does the real work."""

        def interest(op: Op) -> tuple[int, ...]:
            is_nest = isinstance(op, NamedOp) and len(op.definition.loops.split()) > 1
            is_heavy = is_nest or isinstance(op, ContractionOp | MaterializeInDestinationOp | Combining)
            is_moving = isinstance(op, Transfer | MemRefCopyOp)
            return (
                op.location in preferred,
                len(loops_around(op)),
                is_heavy,
                not is_moving,
                _ends_a_statement(op),
                len(op.operands),
            )

        return max(among or self.ops, key=interest)

    def _traces_in(self, function: FuncOp | None) -> Traces:
        if function not in self._traces:
            self._free[function], every = settle(function, self.sizes) if function else ({}, dict(self.sizes))
            self._traces[function] = Traces(every)
        return self._traces[function]

    def traces(self, op: Op) -> Traces:
        return self._traces_in(op.enclosing(FuncOp))

    def trace(self, op: Op) -> Trace:
        return self.traces(op)[op]

    def counts(self, op: Op) -> AccessCounts:
        if op not in self._all_counts:
            self._all_counts[op] = AccessCounts(self.trace(op))
        return self._all_counts[op]

    def account(self, function: FuncOp) -> Account:
        if function not in self._accounts:
            self._accounts[function] = account_of(function, self.sizes, self._traces_in(function))
        return self._accounts[function]

    def open_sizes(self, op: Op) -> dict[str, int]:
        """What the user may choose for this op's function, and the values in use."""
        trace, traces = self.trace(op), self.traces(op)
        others = {name: size for name, size in trace.sizes.items() if name not in traces.sizes or name in self.sizes}
        return self._free[op.enclosing(FuncOp)] | {name: size for name, size in others.items() if "(" not in name}

    def notation(self, op: Op) -> str:
        """The op in index notation, on whole tensors."""
        values = [*op.needs(), *(result for inner in op.walk() for result in inner.results)]
        names = {value: self.name(value) for value in values}
        if is_on_registers(op):  # its indices count from the slice that it is given
            return equation(
                with_mask(op),
                {value: self.name(value) for value in [*values, *with_mask(op).needs(), *with_mask(op).results]},
            )
        names |= {operand: self.tensor_name(operand) for operand in op.operands if operand.type.is_shaped}
        names |= {result: self.result_name(op, number) for number, result in enumerate(op.results)}
        return equation(op, names)

    def __contains__(self, op: Op) -> bool:
        return op in self._numbers
