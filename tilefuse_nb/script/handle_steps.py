"""Steps that find ops and rearrange handles. None changes what the program computes."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from tilefuse_nb import limits
from tilefuse_nb.errors import Error, count, did_you_mean
from tilefuse_nb.ir.attributes import UNIT, spell
from tilefuse_nb.ir.dialects.transform import ANY_VALUE, PARAMETER
from tilefuse_nb.ir.interfaces import LoopLike
from tilefuse_nb.ir.legacy import KINDS
from tilefuse_nb.ir.nodes import Op, Value
from tilefuse_nb.ir.structured import LinalgOp
from tilefuse_nb.ir.text.printer import print_op
from tilefuse_nb.ir.text.spellings import answers_to, successor_of
from tilefuse_nb.ir.verifier import types_of, verify
from tilefuse_nb.passes.rewriter import Failure
from tilefuse_nb.passes.tiling import is_tileable
from tilefuse_nb.script.handles import describe_entry
from tilefuse_nb.script.interpreter import Line, Payloads, Pick, transform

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


def _filters(line: Line) -> list[Callable[[Op], bool]]:
    given, filters = line.attributes, list[Callable[[Op], bool]]()
    if "ops" in given:
        filters.append(lambda op: any(answers_to(op, str(name)) for name in given["ops"]))
    if "value" in given:
        filters.append(lambda op: "%" + given["value"].removeprefix("%") in _result_names(op))
    if "interface" in given:
        if given["interface"] not in _INTERFACES:
            raise Error(f"`{given['interface']}` is not an interface", hint=f"They are {', '.join(_INTERFACES)}.")
        filters.append(_INTERFACES[given["interface"]])
    if "op_attrs" in given:
        wanted = {name: _iterators_as_words(value) for name, value in given["op_attrs"].items()}
        filters.append(lambda op: all(name in op.attributes and op.attributes[name] == wanted[name] for name in wanted))
    if "filter_result_type" in given:
        filters.append(lambda op: types_of(op.results) == [given["filter_result_type"]])
    if types := given.get("filter_operand_types"):
        filters.append(lambda op: types_of(op.operands) == list(types * len(op.operands) if len(types) == 1 else types))
    return filters


@transform("structured.match")
def match(line: Line) -> Payloads:
    """Finds the ops within one op, inner ones first. Where it finds none, it warns.

    `match value` is ours alone: it picks an op by the name of its result.

        %matmuls = match ops{["linalg.matmul"]} in %root
        %marked = match attributes {mine} in %root
        %all = match interface{LinalgOp} in %root
        %relu = match value "%22" in %root
    """
    filters, scope = _filters(line), line.one()
    candidates = list(scope.walk_inside_out())
    found = [op for op in candidates if all(accepts(op) for accepts in filters)]
    _record_for_export(line, found, candidates)
    if not found:
        if "value" in line.attributes:
            hint = did_you_mean(line.attributes["value"], (name for op in candidates for name in _result_names(op)))
        else:
            hint = " ".join(
                did_you_mean(str(name), {op.title for op in candidates}) for name in line.attributes.get("ops", ())
            )
        present = sorted({op.title for op in candidates if is_tileable(op) or isinstance(op, LoopLike)})
        hint = hint.strip() or f"The program has: {', '.join(present) or 'no linalg ops'}."
        line.note("warning", "this matches nothing, so the steps that use the handle will do nothing", hint)
    return [found]


def _record_for_export(line: Line, found: list[Op], candidates: list[Op]) -> None:
    """MLIR can match neither by a result's name, nor just the part of an op that an old name meant."""
    names, picks = [str(name) for name in line.attributes.get("ops", ())], line.interpreter.picks
    successors = set(map(successor_of, names))
    means_part = any(op.name in successors and not any(answers_to(op, name) for name in names) for op in candidates)
    if means_part or "value" in line.attributes:
        alike = [op for op in candidates if found and op.name == found[0].name]
        pick = Pick(found[0].name, alike.index(found[0]), len(alike)) if len(found) == 1 else None
        if picks.setdefault(line.op, pick) != pick:
            picks[line.op] = None
        if means_part and not picks[line.op]:
            line.interpreter.beyond_mlir[line.op] = "MLIR 22 has no name for just the ops that this matches"


