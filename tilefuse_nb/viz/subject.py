"""One program as the views see it: its ops, their names in the listing, and their traces at some sizes."""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping, Sequence
from functools import cached_property

from tilefuse_nb.analysis.loop_levels import bands_of, compute_ops, loops_around, noun_for
from tilefuse_nb.analysis.open_sizes import settle
from tilefuse_nb.analysis.operand_boxes import Access, assembled, whole_of
from tilefuse_nb.analysis.summary import equation
from tilefuse_nb.costs.access_counts import AccessCounts
from tilefuse_nb.costs.account import Account, account_of
from tilefuse_nb.costs.dataflow import makers
from tilefuse_nb.costs.trace import Trace, Traces
from tilefuse_nb.errors import Location
from tilefuse_nb.ir.dialects.bufferization import MaterializeInDestinationOp
from tilefuse_nb.ir.dialects.func import FuncOp
from tilefuse_nb.ir.dialects.linalg import ContractionOp, NamedOp
from tilefuse_nb.ir.nodes import Op, Value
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
        self.module, self.sizes, self.ops = module, sizes, compute_ops(module)
        self._originals, printer = originals, _MarkingPrinter()
        self._text = "\n".join(map(printer.op, [module] if module.location else module.body))
        self._printed, self._names = printer.ops, printer.names  # the printer renames values that clash
        self._numbers = {op: number for number, op in enumerate(printer.ops)}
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

    def link(self, op: Op) -> str:
        return f"op{self._numbers[op]}"

    def tile_link(self, op: Op) -> str:
        """Joins an op's tiles to its lines in the listings. In the script, they light only the line of their loop."""
        return f"tile{self._numbers[op]}"

    def links(self, op: Op) -> list[str]:
        return [self.link(op), self.tile_link(op)]

    def name(self, value: Value) -> str:
        return shortened(self._names.get(value) or str(value))

    def original_results(self, op: Op) -> Sequence[Value]:
        results = self._originals.get((op.location, type(op)), ())
        return results if len(results) == len(op.results) else ()

    def result_name(self, op: Op, number: int = 0) -> str:
        """The tensor that the op's tiles end up in. One that fusion did away with keeps the name that it had."""
        if not op.results:
            return ""
        whole, originals = assembled(op.results[number]), self.original_results(op)
        is_only_a_tile = whole.op and loops_around(whole.op)
        return shortened(str(originals[number])) if originals and is_only_a_tile else self.name(whole)

    def tensor_name(self, tile: Value) -> str:
        """The whole tensor that an operand is part of."""
        whole = whole_of(tile)
        sources = makers(whole) if whole.op and loops_around(whole.op) else []
        if [result.type.rank for source in sources for result in source.results] == [whole.type.rank]:
            return self.result_name(sources[0])
        return self.name(whole)

    def access_name(self, op: Op, access: Access) -> str:
        return self.tensor_name(access.value) if access.role == "reads" else self.result_name(op, access.value.number)

    def label(self, op: Op) -> str:
        function = op.enclosing(FuncOp)
        label = f"@{function.sym_name}: " if function and len(self.functions) > 1 else ""
        label += f"{op.title} {ARROW} {self.result_name(op)}" if op.results else op.title
        levels = " / ".join(f"{noun_for(band[0])}s" for band in bands_of(loops_around(op)))
        is_unused = not any(result.users for result in op.results)
        return label + (f", over {levels}" if levels else ", not tiled") + " (unused)" * is_unused

    def most_telling(self, preferred: Collection[Location | None] = (), among: Sequence[Op] = ()) -> Op:
        """The op to show first is the most deeply tiled, and then the one that does the real work."""

        def interest(op: Op) -> tuple[int, ...]:
            is_nest = isinstance(op, NamedOp) and len(op.definition.loops.split()) > 1
            is_heavy = is_nest or isinstance(op, ContractionOp | MaterializeInDestinationOp)
            return op.location in preferred, len(loops_around(op)), is_heavy, len(op.operands)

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
        names |= {operand: self.tensor_name(operand) for operand in op.operands if operand.type.is_tensor}
        names |= {result: self.result_name(op, number) for number, result in enumerate(op.results)}
        return equation(op, names)

    def __contains__(self, op: Op) -> bool:
        return op in self._numbers
