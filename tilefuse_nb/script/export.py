"""Scripts as mlir-opt 22 runs them: wrapped, with every type and every result written out."""

from __future__ import annotations

import inspect
import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from tilefuse_nb import limits
from tilefuse_nb.errors import Error
from tilefuse_nb.ir import current_context
from tilefuse_nb.ir.attributes import UNIT, Symbol
from tilefuse_nb.ir.context import UserDefined
from tilefuse_nb.ir.dialects.func import FuncOp, ModuleOp
from tilefuse_nb.ir.dialects.linalg import GenericOp
from tilefuse_nb.ir.dialects.scf import ForOp
from tilefuse_nb.ir.dialects.transform import ANY_OP, ANY_VALUE, TargetOp, TransformOp
from tilefuse_nb.ir.dialects.transform.buffer_ops import EmptyTensorToAllocTensorOp
from tilefuse_nb.ir.dialects.transform.control_ops import (
    AlternativesOp,
    IncludeOp,
    NamedSequenceOp,
    SequenceOp,
    TransformYieldOp,
)
from tilefuse_nb.ir.dialects.transform.handle_ops import (
    AnnotateOp,
    CastHandleOp,
    GetParentOp,
    HandleListOp,
    MatchOp,
    MergeHandlesOp,
    SplitHandleOp,
)
from tilefuse_nb.ir.dialects.transform.layout_ops import LowerRelayoutOp, PackOperandsOp
from tilefuse_nb.ir.dialects.transform.loop_ops import (
    ApplyCseOp,
    ApplyLicmOp,
    ApplyPatternsOp,
    ApplyRegisteredPassOp,
    BubbleUpExtractSliceOp,
    CoalesceNestedOp,
    FuseAndHoistOp,
    PassLikeOp,
    PeelOp,
)
from tilefuse_nb.ir.dialects.transform.match_ops import (
    CollectMatchingOp,
    ForeachMatchOp,
    MatchNameOp,
    MatchStructuredOp,
)
from tilefuse_nb.ir.dialects.transform.rewriting_ops import SplitOp
from tilefuse_nb.ir.dialects.transform.tiling_ops import (
    ConsumerFusionOp,
    FuseConsumerIntoNestOp,
    FuseConsumerOp,
    FuseConsumerUsingSliceOp,
    FuseIntoContainingOp,
    FuseOp,
)
from tilefuse_nb.ir.fields import Flag
from tilefuse_nb.ir.index import Index
from tilefuse_nb.ir.nodes import USER_OP, Block, Op, Value
from tilefuse_nb.ir.text.printer import Printer, print_op
from tilefuse_nb.ir.text.reader import UNTYPED
from tilefuse_nb.ir.text.spellings import successor_of
from tilefuse_nb.ir.types import FunctionType, Type, parse_type
from tilefuse_nb.script.handles import ENTRY_POINT
from tilefuse_nb.script.interpreter import is_parameter
from tilefuse_nb.script.pass_steps import MODULE_PASSES, ONE_SHOT
from tilefuse_nb.script.picks import Mark, Pick
from tilefuse_nb.script.programs import HAS_NAMED_SEQUENCES, Named, Run, Script

_FOR_LOOP = parse_type(f'!transform.op<"{ForOp.name}">')
_Sequences = Mapping[str, NamedSequenceOp]


class Record(NamedTuple):
    """What running a script showed about it."""

    script: Script
    result_types: Mapping[Op, list[Type]]
    picks: Mapping[Op, Pick | Mark | None]
    loop_orders: Mapping[Op, list[int]]
    beyond_mlir: Mapping[Op, str]
    shapes: Mapping[Value, list[Index]]
    crossings: Mapping[Op, bool]
    needing_licm: set[Op]

    @staticmethod
    def of(run: Run) -> Record:
        seen, shapes = run.interpreter, run.interpreter.rewriter.shapes_by_loops
        return Record(
            run.script,
            seen.result_types,
            seen.picks,
            seen.loop_orders,
            seen.beyond_mlir,
            shapes,
            seen.crossings,
            seen.needing_licm,
        )


