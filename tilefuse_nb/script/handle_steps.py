"""Steps that find ops and rearrange handles. None changes what the program computes."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Literal

from tilefuse_nb import limits
from tilefuse_nb.errors import Error, count, did_you_mean
from tilefuse_nb.ir.attributes import UNIT, spell
from tilefuse_nb.ir.dialects.scf import ForallOp
from tilefuse_nb.ir.dialects.transform import handle_ops as ops
from tilefuse_nb.ir.interfaces import LoopLike
from tilefuse_nb.ir.nodes import Op, Value
from tilefuse_nb.ir.structured import LinalgOp
from tilefuse_nb.ir.text.printer import print_op
from tilefuse_nb.ir.text.spellings import answers_to, successor_of
from tilefuse_nb.ir.verifier import types_of, verify
from tilefuse_nb.passes.rewriter import Failure, stem_of
from tilefuse_nb.passes.tiling import is_tileable
from tilefuse_nb.passes.tiling.tiling import check_mapping
from tilefuse_nb.script.handles import describe_entry
from tilefuse_nb.script.interpreter import Interpreter, Line, Payloads, transform
from tilefuse_nb.script.picks import mark_for, pick_of, stem_of_op

_INTERFACES: dict[str, Callable[[Op], bool]] = {
    "LinalgOp": lambda op: isinstance(op, LinalgOp),
    "TilingInterface": is_tileable,
    "LoopLikeInterface": lambda op: isinstance(op, LoopLike),
}


def _result_names(op: Op) -> set[str]:
    return {f"%{name}" for result in op.results for name in (result.name, result.name.partition("#")[0])}


def _iterators_as_words(value: Any) -> Any:
    is_list = isinstance(value, tuple) and all(str(item).startswith("#linalg.iterator_type") for item in value)
    return tuple(item.inner for item in value) if is_list else value


def _filters(match: ops.MatchOp) -> list[Callable[[Op], bool]]:
    filters = list[Callable[[Op], bool]]()
    if (value := match.value) is not None:  # the first, if it is there
        filters.append(lambda op: "%" + value.removeprefix("%") in _result_names(op))
    if match.ops is not None:
        filters.append(lambda op: any(answers_to(op, name) for name in match.op_names))
    if match.interface is not None:
        if str(match.interface) not in _INTERFACES:
            raise Error(f"`{match.interface}` is not an interface", hint=f"They are {', '.join(_INTERFACES)}.")
        filters.append(_INTERFACES[str(match.interface)])
    if wanted := {name: _iterators_as_words(given) for name, given in match.op_attrs.items()}:
        filters.append(lambda op: all(name in op.attributes and op.attributes[name] == wanted[name] for name in wanted))
    if match.filter_result_type is not None:
        filters.append(lambda op: types_of(op.results) == [match.filter_result_type])
    if types := match.filter_operand_types:
        filters.append(lambda op: types_of(op.operands) == list(types * len(op.operands) if len(types) == 1 else types))
    return filters


@transform(ops.MatchOp)
def match(op: ops.MatchOp, line: Line) -> Payloads:
    """Finds the ops within one op, inner ones first. Where it finds none, it warns.

    `match value` is ours alone: it picks an op by the name of its result. Where no op has that name, it finds the tiles
    of the op that had it.

        %matmuls = match ops{["linalg.matmul"]} in %root
        %marked = match attributes {mine} in %root
        %all = match interface{LinalgOp} in %root
        %relu = match value "%22" in %root
    """
    filters, candidates = _filters(op), list(line.one(op.target).walk_inside_out())
    found = [each for each in candidates if all(accepts(each) for accepts in filters)]
    if not found and op.value is not None:
        stems = [stem_of(op.value.removeprefix("%") + suffix) for suffix in ("", "#0")]
        tiles = (each for each in candidates if stem_of_op(each) in stems)
        found = [each for each in tiles if all(accepts(each) for accepts in filters[1:])]
    _record_for_export(op, line.interpreter, found, candidates)
    if not found:
        if op.value is not None:
            hint = did_you_mean(op.value, (name for each in candidates for name in _result_names(each)))
        else:
            hint = " ".join(did_you_mean(name, {each.title for each in candidates}) for name in op.op_names)
        present = sorted({each.title for each in candidates if is_tileable(each) or isinstance(each, LoopLike)})
        hint = hint.strip() or f"The program has: {', '.join(present) or 'no linalg ops'}."
        line.note("warning", "this matches nothing, so the steps that use the handle will do nothing", hint)
    return [found]


def _record_for_export(match: ops.MatchOp, interpreter: Interpreter, found: list[Op], candidates: list[Op]) -> None:
    """MLIR can match neither by a result's name, nor just the part of an op that an old name meant."""
    names, picks = match.op_names, interpreter.picks
    successors = set(map(successor_of, names))
    means_part = any(op.name in successors and not any(answers_to(op, name) for name in names) for op in candidates)
    if means_part or match.value is not None:
        mark = mark_for(match, found, candidates, interpreter.marks)
        pick = mark or pick_of(found, candidates)
        if picks.setdefault(match, pick) != pick:
            picks[match] = None
        if means_part and not picks[match]:
            interpreter.beyond_mlir[match] = "MLIR 22 has no name for just the ops that this matches"


