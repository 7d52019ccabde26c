"""Scripts as mlir-opt 22 runs them: wrapped, with every type and every result written out."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from tilefuse_nb import limits
from tilefuse_nb.errors import Error
from tilefuse_nb.ir.attributes import UNIT
from tilefuse_nb.ir.dialects.transform import ANY_OP
from tilefuse_nb.ir.nodes import Block, Op, Value
from tilefuse_nb.ir.printer import Printer, print_op
from tilefuse_nb.ir.reader import UNTYPED
from tilefuse_nb.ir.types import FunctionType, Type
from tilefuse_nb.passes.script.interpreter import TRANSFORMS
from tilefuse_nb.passes.script.programs import ENTRY_POINT, Run, Script

_FOR_LOOP = Type('!transform.op<"scf.for">')


class Record(NamedTuple):
    """What running a script showed about it."""

    script: Script
    result_types: Mapping[Op, list[Type]]
    picks: Mapping[Op, tuple[str, int, int] | None]  # for `match value`: the op's name, its place, and among how many

    @staticmethod
    def of(run: Run) -> Record:
        picks = {}
        for line, times in run.interpreter.picks.items():
            places = {
                (found[0].name, alike.index(found[0]), len(alike)) if len(found) == 1 else None
                for found, alike in times
            }
            picks[line] = places.pop() if len(places) == 1 else None
        return Record(run.script, run.interpreter.result_types, picks)


def export(payload: Op, records: Sequence[Record]) -> str:
    main, module = Block([(ANY_OP, "root")]), Block()
    (root,), names, sequences = main.arguments, dict[str, Value](), dict[str, Op]()
    for record in records:
        script, copies = record.script, dict[Op, Op]()
        values = {
            argument: root if script.is_wrapped else names.get(argument.name, root)
            for argument in script.main.arguments
        }
        if script.is_wrapped:
            names[script.main.arguments[0].name] = root
        for name, sequence in script.sequences.items():
            if name in sequences:
                raise Error(
                    f"@{name} is defined in two scripts, and one file can hold only one",
                    sequence.location,
                    "Rename one.",
                )
            sequences[name] = module.insert(sequence.clone(values, copies))
        block = main
        if script.suppresses:
            block = Block([(ANY_OP, "program")])
            main.insert(Op("transform.sequence", {"targets": [root]}, {"failures": "suppress"}, regions=[block]))
        for line in script.lines:
            copy = block.insert(line.clone(values, copies))
            names.update((result.name, result) for result in copy.results)
        if script.suppresses:
            block.insert(Op("transform.yield", {"values": []}))
        for line, copy in copies.items():
            _complete(copy, record.result_types.get(line, []))
        for line, copy in copies.items():
            _in_mlir_terms(copy, record.picks.get(line))
    main.insert(Op("transform.yield", {"values": []}))
    module.insert(Op("transform.named_sequence", {}, {"sym_name": ENTRY_POINT}, regions=[main]))
    for sequence in module:
        _declare(sequence, sequences)
    wrapper = Op(
        "builtin.module", {}, {"transform.with_named_sequence": UNIT}, regions=[module], location=payload.location
    )
    return print_op(payload) + Printer().op(wrapper) + "\n"


def _complete(op: Op, types: list[Type]) -> None:
    for type in types[len(op.results) :]:
        op.add_result(type, "unused")
    for result, type in zip(op.results, types):
        result.type = type
    if op.name in ("transform.merge_handles", "transform.replicate"):
        for result, operand in zip(op.results, op.values("targets")):
            result.type = operand.type
    for region in op.regions:
        for argument, operand in zip(region.arguments, op.operands):
            argument.type = operand.type if argument.type == UNTYPED else argument.type
    for value in (*op.results, *(argument for region in op.regions for argument in region.arguments)):
        if value.type in (UNTYPED, Type("!pdl.operation")):
            value.type = ANY_OP


def _in_mlir_terms(op: Op, pick: tuple[str, int, int] | None) -> None:
    """Rewrite what only we, or only older versions, accept."""
    name = op.name.removeprefix("transform.")
    if name == "structured.match" and "value" in op.attributes:
        if not pick:
            raise Error(
                "MLIR has no `match value`, and this one does not always pick one op", op.location, "Match by `ops{…}`."
            )
        op.attributes = {"ops": (pick[0],)}
        if pick[2] > 1:
            _split_result(op, [op.result if n == pick[1] else None for n in range(pick[2])])
    elif name == "structured.split" and len(op.results) == 2:
        _split_result(op, list(op.results))
    elif name == "fuse_consumer":
        op.name = "transform.test.fuse_consumer"
    elif name == "loop.peel" and op.operand("target").type != _FOR_LOOP:
        cast = op.block.insert(Op("transform.cast", {"target": op.operands}), op)
        op.set("target", [cast.add_result(_FOR_LOOP, "for_loop")])
    elif name == "sequence":
        op.attributes.setdefault("failures", "propagate")
    elif name == "fuse_and_hoist":
        raise Error(
            "mlir-opt has no fuse-and-hoist, so this script cannot be exported",
            op.location,
            "Print the result with str().",
        )
    if op.name == "pdl.pattern":
        op.erase()


def _split_result(op: Op, parts: list[Value | None]) -> None:
    op.results = []
    split = op.block.insert(Op("transform.split_handle", {"target": [op.add_result(ANY_OP, "all")]}), op.next)
    for part in parts:
        new = split.add_result(ANY_OP, part.name if part else "unused")
        if part:
            part.replace_with(new)


def _declare(sequence: Op, sequences: Mapping[str, Op]) -> None:
    """MLIR wants a sequence to say which of its arguments it consumes."""
    if sequence.regions:
        arguments = sequence.body.arguments
        uses = ("consumed" if _is_consumed(argument, sequences, 0) else "readonly" for argument in arguments)
        sequence.attributes["arg_attrs"] = tuple({f"transform.{use}": UNIT} for use in uses)
        types = (tuple(value.type for value in values) for values in (arguments, sequence.body.yielded))
        sequence.attributes["function_type"] = FunctionType(*types)


def _is_consumed(handle: Value, sequences: Mapping[str, Op], depth: int) -> bool:
    for user in handle.users:
        step = TRANSFORMS.get(user.name)
        if user.name == "transform.alternatives" or (
            step and any(handle in user.mixed(group) for group in step.consumes)
        ):
            return True
        scope = sequences.get(user.attributes["target"].name) if user.name == "transform.include" else user
        if scope and scope.regions and depth < limits.CALL_DEPTH:
            inner = (argument for argument, operand in zip(scope.body.arguments, user.operands) if operand is handle)
            if any(_is_consumed(argument, sequences, depth + 1) for argument in inner):
                return True
    return False