def export(payload: Op, records: Sequence[Record]) -> str:
    main, module = Block([(ANY_OP, "root")]), Block()
    (root,), names, sequences = main.arguments, dict[str, Value](), dict[str, NamedSequenceOp]()
    text = print_op(payload)
    steps = (op for record in records for op in record.result_types)
    if any(map(_is_module_pass, steps)):  # MLIR runs no pass on the module that holds the script
        own = payload.clone({})
        own.attributes["sym_name"] = name = "payload"
        text = Printer().op(own) + "\n"
        found = main.insert(MatchOp(target=root, attributes={"ops": (ModuleOp.name,), "op_attrs": {"sym_name": name}}))
        root = found.add_result(ANY_OP, name)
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
                message = f"@{name} is defined in two scripts, and one file can hold only one"
                raise Error(message, sequence.location, "Rename one.")
            sequences[name] = module.insert(sequence.clone(values, copies))
        block = main
        if script.suppresses:
            block = Block([(ANY_OP, "program")])
            main.insert(SequenceOp(targets=[root], failures="suppress", regions=[block]))
        for line in script.lines:
            copy = block.insert(line.clone(values, copies))
            names.update((result.name, result) for result in copy.results)
        if script.suppresses:
            block.insert(TransformYieldOp())
        _translate(record, copies, root, sequences)
    main.insert(TransformYieldOp())
    _follow_the_root(main, root)
    entry = NamedSequenceOp(sym_name=ENTRY_POINT, function_type=FunctionType((ANY_OP,), ()), regions=[main])
    for sequence in (*sequences.values(), module.insert(entry)):
        _refuse_handles_that_differ(sequence)
        _declare(sequence, sequences)
    wrapper = ModuleOp(attributes={HAS_NAMED_SEQUENCES: UNIT}, regions=[module], location=payload.location)
    return text + Printer().op(wrapper) + "\n"


def with_handles_marked(module: ModuleOp, named: Mapping[str, Named], script: str) -> tuple[ModuleOp, str]:
    """A copy in which the ops of each handle that the script names have a mark, and the lines that find them by it."""
    copies, lines = dict[Op, Op](), ""
    marked = module.clone({}, copies)
    for name in dict.fromkeys(re.findall(r"%(\w+)", script)):
        if name in named and not named[name].handle.consumed_by:
            for op in (copies[item] for item in named[name].handle.payload if item in copies):
                op.attributes[f"tilefuse.{name}"] = UNIT
            lines += f"%{name} = match attributes {{tilefuse.{name}}} in %root\n"
    return marked, lines


def _translate(record: Record, copies: Mapping[Op, Op], root: Value, sequences: _Sequences) -> None:
    """Turn the copy of each line into what mlir-opt takes."""
    steps = {line: copy for line, copy in copies.items() if isinstance(copy, TransformOp)}
    for line, copy in steps.items():
        _complete(copy, record.result_types.get(line) or _usual_types(copy, sequences))
    for copy in sorted(steps.values(), key=lambda op: not isinstance(op, MatchStructuredOp)):
        _pass_types_on(copy, sequences)
    _give_marks([mark for mark in dict.fromkeys(record.picks.values()) if isinstance(mark, Mark)], copies, root)
    packs = any(isinstance(line, PackOperandsOp) for line in steps)
    for line, copy in steps.items():
        if packs and isinstance(record.picks.get(line), Mark) and isinstance(copy, MatchOp) and copy.target is not root:
            copy.block.insert(ApplyCseOp(target=copy.target), copy)  # MLIR has copied the op for each use
        _in_mlir_terms(copy, record.picks.get(line))
        if isinstance(copy, PassLikeOp) and _is_root(copy.target, root) and not _is_module_pass(copy):
            _spare_the_script(copy)
        if line in record.needing_licm and isinstance(copy, TargetOp):
            _hoist_sizes_first(copy)
        if line in record.crossings:
            _reach_through_reshapes(copy, record.crossings[line])
        if isinstance(copy, ConsumerFusionOp) and line in record.loop_orders:
            _list_loops_inside_out(copy, record.loop_orders[line])


