"""A program at a glance: for each op, one line of index notation."""

from __future__ import annotations

import re
from collections import ChainMap
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from tilefuse_nb.analysis.formulas import (
    ATOM,
    PRODUCT,
    SUM,
    Formula,
    call,
    constant,
    element,
    formulas_of,
    infix,
    mnemonic,
    of_index,
    of_operand,
    variables,
)
from tilefuse_nb.analysis.reductions import reduction_into
from tilefuse_nb.analysis.registers import Store, Transfer, base_dims, base_of
from tilefuse_nb.analysis.symbol_table import functions_of
from tilefuse_nb.ir import index
from tilefuse_nb.ir.affine import AffineMap, dims_in
from tilefuse_nb.ir.attributes import spell
from tilefuse_nb.ir.dialects import func, iree_gpu, linalg, scalar, scf, shaped, tensor, vector
from tilefuse_nb.ir.dialects.affine_loops import AffineForOp, AffineIfOp, AffineLoadOp, AffineStoreOp
from tilefuse_nb.ir.dialects.gpu import GpuTerminatorOp, LaunchOp
from tilefuse_nb.ir.dialects.memref import MemRefCopyOp
from tilefuse_nb.ir.dialects.scf_lowered import ExecuteRegionOp, ParallelOp, ParallelReduceOp, WhileOp
from tilefuse_nb.ir.dialects.vector_memory import (
    GatherOp,
    MaskedLoadOp,
    MaskedStoreOp,
    ScatterOp,
    TransferOp,
    VectorAccess,
)
from tilefuse_nb.ir.interfaces import LoopLike, MemoryEffects, ReturnLike
from tilefuse_nb.ir.nodes import Block, Op, Value
from tilefuse_nb.ir.structured import LinalgOp, Structure
from tilefuse_nb.ir.text.printer import Printer
from tilefuse_nb.ir.types import Type

LARGE = 5  # structured ops
_INLINED = 60  # characters of a scalar that is written out wherever it is used
_LINE = 600  # characters
_LAYOUT = re.compile(r", strided<[^<>]*>")
_NESTS = (
    LoopLike,
    scf.IfOp,
    iree_gpu.BarrierRegionOp,
    AffineForOp,
    AffineIfOp,
    ParallelOp,
    WhileOp,
    ExecuteRegionOp,
    LaunchOp,
    ParallelReduceOp,
)
_GATHERS: dict[type[Op], str] = {scalar.AddFOp: "sum", scalar.AddIOp: "sum"}
_GATHERS |= {scalar.MaximumFOp: "max", scalar.MaxSIOp: "max", scalar.MinimumFOp: "min", scalar.MinSIOp: "min"}


class Summary(str):
    """Text that shows as it prints."""

    def __repr__(self) -> str:
        return self


class _Row(NamedTuple):
    op: str
    shape: str
    text: str


def is_large(module: Op) -> bool:
    return len(module.find(LinalgOp)) >= LARGE


def summary(module: Op) -> Summary:
    printer = Printer(abbreviate=True)  # so that each value has the name that the printed IR gives it
    printer.op(module)
    texts = [_Writer(printer.names).function(function) for function in functions_of(module).values()]
    return Summary("\n\n".join(texts) or "The program has no function with a body.")


def equation(op: Op, names: dict[Value, str]) -> str:
    """One op's line, with these names for the values that it uses and makes."""
    writer = _Writer(names)
    for value in op.needs():
        if source := value.made_by(scalar.ConstantOp, tensor.EmptyOp):
            writer._inline(source)
    return writer._equation(op)


def _shape(type: Type) -> str:
    return type.text.removeprefix("tensor<")[:-1] if type.is_tensor else _LAYOUT.sub("", type.text)


def _letters(how_many: int) -> list[Formula]:
    return [Formula("ijklmnpqrstuvwxyz"[n] if n < 17 else f"d{n}") for n in range(how_many)]


def _loop_names(structure: Structure) -> list[Formula]:
    names = structure.loop_names
    return _letters(len(names)) if names[:1] == ("d0",) else [Formula(name) for name in names]


