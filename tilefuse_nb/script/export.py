"""Scripts as mlir-opt 22 runs them: wrapped, with every type and every result written out."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from tilefuse_nb import limits
from tilefuse_nb.errors import Error
from tilefuse_nb.ir.attributes import UNIT
from tilefuse_nb.ir.dialects.transform import ANY_OP, RETURNS_NO_LOOPS
from tilefuse_nb.ir.index import Index
from tilefuse_nb.ir.legacy import KINDS, legacy_op
from tilefuse_nb.ir.nodes import USER_OP, Block, Op, Value
from tilefuse_nb.ir.text.printer import Printer, print_op
from tilefuse_nb.ir.text.reader import UNTYPED
from tilefuse_nb.ir.text.spellings import successor_of
from tilefuse_nb.ir.types import FunctionType, Type, parse_type
from tilefuse_nb.script.handles import ENTRY_POINT
from tilefuse_nb.script.interpreter import TRANSFORMS, Pick
from tilefuse_nb.script.programs import Run, Script

_FOR_LOOP = parse_type('!transform.op<"scf.for">')
_ON_WHOLE_OPS = ("apply_patterns", "apply_cse", "apply_dce", "apply_registered_pass")
_UNIT_FLAGS = ("inner_parallel", "use_scaling_algorithm", "use_alloc", "multiway", "deduplicate", "apply_cse")
_BOOLEAN_FLAGS = ("peel_front", "fail_if_already_divisible", "pass_through_empty_handle", "fail_on_payload_too_small")
_RESULTS = {  # of the steps that do not return one handle
    name: number
    for number, names in enumerate(
        (
            "annotate print verify emit_remark_at emit_param_as_remark unroll apply_patterns apply_cse apply_dce "
            "apply_licm split_handle fuse_and_hoist hoist_loop_invariant_subsets",
            "",
            "tile_using_forall fuse_into_containing_op continuous_tile_sizes map_copy_to_threads peel",
            "multitile_sizes pad",
            "split_reduction tile_reduction_using_for tile_reduction_using_forall",
        )
    )
    for name in names.split()
}


class Record(NamedTuple):
    """What running a script showed about it."""

    script: Script
    result_types: Mapping[Op, list[Type]]
    picks: Mapping[Op, Pick | None]
    loop_orders: Mapping[Op, list[int]]
    beyond_mlir: Mapping[Op, str]
    shapes: Mapping[Value, list[Index]]
    crossings: Mapping[Op, bool]

    @staticmethod
    def of(run: Run) -> Record:
        seen, shapes = run.interpreter, run.interpreter.rewriter.shapes_by_loops
        return Record(
            run.script, seen.result_types, seen.picks, seen.loop_orders, seen.beyond_mlir, shapes, seen.crossings
        )


def export(payload: Op, records: Sequence[Record]) -> str:
    main, module = Block([(ANY_OP, "root")]), Block()
    (root,), names, sequences = main.arguments, dict[str, Value](), dict[str, Op]()
    for record in records:
        for line, why in record.beyond_mlir.items():
            raise _cannot_export(line, why)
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
            main.insert(legacy_op("transform.sequence", {"targets": [root]}, {"failures": "suppress"}, regions=[block]))
        for line in script.lines:
            copy = block.insert(line.clone(values, copies))
            names.update((result.name, result) for result in copy.results)
        if script.suppresses:
            block.insert(legacy_op("transform.yield", {"yielded": []}))
        _translate(record, copies, root, sequences)
    main.insert(legacy_op("transform.yield", {"yielded": []}))
    module.insert(legacy_op("transform.named_sequence", {}, {"sym_name": ENTRY_POINT}, regions=[main]))
    for sequence in module:
        _refuse_handles_that_differ(sequence)
        _declare(sequence, sequences)
    wrapper = legacy_op(
        "builtin.module", {}, {"transform.with_named_sequence": UNIT}, regions=[module], location=payload.location
    )
    return print_op(payload) + Printer().op(wrapper) + "\n"


def _translate(record: Record, copies: Mapping[Op, Op], root: Value, sequences: Mapping[str, Op]) -> None:
    """Turn the copy of each line into what mlir-opt takes."""
    for line, copy in copies.items():
        _complete(copy, record.result_types.get(line) or _usual_types(copy, sequences))
    for line, copy in copies.items():
        _in_mlir_terms(copy, record.picks.get(line))
        _spare_the_script(copy, root)
        if line in record.crossings:
            _reach_through_reshapes(copy, record.crossings[line])
        _list_loops_inside_out(copy, record.loop_orders.get(line, []))


def _usual_types(op: Op, sequences: Mapping[str, Op]) -> list[Type]:
    """What a line would have returned, had it run and applied."""
    if op.name not in TRANSFORMS:
        return []
    name = op.name.rpartition(".")[2]
    scope = sequences.get(op.attributes["target"].name, op) if name == "include" else op
    if name in ("tile_using_for", "fuse", "fuse_and_yield"):
        sizes = op.mixed("sizes") + op.mixed("tile_sizes")
        number = 2 if op.attributes.get("use_forall") else 1 + sum(size != 0 for size in sizes)
    elif scope.regions and name != "apply_patterns":
        number = len(scope.body.yielded)
    else:
        number = _RESULTS.get(name, len(op.values("targets")) if name == "replicate" else 1 + len(op.values("loops")))
    given = [result.type for result in op.results]
    types = [TRANSFORMS[op.name].gives if type == UNTYPED else type for type in given]
    return types + [TRANSFORMS[op.name].gives] * (number - len(given))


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
        if value.type in (UNTYPED, parse_type("!pdl.operation")):
            value.type = ANY_OP


def _in_mlir_terms(op: Op, pick: Pick | None) -> None:
    """Rewrite what only we, or only older versions, accept."""
    name = op.name.removeprefix("transform.")
    if KINDS[op.name].is_users:
        raise _cannot_export(op, f"mlir-opt lacks your `{name.rpartition('.')[2]}`")
    if name == "structured.match" and (pick or "value" in op.attributes):
        if not pick:
            raise Error(
                "MLIR has no `match value`, and this one does not always pick one op", op.location, "Match by `ops{…}`."
            )
        op.attributes = {"ops": (pick.name,)}
        if pick.among > 1:
            _split_result(op, [op.result if n == pick.place else None for n in range(pick.among)])
    elif name == "structured.match":
        if "ops" in op.attributes:
            op.attributes["ops"] = tuple(successor_of(str(name)) for name in op.attributes["ops"])
        _match_users_op_as_generic(op)
    elif name == "structured.split" and len(op.results) == 2:
        _split_result(op, list(op.results))
    elif name == "fuse_consumer":
        op.become(KINDS["transform.test.fuse_consumer"])
    elif name == "loop.peel" and op.operand("target").type != _FOR_LOOP:
        cast = op.block.insert(legacy_op("transform.cast", {"target": op.operands}), op)
        op.set("target", [cast.add_result(_FOR_LOOP, "for_loop")])
    elif name == "sequence":
        op.attributes.setdefault("failures", "propagate")
    elif name == "fuse_and_hoist" or "fuse-and-hoist" in op.attributes.get("pass_name", ""):
        raise _cannot_export(op, "mlir-opt has no fuse-and-hoist")
    elif name == "apply_registered_pass":
        op.attributes.pop("options", None)  # we read none, and their spelling changed in MLIR 21
    elif op.attributes.pop(RETURNS_NO_LOOPS, None):
        _return_loops(op)
    for flag in set(_UNIT_FLAGS) & set(op.attributes):
        if op.attributes.pop(flag):
            op.attributes[flag] = UNIT
    for flag in set(_BOOLEAN_FLAGS) & set(op.attributes):
        op.attributes[flag] = bool(op.attributes[flag])
    if op.name == "pdl.pattern":
        op.erase()


def _reach_through_reshapes(op: Op, mlir_can: bool) -> None:
    """MLIR fuses through a reshape only after a pattern has moved the loop's slice before it."""
    if op.name == "transform.structured.fuse":
        op.attributes["apply_cleanup"] = UNIT
    elif op.name == "transform.structured.fuse_into_containing_op":
        if not mlir_can:
            raise _cannot_export(op, "mlir-opt cannot take this loop's tile through the reshape after the producer")
        patterns = Block()
        patterns.insert(legacy_op("transform.apply_patterns.tensor.bubble_up_extract_slice"))
        op.block.insert(
            legacy_op("transform.apply_patterns", {"target": op.values("container")}, regions=[patterns]), op
        )