def _usual_types(op: TransformOp, sequences: _Sequences) -> list[Type]:
    """What a line would have returned, had it run and applied."""
    callee = sequences.get(op.callee.name) if isinstance(op, IncludeOp) else None
    number = len(callee.body.yielded) if callee and callee.regions else op.handles_returned()
    given = [op.gives if result.type == UNTYPED else result.type for result in op.results]
    return given + [op.gives] * (number - len(given))


def _complete(op: Op, types: list[Type]) -> None:
    for type in types[len(op.results) :]:
        op.add_result(type, "unused")
    for result, type in zip(op.results, types):
        result.type = type
    if isinstance(op, HandleListOp):
        for result, operand in zip(op.results, op.targets):
            result.type = operand.type
    for region in op.regions:
        for argument, operand in zip(region.arguments, op.operands):
            argument.type = operand.type if argument.type == UNTYPED else argument.type
    for value in (*op.results, *(argument for region in op.regions for argument in region.arguments)):
        if value.type in (UNTYPED, parse_type("!pdl.operation")):
            value.type = ANY_OP


def _pass_types_on(op: TransformOp, sequences: _Sequences) -> None:
    """A handle that had no type, and comes from a value or a parameter, is one too."""

    def body_of(symbol: object) -> Block:
        callee = sequences.get(symbol.name) if isinstance(symbol, Symbol) else None
        return callee.body if callee and callee.regions else op.block

    def flow(sources: Sequence[Value], handles: Sequence[Value]) -> None:
        for source, handle in zip(sources, handles):
            if handle.type == ANY_OP and (source.type == ANY_VALUE or is_parameter(source.type)):
                handle.type = source.type

    if isinstance(op, MatchStructuredOp):
        flow(op.body.yielded, op.results)
    elif isinstance(op, CollectMatchingOp):
        flow(body_of(op.matcher).yielded, op.results)
    elif isinstance(op, IncludeOp):
        flow(op.arguments, body_of(op.callee).arguments)
    elif isinstance(op, ForeachMatchOp):
        for matcher, action in zip(map(body_of, op.matchers), map(body_of, op.actions)):
            flow(op.operands, matcher.arguments)
            flow(matcher.yielded, action.arguments)
            flow(action.yielded, op.results[1:])


def _in_mlir_terms(op: TransformOp, pick: Pick | Mark | None) -> None:
    """Rewrite what only we, or only older versions, accept."""
    if isinstance(op, UserDefined):
        raise _cannot_export(op, f"mlir-opt lacks your `{op.short_name()}`")
    if isinstance(op, FuseAndHoistOp) or (isinstance(op, ApplyRegisteredPassOp) and "fuse-and-hoist" in op.pass_name):
        raise _cannot_export(op, "mlir-opt has no fuse-and-hoist")
    match op:
        case MatchNameOp():
            op.op_names = tuple(successor_of(str(name)) for name in op.op_names)
        case CoalesceNestedOp():
            raise _cannot_export(op, "mlir-opt 22 has no coalesce_nested")
        case MatchOp():
            _match_by_name(op, pick)
        case SplitOp() if len(op.results) == 2:
            _split_result(op, list(op.results))
        case FuseConsumerIntoNestOp():
            op.become(FuseConsumerOp)
        case FuseConsumerUsingSliceOp() if op.returns_no_loops:
            _return_loops(op)
        case PeelOp() if op.target.type != _FOR_LOOP:
            op.target = op.block.insert(CastHandleOp(target=op.target), op).add_result(_FOR_LOOP, "for_loop")
        case LowerRelayoutOp() | EmptyTensorToAllocTensorOp():
            _name_ops_in_types(op)
        case ApplyRegisteredPassOp():
            op.options = op.option_values or None if op.pass_name == ONE_SHOT else None  # the others' are not read
    for name in list(op.attributes):
        if isinstance(flag := inspect.getattr_static(op, name, None), Flag):  # we take `= true` for any, or nothing
            flag.__set__(op, bool(op.attributes[name]))