@transform("split_handle")
def split_handle(line: Line) -> Payloads:
    """Gives each op of a handle a handle of its own. With `overflow_result`, one result takes the rest.

    %first, %second = split_handle %matmuls
    """
    payload, parts = line.read(line.op.operand("target")), len(line.op.results)
    overflow = line.attributes.get("overflow_result")
    may_be_short = not line.flag("fail_on_payload_too_small", True) or (
        not payload and line.flag("pass_through_empty_handle", True)
    )
    if (len(payload) > parts and overflow not in range(parts)) or (len(payload) < parts and not may_be_short):
        held, entries = ", ".join(map(str, payload[:8])), "entry" if len(payload) == 1 else "entries"
        message = f"{line.op.operand('target')} holds {len(payload)} {entries}, not {parts}"
        raise Failure(message, hint=held and f"It holds {held}.")
    return [payload[n : n + 1] + (payload[parts:] if n == overflow else []) for n in range(parts)]


@transform("merge_handles")
def merge_handles(line: Line) -> Payloads:
    """Joins handles end to end. `deduplicate` keeps the first of each op.

    %both = merge_handles deduplicate %fill, %matmul
    """
    merged = [item for handle in line.op.operands for item in line.read(handle)]
    if line.flag("deduplicate"):
        merged = list({item if isinstance(item, Op | Value) else spell(item): item for item in merged}.values())
    return [merged]


@transform("replicate")
def replicate(line: Line) -> Payloads:
    """Repeats handles once for each op of another, so that a step has one size for each of its targets.

    %sizes = replicate num(%matmuls) %size
    """
    times, payloads = (
        len(line.read(line.op.operand("pattern"))),
        [line.read(handle) for handle in line.op.values("targets")],
    )
    if times * max(map(len, payloads), default=0) > limits.HANDLE_ENTRIES:
        raise Error(f"the result would hold more than the limit of {limits.HANDLE_ENTRIES:,} entries")
    return [payload * times for payload in payloads]


@transform("cast")
def cast(line: Line) -> Payloads:
    """Gives a handle another type, and fails if its ops do not fit that.

    %loop = transform.cast %any : !transform.any_op to !transform.op<"scf.for">
    """
    return [line.ops()]


@transform("select")
def select(line: Line) -> Payloads:
    """Keeps the ops of one name.

    %fills = select "linalg.fill" in %all
    """
    return [[op for op in line.ops() if answers_to(op, line.attributes["op_name"])]]


@transform("get_parent_op")
def get_parent_op(line: Line) -> Payloads:
    """Finds the op around each op. It takes `op_name`, `nth_parent`, `isolated_from_above` and `deduplicate`.

    %loop = get_parent_op %tile {op_name = "scf.for"}
    """
    parents, name, nth = [], successor_of(line.attributes.get("op_name", "")), line.attributes.get("nth_parent", 1)
    for op in line.ops():
        around = [outer for outer in op.ancestors() if name in ("", outer.name)]
        around = [outer for outer in around if KINDS[outer.name].is_isolated or not line.flag("isolated_from_above")]
        if not 0 < nth <= len(around):
            if line.flag("allow_empty_results"):
                return [[]]
            raise Failure(
                f"{op} is inside {count(len(around), f'{name} op' if name else 'op')}, so has no parent number {nth}",
                hint=f"It is inside: {', '.join(outer.name for outer in op.ancestors()) or 'nothing'}.",
            )
        parents.append(around[nth - 1])
    return [list(dict.fromkeys(parents)) if line.flag("deduplicate") else parents]


def _picked(line: Line, values_of: Callable[[Op], list[Value]], noun: str) -> list[Value]:
    picked: list[Value] = []
    for op in line.ops():
        values = values_of(op)
        positions = line.integers("positions")
        for position in positions:
            if not -len(values) <= position < len(values):
                raise Failure(f"{op} has {count(len(values), noun)}, so none has the number {position}")
        if line.flag("is_inverted"):
            positions = [n for n in range(len(values)) if n not in positions and n - len(values) not in positions]
        picked += (values[position] for position in positions)
    return picked