@transform(ops.SplitHandleOp)
def split_handle(op: ops.SplitHandleOp, line: Line) -> Payloads:
    """Gives each op of a handle a handle of its own. With `overflow_result`, one result takes the rest.

    %first, %second = split_handle %matmuls
    """
    payload, parts, overflow = line.read(op.target), len(op.results), op.overflow_result
    may_be_short = not op.fail_on_payload_too_small or (not payload and op.pass_through_empty_handle)
    if (len(payload) > parts and overflow not in range(parts)) or (len(payload) < parts and not may_be_short):
        held, entries = ", ".join(map(str, payload[:8])), "entry" if len(payload) == 1 else "entries"
        raise Failure(f"{op.target} holds {len(payload)} {entries}, not {parts}", hint=held and f"It holds {held}.")
    return [payload[n : n + 1] + (payload[parts:] if n == overflow else []) for n in range(parts)]


@transform(ops.MergeHandlesOp)
def merge_handles(op: ops.MergeHandlesOp, line: Line) -> Payloads:
    """Joins handles end to end. `deduplicate` keeps the first of each op.

    %both = merge_handles deduplicate %fill, %matmul
    """
    merged = line.read(*op.targets)
    if op.deduplicate:
        merged = list({item if isinstance(item, Op | Value) else spell(item): item for item in merged}.values())
    return [merged]


@transform(ops.ReplicateOp)
def replicate(op: ops.ReplicateOp, line: Line) -> Payloads:
    """Repeats handles once for each op of another, so that a step has one size for each of its targets.

    %sizes = replicate num(%matmuls) %size
    """
    times, payloads = len(line.read(op.pattern)), [line.read(handle) for handle in op.targets]
    if times * max(map(len, payloads), default=0) > limits.HANDLE_ENTRIES:
        raise Error(f"the result would hold more than the limit of {limits.HANDLE_ENTRIES:,} entries")
    return [payload * times for payload in payloads]


@transform(ops.CastHandleOp)
def cast(op: ops.CastHandleOp, line: Line) -> Payloads:
    """Gives a handle another type, and fails if its ops do not fit that.

    %loop = transform.cast %any : !transform.any_op to !transform.op<"scf.for">
    """
    return [line.ops(op.target)]


@transform(ops.SelectByNameOp)
def select(op: ops.SelectByNameOp, line: Line) -> Payloads:
    """Keeps the ops of one name.

    %fills = select "linalg.fill" in %all
    """
    return [[target for target in line.ops(op.target) if answers_to(target, op.op_name)]]


@transform(ops.GetParentOp)
def get_parent_op(op: ops.GetParentOp, line: Line) -> Payloads:
    """Finds the op around each op. It takes `op_name`, `nth_parent`, `isolated_from_above` and `deduplicate`.

    %loop = get_parent_op %tile {op_name = "scf.for"}
    """
    parents, name, nth = [], successor_of(op.op_name), op.nth_parent
    for target in line.ops(op.target):
        around = [outer for outer in target.ancestors() if name in ("", outer.name)]
        around = [outer for outer in around if outer.is_isolated or not op.isolated_from_above]
        if not 0 < nth <= len(around):
            if op.allow_empty_results:
                return [[]]
            found = count(len(around), f"{name} op" if name else "op")
            hint = f"It is inside: {', '.join(outer.name for outer in target.ancestors()) or 'nothing'}."
            raise Failure(f"{target} is inside {found}, so has no parent number {nth}", hint=hint)
        parents.append(around[nth - 1])
    return [list(dict.fromkeys(parents)) if op.deduplicate else parents]


def positions_among(op: ops.PickingOp, target: Op, total: int, noun: str) -> list[int]:
    """Those that the step picks, each counted from 0."""
    for position in op.positions:
        if not -total <= position < total:
            raise Failure(f"{target} has {count(total, noun)}, so none has the number {position}")
    listed = [position % total for position in op.positions]
    is_inverted = isinstance(op, ops.GetValueOp) and op.is_inverted
    return [position for position in range(total) if position not in listed] if is_inverted else listed