def _name_ops_in_types(op: LowerRelayoutOp | EmptyTensorToAllocTensorOp) -> None:
    """Casts give the other lines the types that they had."""
    taken, *made = (parse_type(f'!transform.op<"{kind.name}">') for kind in (op.takes, *op.makes))
    if op.target.type != taken:
        op.target = op.block.insert(CastHandleOp(target=op.target), op).add_result(taken, "typed")
    for result, type in zip(op.results, made):
        if result.users and result.type != type:
            cast = op.block.insert(CastHandleOp(target=op.target), op.next)
            result.replace_with(cast.add_result(result.type, f"{result.name}_op"))
            cast.target = result
        result.type = type


def _match_by_name(op: MatchOp, pick: Pick | Mark | None) -> None:
    if isinstance(pick, Mark):
        op.attributes.clear()
        op.op_attrs = {f"tilefuse.{pick.stem}": UNIT}
    elif pick:
        op.attributes.clear()
        op.ops = (pick.name,)
        if pick.among > len(pick.places):
            picked = op.result
            _split_result(op, [picked if (n,) == pick.places else None for n in range(pick.among)])
            if len(pick.places) > 1 and (split := op.next):
                merge = MergeHandlesOp(targets=[split.results[n] for n in pick.places], deduplicate=False)
                picked.replace_with(op.block.insert(merge, split.next).add_result(ANY_OP, picked.name))
    elif op.value is not None:
        message = "MLIR has no `match value`, and this one does not always pick one op"
        raise Error(message, op.location, "Match by `ops{…}`.")
    elif op.ops:
        op.ops = tuple(map(successor_of, op.op_names))
    users_own = {kind.name for kind in current_context().definitions}
    for name in filter(users_own.__contains__, op.op_names):
        if len(op.op_names) > 1:
            hint = "Match them apart, and use `merge_handles`."
            raise Error(f"MLIR cannot match {name} and other ops in one step", op.location, hint)
        op.ops, op.op_attrs = (GenericOp.name,), {**op.op_attrs, USER_OP: name}


def _give_marks(marks: Sequence[Mark], copies: Mapping[Op, Op], root: Value) -> None:
    handles: dict[tuple[Op, str], list[Value]] = {}
    for line, (name, places, among), stem in marks:
        before = copies[line]
        if (line, name) not in handles:
            found = before.block.insert(MatchOp(target=root, ops=(name,)), before)
            _split_result(found, [None] * among)
            handles[line, name] = found.next.results if found.next else []
        for handle in (handles[line, name][place] for place in places):
            handle.name = stem
            before.block.insert(AnnotateOp(target=handle, parameter=None, key=f"tilefuse.{stem}"), before)


def _reach_through_reshapes(op: Op, mlir_can: bool) -> None:
    """MLIR fuses through a reshape only after a pattern has moved the loop's slice before it."""
    if isinstance(op, FuseOp):
        op.apply_cleanup = True
    elif isinstance(op, FuseIntoContainingOp):
        if not mlir_can:
            raise _cannot_export(op, "mlir-opt cannot take this loop's tile through the reshape after the producer")
        patterns = op.block.insert(ApplyPatternsOp(target=op.container, regions=[Block()]), op)
        patterns.body.insert(BubbleUpExtractSliceOp())


def _hoist_sizes_first(op: TargetOp) -> None:
    """MLIR computes a tile's sizes in the innermost loop, and then cannot see that an output's tile stays the same."""
    loop = op.block.insert(GetParentOp(target=op.target, op_name=ForOp.name), op).add_result(ANY_OP, "innermost")
    op.block.insert(ApplyLicmOp(target=loop), op)