def _defining_ops(values: list[Any]) -> list[Op]:
    for value in values:
        if not isinstance(value, Value) or not value.op:
            raise Failure(
                f"{value} is not the result of an op", hint="Arguments of functions and loops have no producer."
            )
    return [value.op for value in values]


@transform("get_producer_of_operand")
def get_producer_of_operand(line: Line) -> Payloads:
    """Finds the op that makes an operand.

    %fill = get_producer_of_operand %matmul[2]
    """
    return [_defining_ops(_picked(line, lambda op: op.operands, "operand"))]


@transform("get_consumers_of_result")
def get_consumers_of_result(line: Line) -> Payloads:
    """Finds the ops that use a result.

    %relu = get_consumers_of_result %matmul[0]
    """
    if line.ops():
        line.one()
    return [[user for value in _picked(line, lambda op: op.results, "result") for user in reversed(value.users)]]


@transform("get_operand", "get_result", gives=ANY_VALUE)
def get_value(line: Line) -> Payloads:
    """Makes a handle to operands or results, by their numbers, or `[all]`, or `[except(0)]`.

    %accumulator = get_operand %matmul[2]
    """
    if line.op.name.endswith("result"):
        return [_picked(line, lambda op: op.results, "result")]
    line.interpreter.readers.update(dict.fromkeys(line.op.results, line.ops()))
    return [_picked(line, lambda op: op.operands, "operand")]


@transform("get_defining_op")
def get_defining_op(line: Line) -> Payloads:
    """Finds the op that makes each value of a handle.

    %fill = get_defining_op %accumulator
    """
    return [_defining_ops(line.read(line.op.operand("target")))]


@transform("param.constant", gives=PARAMETER)
def constant(line: Line) -> Payloads:
    """Makes a parameter, which can stand for a size.

    %size = param.constant 8 : i64
    """
    return [[line.attributes["value"]]]


@transform("num_associations", gives=PARAMETER)
def num_associations(line: Line) -> Payloads:
    """Counts a handle's entries.

    %how_many = num_associations %matmuls
    """
    return [[len(line.read(line.op.operand("target")))]]


@transform("annotate")
def annotate(line: Line) -> Payloads:
    """Puts an attribute on ops, to match them by later.

    annotate %tile "inner"
    """
    ops, name = line.ops(), line.attributes["name"]
    values = [item for handle in line.op.values("parameter") for item in line.read(handle)] or [UNIT]
    if len(values) not in (1, len(ops)) or any(isinstance(value, Op | Value) for value in values):
        raise Failure("the attribute needs one parameter, or one for each op")
    for op, value in zip(ops, values * len(ops)):
        kind = KINDS[op.name]
        if name in kind.format.whole.shows or name in kind.attribute_kinds:
            raise Error(f"`{name}` is part of what {op} means", hint="Choose another name.")
        op.attributes[name] = value
    return []


@transform("print")
def print_ops(line: Line) -> Payloads:
    """Shows ops, or the whole program, as they are at this point.

    print %loop {name = "after tiling"}
    """
    ops = line.ops() if line.op.operands else [line.interpreter.handles.root]
    line.note(
        "remark", f"{line.attributes.get('name', '')}\n" + "".join(print_op(op, abbreviate=True) for op in ops).rstrip()
    )
    return []


@transform("debug.emit_remark_at", "debug.emit_param_as_remark")
def emit_remark(line: Line) -> Payloads:
    """Shows a message with what a handle holds.

    debug.emit_remark_at %tile, "tiled"
    debug.emit_param_as_remark %size, "size"
    """
    held = map(describe_entry, line.read(line.op.operands[0]))
    line.note("remark", ": ".join(filter(None, [str(line.attributes.get("message", "")), ", ".join(held)])))
    return []


@transform("verify")
def verify_ops(line: Line) -> Payloads:
    """Runs the verifier on ops.

    verify %root
    """
    for op in line.ops():
        verify(op)
    return []
