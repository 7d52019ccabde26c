"""Matchers, which fail unless an op is as they say, and the steps that try them on every op."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any

from tilefuse_nb.errors import Error, count
from tilefuse_nb.ir.attributes import Number
from tilefuse_nb.ir.dialects.transform import ANY_VALUE, TransformOp
from tilefuse_nb.ir.dialects.transform import match_ops as ops
from tilefuse_nb.ir.dialects.transform.control_ops import NamedSequenceOp
from tilefuse_nb.ir.interfaces import Sizes
from tilefuse_nb.ir.nodes import Op, Value
from tilefuse_nb.ir.structured import LinalgOp
from tilefuse_nb.ir.text.reader import UNTYPED
from tilefuse_nb.ir.text.spellings import answers_to
from tilefuse_nb.ir.types import INDEX
from tilefuse_nb.passes import classification
from tilefuse_nb.passes.rewriter import Failure
from tilefuse_nb.script.control_steps import call, sequence_named
from tilefuse_nb.script.handle_steps import positions_among
from tilefuse_nb.script.handles import Handle, describe_entry
from tilefuse_nb.script.interpreter import Line, Payloads, is_parameter, transform

_DYNAMIC = -(2**63)  # what MLIR gives for a `?`


def _matcher_named(line: Line, symbol: object, arguments: int) -> NamedSequenceOp:
    matcher = sequence_named(line, symbol, arguments)
    for step in matcher.find(TransformOp):
        if step.consumed:
            message = f"a matcher only looks at ops, but `{step.short_name()}` changes them"
            raise Error(message, step.location, "Yield the op, and change it in the action.")
    return matcher


def _try(line: Line, matcher: NamedSequenceOp, arguments: Payloads) -> Payloads | None:
    """What the matcher yields, or None if it fails."""
    with line.interpreter.handles.looking():
        try:
            return call(line, matcher, arguments)
        except Failure:
            return None


def _gather(results: Sequence[list[Any]], yielded: Payloads, sequence: Op, may_be_many: bool) -> None:
    for result, payload in zip(results, yielded):
        if len(payload) != 1 and not may_be_many:
            hint = "Each must hold one, unless foreach_match has `flatten_results`."
            raise Error(f"{sequence} yields a handle with {len(payload)} entries", hint=hint)
        result += payload


@transform(ops.CollectMatchingOp)
def collect_matching(op: ops.CollectMatchingOp, line: Line) -> Payloads:
    """Tries a matcher on every op within its target, and joins what it yields where it does not fail.

    named_sequence @is_matmul(%op) {
      match.operation_name %op ["linalg.matmul"]
      yield %op
    }
    %matmuls = collect_matching @is_matmul in %root
    """
    matcher = _matcher_named(line, op.matcher, 1)
    results: list[list[Any]] = [[] for _ in matcher.body.yielded]
    for candidate in [each for scope in line.ops(op.target) for each in scope.walk_inside_out()]:
        _gather(results, _try(line, matcher, [[candidate]]) or [], matcher, may_be_many=False)
    return results


@transform(ops.ForeachMatchOp)
def foreach_match(op: ops.ForeachMatchOp, line: Line) -> Payloads:
    """For each op within its target, runs the action of the first matcher that does not fail, on what that yields.

    Returns the target, then what the actions yield. With `restrict_root` the target itself is tried too.

        foreach_match in %root @is_matmul -> @tile, @is_fill -> @generalize
    """
    scopes, forwarded = line.ops(op.target), [line.read(handle) for handle in op.forwarded]
    matchers = [_matcher_named(line, symbol, 1 + len(forwarded)) for symbol in op.matchers]
    actions = [sequence_named(line, symbol, len(each.body.yielded)) for each, symbol in zip(matchers, op.actions)]
    if len(counts := {len(action.body.yielded) for action in actions}) > 1:
        raise Error("the actions must yield equally many handles, since those are joined")
    results: list[list[Any]] = [[] for _ in range(max(counts, default=0))]
    failures = []  # as in MLIR, one does not stop the walk
    for candidate in [each for scope in scopes for each in scope.walk_inside_out()]:
        if line.interpreter.handles.is_in_program(candidate) and (op.restrict_root or candidate not in scopes):
            for matcher, action in zip(matchers, actions):
                if (found := _try(line, matcher, [[candidate], *forwarded])) is not None:
                    try:
                        _gather(results, call(line, action, found), action, op.flatten_results)
                    except Failure as failure:
                        failures.append(failure)
                    break
    if failures:
        raise failures[0]
    return [scopes, *results]


@transform(ops.MatchNameOp)
def operation_name(op: ops.MatchNameOp, line: Line) -> Payloads:
    """Fails unless the op has one of these names.

    match.operation_name %op ["linalg.matmul", "linalg.batch_matmul"]
    """
    target = line.one(op.target)
    if not any(answers_to(target, str(name)) for name in op.op_names):
        raise Failure(f"{target} is not a {' or a '.join(map(str, op.op_names))}")
    return []


@transform(ops.MatchEmptyOp)
def operation_empty(op: ops.MatchEmptyOp, line: Line) -> Payloads:
    """Fails unless the handle is empty.

    match.operation_empty %users
    """
    if line.ops(op.target):
        raise Failure(f"{op.target} is not empty: it holds {line.one(op.target)}")
    return []


def _integers(line: Line, handle: Value) -> list[int]:
    numbers = [item.value if isinstance(item, Number) else item for item in line.read(handle)]
    if not all(isinstance(number, int) for number in numbers):
        raise Error(f"{handle} must hold integers", hint="`param.constant` and `num_associations` make such handles.")
    return list(map(int, numbers))


@transform(ops.CompareParamsOp)
def compare(op: ops.CompareParamsOp, line: Line) -> Payloads:
    """Fails unless two lists of integers compare so, one by one: `eq`, `ne`, `lt`, `le`, `gt` or `ge`.

    match.param.cmpi eq %rank, %three
    """
    given, wanted = _integers(line, op.target), _integers(line, op.reference)
    if len(given) != len(wanted) or not all(map(getattr(operator, op.predicate), given, wanted)):
        raise Failure(f"`{op.predicate}` does not hold between {given} and {wanted}")
    return []


def _values(line: Line, handle: Value) -> list[Value]:
    if not all(isinstance(item, Value) for item in line.read(handle)):
        raise Error(f"{handle} must hold values", hint="`get_operand` and `get_result` make such handles.")
    return line.read(handle)


@transform(ops.GetTypeOp)
def get_type(op: ops.GetTypeOp, line: Line) -> Payloads:
    """Makes a parameter of each value's type, or with `elemental` of its element type.

    %type = get_type elemental %accumulator
    """
    return [[value.type.element if op.elemental else value.type for value in _values(line, op.target)]]


def _structured(op: ops.MatcherOp, line: Line) -> LinalgOp:
    target = line.one(op.target)
    if not isinstance(target, LinalgOp):
        raise Failure(f"{target} is not a structured op")
    return target


@transform(ops.MatchStructuredOp)
def structured(op: ops.MatchStructuredOp, line: Line) -> Payloads:
    """Fails unless the op is a linalg op with maps and a body, and every matcher in the region holds.

    With `failures(suppress)` it goes on instead, and the handles that it did not get to are empty.

        %rank = match.structured %op {
        ^bb0(%linalg):
          %loops = match.structured.rank %linalg
          match.structured.yield %loops
        }
    """
    unmade = set(op.body.yielded)
    try:
        line.interpreter.handles.bind(op.body.arguments[0], Handle([_structured(op, line)]))
        unmade = {handle for handle in unmade if handle.op and handle.block is op.body}
        for inner in op.body:
            line.interpreter.run_line(inner)
            unmade -= set(inner.results)
    except Failure:
        if not op.suppresses:
            raise
    return [[] if handle in unmade else line.read(handle) for handle in op.body.yielded]


@transform(ops.MatchBodyOp)
def body(op: ops.MatchBodyOp, line: Line) -> Payloads:
    """Fails unless the body is `elementwise`, a `passthrough`, a `contraction`, or reduces at `reduction_position`.

    match.structured.body %linalg {contraction = ["arith.mulf", "arith.addf"]}
    """
    target = _structured(op, line)
    structure = target.structure
    if op.contraction is not None:
        found = classification.contraction_in(structure) or ()
        holds, what = [each.name for each in found] == list(op.contraction), "that contraction"
    elif op.reduction_position is not None:
        holds, what = classification.has_one_combiner(structure, op.reduction_position), "a reduction by one op"
    elif op.passthrough:
        holds, what = structure.body.yielded == structure.body.arguments[: len(target.ins)], "a copy of its inputs"
    else:
        holds, what = classification.is_elementwise(structure), "elementwise"
    if not holds:
        raise Failure(f"the body of {target} is not {what}")
    return []


@transform(ops.MatchDimOp)
def dim(op: ops.MatchDimOp, line: Line) -> Payloads:
    """Fails unless these loops are `parallel`, or `reduction`. May return their sizes, which for a `?` are negative.

    %sizes = match.structured.dim %linalg[except(-1)] {parallel}
    """
    target = _structured(op, line)
    iterators, sizes = target.structure.iterators, target.loop_sizes(Sizes.written())
    loops = positions_among(op, target, len(iterators), "loop")
    for wanted in ["parallel"] * op.parallel + ["reduction"] * op.reduction:
        if others := [loop for loop in loops if iterators[loop] != wanted]:
            raise Failure(f"loop {others[0]} of {target} is not a {wanted} loop")
    return [[size if isinstance(size := sizes[loop], int) else _DYNAMIC for loop in loops]] if op.results else []


@transform(ops.MatchInputOp, ops.MatchInitOp)
def operand(op: ops.MatchOperandOp, line: Line) -> Payloads:
    """Fails unless these operands have a `permutation` or a `projected_permutation` for a map.

    May return them, or by the result's type their producers or their maps.

        match.structured.input %linalg[all] {projected_permutation}
        %accumulator = match.structured.init %linalg[0]
    """
    target = _structured(op, line)
    pairs, inputs = list(zip(target.ins + target.outs, target.structure.maps)), len(target.ins)
    pairs, noun = (pairs[:inputs], "input") if isinstance(op, ops.MatchInputOp) else (pairs[inputs:], "init")
    pairs = [pairs[position] for position in positions_among(op, target, len(pairs), noun)]
    for value, map in pairs:
        if (op.permutation and not map.is_permutation) or (
            op.projected_permutation and not map.is_projected_permutation
        ):
            raise Failure(f"{target} indexes {value} by {map}, which is no such permutation")
    if not op.results:
        return []
    if op.results[0].type in (UNTYPED, ANY_VALUE):
        return [[value for value, _ in pairs]]
    if is_parameter(op.results[0].type):
        return [[map for _, map in pairs]]
    if arguments := [value for value, _ in pairs if not value.op]:
        raise Failure(f"{arguments[0]} is not the result of an op")
    return [[value.op for value, _ in pairs]]


@transform(ops.MatchResultOp)
def result(op: ops.MatchResultOp, line: Line) -> Payloads:
    """Returns a result, or `any` op that uses it, or the `single` one.

    %user = match.structured.result %linalg[0] single
    """
    target, (position,) = _structured(op, line), op.position
    if not -len(target.results) <= position < len(target.results):
        raise Failure(f"{target} has {count(len(target.results), 'result')}, so none has the number {position}")
    value = target.results[position]
    if not op.any and not op.single:
        return [[value]]
    if not value.users or (op.single and sum(value.users.values()) > 1):
        raise Failure(f"{value} has {count(sum(value.users.values()), 'use')}")
    return [list(value.users)[-1:]]


@transform(ops.MatchRankOp, ops.MatchNumInputsOp, ops.MatchNumInitsOp)
def counts(op: ops.MeasuringOp, line: Line) -> Payloads:
    """Counts an op's loops, inputs or inits.

    %loops = match.structured.rank %linalg
    """
    target = _structured(op, line)
    if isinstance(op, ops.MatchRankOp):
        return [[len(target.structure.iterators)]]
    return [[len(target.ins if isinstance(op, ops.MatchNumInputsOp) else target.outs)]]


@transform(ops.MatchBitwidthOp)
def elemental_bitwidth(op: ops.MatchBitwidthOp, line: Line) -> Payloads:
    """Returns the bits in an element of one value.

    %bits = match.structured.elemental_bitwidth %accumulator
    """
    values = _values(line, op.target)
    if len(values) != 1:
        raise Error(f"{op.target} must hold one value, but holds {len(values)}")
    element = values[0].type.element
    if element == INDEX or not (element.is_float or element.is_integer):
        raise Failure(f"the elements of {describe_entry(values[0])} are of {element}, which has no fixed width")
    return [[element.bits]]


@transform(ops.ClassifyContractionOp, ops.ClassifyConvolutionOp)
def classify(op: ops.MeasuringOp, line: Line) -> Payloads:
    """Sorts an op's loops by their roles, from its maps alone.

    A convolution's are batch, image, output channel, window, input channel and depth; its strides and dilations follow.

        %batch, %m, %n, %k = match.structured.classify_contraction_dims %linalg
    """
    target = _structured(op, line)
    if (len(target.ins), len(target.outs)) != (2, 1):
        raise Failure(f"{target} does not have two inputs and one init")
    if isinstance(op, ops.ClassifyContractionOp):
        return classification.contraction_loops(target.structure)
    loops = classification.convolution_loops(target.structure)
    if not loops.image:
        raise Failure(f"no window slides over the first input of {target}")
    return loops