def _cannot_export(op: Op, why: str) -> Error:
    return Error(f"{why}, so this script cannot be exported", op.location, "Print the result with str().")


def _return_loops(op: FuseConsumerUsingSliceOp) -> None:
    if not op.loops:
        raise Error("MLIR 22 needs the loops to fuse into", op.location, "Name them: `… in (%loop)`.")
    op.returns_no_loops = False
    for other in op.results[1:]:
        other.replace_with(op.results[0])
    del op.results[1:]
    for _ in op.loops:
        op.add_result(ANY_OP, "unused")


def _list_loops_inside_out(op: ConsumerFusionOp, order: Sequence[int]) -> None:
    """MLIR consumes the handles one by one, and an outer loop's would take the inner ones with it."""
    op.loops = [op.loops[n] for n in order]
    op.results[1:] = [op.results[1 + n] for n in order]


def _refuse_handles_that_differ(sequence: Op) -> None:
    for op in sequence.find(FuseConsumerUsingSliceOp):
        if op.results[0].users:
            raise Error(
                "in MLIR this step returns the dead original of the consumer, not its tile, so the script would do "
                "something else there",
                op.location,
                "Use `fuse_consumer`, or match the tile in the loop.",
            )


def _spare_the_script(op: PassLikeOp) -> None:
    """In the exported file the root holds the script too, which MLIR will not rewrite. Aim at the functions."""
    for result in op.results:
        result.replace_with(op.target)
    op.target = op.block.insert(MatchOp(target=op.target, ops=(FuncOp.name,)), op).add_result(ANY_OP, "functions")


def _is_module_pass(op: Op) -> bool:
    return isinstance(op, ApplyRegisteredPassOp) and op.pass_name in (*MODULE_PASSES, ONE_SHOT)


def _follow_the_root(main: Block, root: Value) -> None:
    """Our %root outlives a step that consumes and returns it. In MLIR, later lines need what that returned."""
    names = [root]
    for line in main:
        for op in line.walk():
            op.replace_operands(dict.fromkeys(names, names[-1]))
        if isinstance(line, TransformOp) and line.returns_its_target and names[-1] in line.consumed:
            names.append(line.results[0])


def _is_root(handle: Value, root: Value) -> bool:
    scope = None if handle.op else handle.block.parent
    passed_on = scope.targets[handle.number :] if isinstance(scope, SequenceOp) else []
    return handle is root or any(_is_root(outer, root) for outer in passed_on[:1])


def _split_result(op: Op, parts: list[Value | None]) -> None:
    op.results = []
    split = op.block.insert(SplitHandleOp(target=op.add_result(ANY_OP, "all")), op.next)
    for part in parts:
        new = split.add_result(ANY_OP, part.name if part else "unused")
        if part:
            part.replace_with(new)


def _declare(sequence: NamedSequenceOp, sequences: _Sequences) -> None:
    """MLIR wants a sequence to say which of its arguments it consumes."""
    if sequence.regions:
        arguments = sequence.body.arguments
        uses = ("consumed" if _is_consumed(argument, sequences, 0) else "readonly" for argument in arguments)
        sequence.arg_attrs = tuple({f"transform.{use}": UNIT} for use in uses)
        types = (tuple(value.type for value in values) for values in (arguments, sequence.body.yielded))
        sequence.function_type = FunctionType(*types)


def _is_consumed(handle: Value, sequences: _Sequences, depth: int) -> bool:
    for user in handle.users:
        if isinstance(user, AlternativesOp) or (isinstance(user, TransformOp) and handle in user.consumed):
            return True
        scope = sequences.get(user.callee.name) if isinstance(user, IncludeOp) else user
        if scope and scope.regions and depth < limits.CALL_DEPTH:
            inner = (argument for argument, operand in zip(scope.body.arguments, user.operands) if operand is handle)
            if any(_is_consumed(argument, sequences, depth + 1) for argument in inner):
                return True
    return False