def _picked(op: ops.PickingOp, line: Line, noun: Literal["operand", "result"]) -> list[Value]:
    picked: list[Value] = []
    for target in line.ops(op.target):
        values = target.results if noun == "result" else target.operands
        picked += (values[position] for position in positions_among(op, target, len(values), noun))
    return picked


def _defining_ops(values: list[Any]) -> list[Op]:
    for value in values:
        if not isinstance(value, Value) or not value.op:
            raise Failure(
                f"{value} is not the result of an op", hint="Arguments of functions and loops have no producer."
            )
    return [value.op for value in values]


@transform(ops.GetProducerOfOperandOp)
def get_producer_of_operand(op: ops.GetProducerOfOperandOp, line: Line) -> Payloads:
    """Finds the op that makes an operand.

    %fill = get_producer_of_operand %matmul[2]
    """
    return [_defining_ops(_picked(op, line, "operand"))]


@transform(ops.GetConsumersOfResultOp)
def get_consumers_of_result(op: ops.GetConsumersOfResultOp, line: Line) -> Payloads:
    """Finds the ops that use a result.

    %relu = get_consumers_of_result %matmul[0]
    """
    if line.ops(op.target):
        line.one(op.target)
    return [[user for value in _picked(op, line, "result") for user in reversed(value.users)]]


@transform(ops.GetOperandOp, ops.GetResultOp)
def get_value(op: ops.GetValueOp, line: Line) -> Payloads:
    """Makes a handle to operands or results, by their numbers, or `[all]`, or `[except(0)]`.

    %accumulator = get_operand %matmul[2]
    """
    if isinstance(op, ops.GetResultOp):
        return [_picked(op, line, "result")]
    line.interpreter.readers.update(dict.fromkeys(op.results, line.ops(op.target)))
    return [_picked(op, line, "operand")]


@transform(ops.GetDefiningOp)
def get_defining_op(op: ops.GetDefiningOp, line: Line) -> Payloads:
    """Finds the op that makes each value of a handle.

    %fill = get_defining_op %accumulator
    """
    return [_defining_ops(line.read(op.target))]


@transform(ops.ParamConstantOp)
def constant(op: ops.ParamConstantOp, line: Line) -> Payloads:
    """Makes a parameter, which can stand for a size.

    %size = param.constant 8 : i64
    """
    return [[op.value]]


@transform(ops.NumAssociationsOp)
def num_associations(op: ops.NumAssociationsOp, line: Line) -> Payloads:
    """Counts a handle's entries.

    %how_many = num_associations %matmuls
    """
    return [[len(line.read(op.target))]]


@transform(ops.AnnotateOp)
def annotate(op: ops.AnnotateOp, line: Line) -> Payloads:
    """Puts an attribute on ops, to match them by later. As in MLIR, it can also give a `forall` its `mapping`.

    annotate %tile "inner"
    """
    targets, values = line.ops(op.target), (op.parameter and line.read(op.parameter)) or [UNIT]
    if len(values) not in (1, len(targets)) or any(isinstance(value, Op | Value) for value in values):
        raise Failure("the attribute needs one parameter, or one for each op")
    for target, value in zip(targets, values * len(targets)):
        if isinstance(target, ForallOp) and op.key == "mapping" and isinstance(value, tuple):
            check_mapping(value, len(target.induction_variables))
        elif op.key in target.format.whole.shows or op.key in target.attribute_kinds:
            raise Error(f"`{op.key}` is part of what {target} means", hint="Choose another name.")
        target.attributes[op.key] = value
    return []


@transform(ops.PrintOp)
def print_ops(op: ops.PrintOp, line: Line) -> Payloads:
    """Shows ops, or the whole program, as they are at this point.

    print %loop {name = "after tiling"}
    """
    targets = line.ops(op.target) if op.target else [line.interpreter.handles.root]
    line.note("remark", f"{op.heading}\n" + "".join(print_op(target, abbreviate=True) for target in targets).rstrip())
    return []


@transform(ops.EmitRemarkAtOp, ops.EmitParamAsRemarkOp)
def emit_remark(op: ops.RemarkOp, line: Line) -> Payloads:
    """Shows a message with what a handle holds.

    debug.emit_remark_at %tile, "tiled"
    debug.emit_param_as_remark %size, "size"
    """
    held = map(describe_entry, line.read(op.operands[0]))
    line.note("remark", ": ".join(filter(None, [str(op.message), ", ".join(held)])))
    return []


@transform(ops.VerifyOp)
def verify_ops(op: ops.VerifyOp, line: Line) -> Payloads:
    """Runs the verifier on ops.

    verify %root
    """
    for target in line.ops(op.target):
        verify(target)
    return []