class _Writer:
    def __init__(self, names: dict[Value, str]) -> None:
        self.names = names
        self.known: dict[Value, Formula] = {value: Formula(name) for value, name in names.items()}
        self.uniform: set[Value] = set()  # tensors that are written without subscripts: one number, or undefined
        self.rows: list[_Row] = []
        self.indent = ""

    def function(self, function: func.FuncOp) -> str:
        arguments = ", ".join(f"{self.names[value]}: {_shape(value.type)}" for value in function.body.arguments)
        self._block(function.body)
        op_width, shape_width = (max(len(row[column]) for row in self.rows) for column in (0, 1))
        lines = [f"  {op:{op_width}}  {shape:>{shape_width}}  {text}" for op, shape, text in self.rows]
        return "\n".join([f"@{function.sym_name}({arguments})", *lines])

    def _add(self, op: Op | None, text: str) -> None:
        shape = ", ".join(dict.fromkeys(_shape(result.type) for result in op.results)) if op else ""
        text = text if len(text) <= _LINE else text[:_LINE] + "…"
        shown = op.masked if isinstance(op, vector.MaskOp) and op.masked else op
        self.rows.append(_Row(shown.title if shown else "", shape, self.indent + text))

    def _listed(self, values: Iterable[Value]) -> str:
        return ", ".join(self.known[value].text for value in values)

    def _at(self, value: Value, subscripts: Sequence[Formula]) -> Formula:
        formula = self.known[value]
        return formula if value in self.uniform or not subscripts else element(formula.text, subscripts)

    def _block(self, block: Block) -> None:
        for op in block:
            if isinstance(op, scf.InParallelOp):
                self._block(op.body)
            elif isinstance(op, _NESTS):
                if op.regions:
                    self._nest(op)
            elif isinstance(op, ReturnLike | GpuTerminatorOp):
                if op.operands or isinstance(op, func.ReturnOp):
                    self._add(None, f"{mnemonic(op)} {self._listed(op.operands)}".strip())
            elif not self._inline(op):
                self._add(op, self._equation(op))

    def _inline(self, op: Op) -> bool:
        """Scalars, empty tensors and constants of one number are written where they are used."""
        formula = Formula("undefined") if isinstance(op, tensor.EmptyOp) else None
        if formula := constant(op) if isinstance(op, scalar.ConstantOp) else formula:
            self.known[op.result] = formula
            self.uniform.add(op.result)
            return True
        is_in_order = isinstance(op, func.CallOp | MemoryEffects | vector.Combining | vector.MaskOp)
        if is_in_order or not op.results or any(result.type.is_shaped for result in op.results):
            return False
        formulas = formulas_of(op, self.known)
        if is_short := all(len(formula.text) <= _INLINED for formula in formulas):
            self.known.update(zip(op.results, formulas))
        return is_short

    def _nest(self, op: Op) -> None:
        heading, inner, outer = mnemonic(op), op.body.arguments, op.operands
        if isinstance(op, LoopLike | ParallelOp | AffineForOp):
            ranges = [f"{self.names[variable]} in {text}" for variable, text in zip(inner, self._ranges(op))]
            heading += f" {', '.join(ranges)}"
            inner, outer = inner[len(ranges) :], op.inits
        elif isinstance(op, scf.IfOp | ParallelReduceOp):
            heading, inner = f"{heading} {self._listed(op.operands)}".strip(), []
        elif isinstance(op, AffineIfOp):
            rules = op.constraints(variables(len(op.inputs)))
            tests = (
                f"{self._spelt(slack, op.inputs).text} {'==' if is_equation else '>='} 0"
                for slack, is_equation in rules
            )
            heading += f" {' and '.join(tests)}"
        elif isinstance(op, LaunchOp):
            ranges = [f"{self.names[id]} in 0:{self.known[size].text}" for id, size in zip(inner, op.sizes)]
            heading, inner = f"{heading} blocks {', '.join(ranges[:3])}, threads {', '.join(ranges[3:])}", []
            self.known.update(zip(op.body.arguments[6:], map(self.known.__getitem__, op.sizes)))
        if isinstance(op, scf.ForallOp) and op.mapping:
            heading += f" on {spell(op.mapping)}"
        if inner:
            heading += f" with {', '.join(f'{self.names[a]} = {self.known[b].text}' for a, b in zip(inner, outer))}"
        self._add(op, f"{self._listed(op.results)} = {heading}:" if op.results else f"{heading}:")
        for number, region in enumerate(op.regions):
            if number:
                names = f" with {self._listed(region.arguments)}" * bool(region.arguments)
                self._add(None, f"do{names}:" if isinstance(op, WhileOp | ParallelReduceOp) else "else:")
            self.indent += "  "
            self._block(region)
            self.indent = self.indent[:-2]

    def _spelt(self, expression: index.Index, inputs: Sequence[Value]) -> Formula:
        return of_index(expression, [self.known[value] for value in inputs])

    def _ranges(self, op: LoopLike | ParallelOp | AffineForOp) -> list[str]:
        if isinstance(op, AffineForOp):
            lower = self._spelt(index.maximum(*op.lower_map(variables(len(op.lower_inputs)))), op.lower_inputs)
            upper = self._spelt(index.minimum(*op.upper_map(variables(len(op.upper_inputs)))), op.upper_inputs)
            rows = [[lower.text, upper.text, str(op.step.value)]]
        else:
            rows = [[of_operand(n, self.known).text for n in row] for row in zip(op.lower, op.upper, op.step)]
        return [":".join(row[:2] if row[2] == "1" else row) for row in rows]

    def _place(self, op: Transfer) -> Formula:
        """The elements that a load or a store moves."""
        at = [self.known[value] for value in op.indices]
        if isinstance(op, AffineLoadOp | AffineStoreOp):
            at = [self._spelt(result, op.indices) for result in op.map(variables(len(at)))]
        elif isinstance(op, GatherOp | ScatterOp):
            at[-1:] = [infix(last, "+", self.known[op.offsets], SUM) for last in at[-1:]]
        elif isinstance(op, VectorAccess):
            for axis, size in zip(base_dims(op), op.vector.type.shape):
                if axis is not None:
                    at[axis] = Formula(f"{at[axis].text}:+{size}")
        return Formula(element("", at).text or "[]")

    def _transfer(self, op: Transfer) -> str:
        base, place = self.known[base_of(op)].text, self._place(op).text
        mask = op.mask if isinstance(op, TransferOp | MaskedLoadOp | MaskedStoreOp | GatherOp | ScatterOp) else None
        where = f" where {self.known[mask].text}" if mask else ""
        if not isinstance(op, Store):
            return f"{self._listed(op.results)} = {base}{place}{where}"
        start = f"{self._listed(op.results)} = {base} with " if op.results else base
        return f"{start}{place} = {self.known[op.value].text}{where}"

    def _contraction(self, op: vector.VectorContractOp) -> str:
        loops = _letters(len(op.iterator_types))
        left, right, start, result = (
            self._at(value, [loops[n] for n in dims_in(*map.results)])
            for value, map in zip([*op.operands, op.result], [*op.indexing_maps, op.indexing_maps[-1]])
        )
        over = ",".join(loop.text for loop, kind in zip(loops, op.iterator_types) if kind == "reduction")
        return f"{result.text} = {_gathered(op, over, start, infix(left, '*', right, PRODUCT)).text}"

    def _reduction(self, op: vector.MultiReductionOp) -> str:
        loops = _letters(op.source.type.rank)
        kept = [loop for n, loop in enumerate(loops) if n not in op.reduction_dims]
        over = ",".join(loops[n].text for n in op.reduction_dims)
        whole = _gathered(op, over, self._at(op.acc, kept), self._at(op.source, loops))
        return f"{self._at(op.result, kept).text} = {whole.text}"

    def _equation(self, op: Op) -> str:
        results = self._listed(op.results)
        if isinstance(op, Transfer):
            return self._transfer(op)
        match op:
            case LinalgOp():
                return self._structured(op)
            case vector.MaskOp() if op.masked:
                self.names.update(zip(op.masked.results, map(self.names.__getitem__, op.results)))
                self.known.update(zip(op.masked.results, map(self.known.__getitem__, op.results)))
                return f"{self._equation(op.masked)} where {self.known[op.mask].text}"
            case vector.VectorContractOp():
                return self._contraction(op)
            case vector.MultiReductionOp():
                return self._reduction(op)
            case vector.ReductionOp():
                return f"{results} = {op.kind.inner}_lanes({self._listed(op.operands)})"
            case MemRefCopyOp():
                at = _letters(op.target.type.rank)
                return f"{self._at(op.target, at).text} = {self._at(op.source, at).text}"
            case shaped.ExtractSliceLike():
                return f"{results} = {self._at(op.source, self._box(op)).text}"
            case tensor.InsertSliceLike():
                dest, source, box = self.known[op.dest].text, self.known[op.source].text, self._box(op)
                if op.results:
                    return f"{results} = {dest} with {element('', box).text} = {source}"
                return f"{element(dest, box).text} = {source}"
            case shaped.ReassociativeReshapeOp() if equation := self._reshape(op):
                return equation
            case tensor.PadOp() | tensor.GenerateOp():
                return self._generated(op)
            case linalg.SoftmaxOp():
                (written,) = op.results or op.destinations
                at = _letters(written.type.rank)
                return f"{self._at(written, at).text} = softmax_{at[op.dimension].text}({self._at(op.ins[0], at).text})"
            case tensor.ConcatOp():
                return f"{results} = concat({self._listed(op.operands)}) along axis {op.dim}"
        if not op.results:
            return f"{op.callee if isinstance(op, func.CallOp) else mnemonic(op)}({self._listed(op.operands)})"
        formulas = formulas_of(op, self.known)
        return "; ".join(f"{self.names[result]} = {formula.text}" for result, formula in zip(op.results, formulas))

    def _box(self, op: shaped.SliceOp) -> list[Formula]:
        """`8:+4` is the 4 elements from 8 on."""
        box = []
        for *bounds, extent in zip(op.offsets, op.sizes, op.strides, op.whole.type.shape):
            offset, size, stride = (of_operand(bound, self.known) for bound in bounds)
            text = f"{offset.text}:+{size.within(ATOM)}" + f":{stride.text}" * (stride.text != "1")
            box.append(Formula(":" if text == f"0:+{extent}" else text))
        return box

    def _reshape(self, op: shaped.ReassociativeReshapeOp) -> str:
        shape = op.expanded.type.shape
        letters, flat = _letters(len(shape)), []
        for group in op.reassociation:
            position: index.Index = 0
            for axis in group:
                if (size := shape[axis]) is None and position != 0:
                    return ""
                position = position * (size or 1) + (0 if size == 1 else index.variable(axis))
            flat.append(of_index(position, letters))
        split = [Formula("0") if size == 1 else letter for size, letter in zip(shape, letters)]
        written, read = (split, flat) if isinstance(op, shaped.ExpandShapeLike) else (flat, split)
        return f"{self._at(op.result, written).text} = {self._at(op.source, read).text}"

    def _generated(self, op: Op) -> str:
        at = _letters(op.result.type.rank)
        known, where = self._body(op.body, at, at)
        value = known[op.body.yielded[0]].text
        if isinstance(op, tensor.PadOp):
            lows = [of_operand(low, self.known) for low in op.low]
            moved = [letter if low.text == "0" else infix(letter, "-", low, SUM) for letter, low in zip(at, lows)]
            value = f"{self._at(op.source, moved).text}, or {value} outside it"
        return f"{self._at(op.result, at).text} = {value}{where}"

    def _body(
        self, body: Block, arguments: Sequence[Formula], loops: Sequence[Formula]
    ) -> tuple[ChainMap[Value, Formula], str]:
        """A formula for each value, and a `where` clause for those that are used twice or are too long."""
        known, named = ChainMap(dict(zip(body.arguments, arguments)), self.known), list[str]()
        for op in body:
            if isinstance(op, linalg.IndexOp):
                known[op.result] = loops[op.dim]
            elif op.results:
                for result, formula in zip(op.results, formulas_of(op, known)):
                    is_shared = sum(result.users.values()) > 1 and not isinstance(op, scalar.ConstantOp)
                    if is_shared or len(formula.text) > _LINE:
                        named.append(f"t{len(named) + 1} = {formula.text}")
                        formula = Formula(f"t{len(named)}")
                    known[result] = formula
        return known, f" where {', '.join(named)}" * bool(named)

    def _structured(self, op: LinalgOp) -> str:
        structure = op.structure
        loops, body, inputs = _loop_names(structure), structure.body, len(op.ins)

        def at(value: Value, map: AffineMap) -> Formula:
            return self._at(value, [of_index(result, loops) for result in map(variables(len(loops)))])

        reads = [at(operand, map) for operand, map in zip(op.operands, structure.maps)]
        writes = [at(result, map) for result, map in zip(op.results or op.outs, structure.output_maps)]
        kept = [dims_in(*map.results) for map in structure.output_maps]
        over = [loop.text for n, loop in enumerate(loops) if any(n not in written for written in kept)]
        known, where = self._body(body, reads[:inputs] + writes if over else reads, loops)
        if over and (reduction := _plain_reduction(structure, known, reads[-1], over)):
            return f"{writes[0].text} = {reduction.text}{where}"
        equations = "; ".join(f"{write.text} = {known[value].text}" for write, value in zip(writes, body.yielded))
        fold = f", for each {', '.join(over)}, from {self._listed(op.outs)}" if over else ""
        return equations + where + fold


def _gathered(op: vector.Combining, over: str, start: Formula, term: Formula) -> Formula:
    if op.kind.inner == "add":
        return infix(start, "+", call(f"sum_{over}", [term]) if over else term, SUM)
    return call(op.kind.inner, [start, call(f"{op.kind.inner}_{over}", [term]) if over else term])


def _plain_reduction(
    structure: Structure, known: ChainMap[Value, Formula], start: Formula, over: list[str]
) -> Formula | None:
    """A sum, a maximum or a minimum of terms that do not depend on what has been gathered so far."""
    reduction = reduction_into(structure, 0) if len(structure.accumulators) == 1 else None
    if not reduction or not (function := _GATHERS.get(type(reduction.combiner))):
        return None
    gathered = call(f"{function}_{','.join(over)}", [known[reduction.term]])
    return infix(start, "+", gathered, SUM) if function == "sum" else call(function, [start, gathered])