def _cannot_export(op: Op, why: str) -> Error:
    return Error(f"{why}, so this script cannot be exported", op.location, "Print the result with str().")


def _match_users_op_as_generic(op: Op) -> None:
    names = op.attributes.get("ops", ())
    for name in (name for name in names if name in KINDS and KINDS[name].is_users):
        if len(names) > 1:
            hint = "Match them apart, and use `merge_handles`."
            raise Error(f"MLIR cannot match {name} and other ops in one step", op.location, hint)
        op.attributes.update(ops=("linalg.generic",), op_attrs={**op.attributes.get("op_attrs", {}), USER_OP: name})


def _return_loops(op: Op) -> None:
    if not op.values("loops"):
        raise Error("MLIR 22 needs the loops to fuse into", op.location, "Name them: `… in (%loop)`.")
    for other in op.results[1:]:
        other.replace_with(op.results[0])
    del op.results[1:]
    for _ in op.values("loops"):
        op.add_result(ANY_OP, "unused")


def _list_loops_inside_out(op: Op, order: Sequence[int]) -> None:
    """MLIR consumes the handles one by one, and an outer loop's would take the inner ones with it."""
    if order:
        op.set("loops", [op.values("loops")[n] for n in order])
        op.results[1:] = [op.results[1 + n] for n in order]


def _refuse_handles_that_differ(sequence: Op) -> None:
    for op in sequence.walk():
        if op.name == "transform.test.fuse_consumer_using_slice" and op.results[0].users:
            raise Error(
                "in MLIR this step returns the dead original of the consumer, not its tile, so the script would do "
                "something else there",
                op.location,
                "Use `fuse_consumer`, or match the tile in the loop.",
            )


def _spare_the_script(op: Op, root: Value) -> None:
    """In the exported file the root holds the script too, which MLIR will not rewrite. Aim at the functions."""
    if op.name.removeprefix("transform.") in _ON_WHOLE_OPS and _is_root(target := op.operand("target"), root):
        match = legacy_op("transform.structured.match", {"target": [target]}, {"ops": ("func.func",)})
        op.set("target", [op.block.insert(match, op).add_result(ANY_OP, "functions")])
        for result in op.results:
            result.replace_with(target)


def _is_root(handle: Value, root: Value) -> bool:
    scope = None if handle.op else handle.block.parent
    passed_on = scope.operands[handle.number :] if scope and scope.name == "transform.sequence" else []
    return handle is root or any(_is_root(outer, root) for outer in passed_on[:1])


def _split_result(op: Op, parts: list[Value | None]) -> None:
    op.results = []
    split = op.block.insert(legacy_op("transform.split_handle", {"target": [op.add_result(ANY_OP, "all")]}), op.next)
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
