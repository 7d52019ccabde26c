"""Steps that run other steps."""

from __future__ import annotations

from typing import Any

from tilefuse_nb import limits
from tilefuse_nb.errors import Error, count, did_you_mean
from tilefuse_nb.ir.attributes import Symbol
from tilefuse_nb.ir.dialects.transform.control_ops import (
    AlternativesOp,
    ForeachOp,
    IncludeOp,
    NamedSequenceOp,
    ScopeOp,
    SequenceOp,
)
from tilefuse_nb.passes.rewriter import Failure
from tilefuse_nb.script.interpreter import Line, Payloads, transform


def _arguments(op: ScopeOp, line: Line) -> Payloads:
    return [line.read(handle) for handle in op.targets] or [[line.interpreter.handles.root]]


def sequence_named(line: Line, symbol: object, arguments: int) -> NamedSequenceOp:
    sequences, name = line.interpreter.sequences, symbol.name if isinstance(symbol, Symbol) else str(symbol)
    callee = sequences.get(name)
    if not callee or not callee.regions:
        raise Error(f"the sequence @{name} is not defined", hint=did_you_mean(name, sequences))
    if len(callee.body.arguments) != arguments:
        raise Error(f"@{name} takes {count(len(callee.body.arguments), 'handle')}, not {arguments}")
    return callee


def call(line: Line, callee: NamedSequenceOp, arguments: Payloads, suppress: bool = False) -> Payloads:
    calls, name = line.interpreter.calls, callee.sym_name
    if name in calls:
        raise Error(f"@{name} includes itself", hint="A sequence cannot be recursive. Use `foreach` to repeat steps.")
    if len(calls) >= limits.CALL_DEPTH:
        raise Error(f"sequences include one another deeper than the limit of {limits.CALL_DEPTH}")
    calls.append(name)
    try:
        return line.interpreter.run_block(callee.body, arguments, suppress)
    finally:
        calls.pop()


@transform(SequenceOp)
def sequence(op: SequenceOp, line: Line) -> Payloads:
    """Runs steps in order. With `failures(suppress)`, one that does not apply is skipped; a refusal never is.

    sequence %root failures(suppress) {
    ^bb0(%program):
      %loops = match ops{["scf.for"]} in %program
      peel %loops
    }
    """
    return line.interpreter.run_block(op.body, _arguments(op, line), op.suppresses)


@transform(IncludeOp)
def include(op: IncludeOp, line: Line) -> Payloads:
    """Calls a `named_sequence`.

    named_sequence @tile(%op: !transform.any_op {transform.consumed}) -> !transform.any_op {
      %tile, %loop = tile_using_for %op tile_sizes [8]
      yield %tile
    }
    %small = include @tile failures(propagate) (%matmul)
    """
    handles, callee = line.interpreter.handles, sequence_named(line, op.callee, len(op.arguments))
    declared = zip(op.arguments, callee.arg_attrs or ())
    consumed = {handle: handles.holders(handle) for handle, use in declared if "transform.consumed" in use}
    results = call(line, callee, [line.read(handle) for handle in op.arguments], op.suppresses)
    for handle, holders in consumed.items():
        handles.consume(handle, holders, op, results)
    return results


@transform(ForeachOp)
def foreach(op: ForeachOp, line: Line) -> Payloads:
    """Runs its body once for each entry of its handles, and joins what that yields.

    foreach %matmuls {
    ^bb0(%one):
      tile_using_for %one tile_sizes [8]
    }
    """
    payloads = _arguments(op, line)
    if len({len(payload) for payload in payloads}) > 1 and not op.with_zip_shortest:
        lengths = " and ".join(str(len(payload)) for payload in payloads)
        raise Failure(f"the handles hold {lengths} entries", hint="Make them equal, or add `with_zip_shortest`.")
    results: list[list[Any]] = [[] for _ in op.body.yielded]
    for items in zip(*payloads):
        for result, yielded in zip(results, line.interpreter.run_block(op.body, [[item] for item in items])):
            result += yielded
    return results


@transform(AlternativesOp)
def alternatives(op: AlternativesOp, line: Line) -> Payloads:
    """Tries each region on a copy of a function, and keeps the first whose steps all apply.

    alternatives %function {
    ^bb0(%copy):
      %loop = match ops{["scf.for"]} in %copy
      peel %loop
    }, {
    ^bb0(%copy):
      %loop = match ops{["scf.for"]} in %copy
      unroll %loop {factor = 2}
    }
    """
    interpreter, scopes = line.interpreter, line.ops(*op.targets)
    if not op.targets or any(not scope.is_isolated or not scope.parent for scope in scopes):
        raise Error(
            "alternatives needs a handle to functions", hint='Get one with `match ops{["func.func"]} in %root`.'
        )
    reasons = []
    for region in op.regions:
        copies = [scope.block.insert(scope.clone({}), scope) for scope in scopes]
        try:
            results = interpreter.run_block(region, [copies])
        except Failure as failure:
            reasons.append(f"line {failure.line}: {failure.message}")
            for copy in copies:
                copy.erase()
        else:
            handle = op.targets[0]
            interpreter.handles.consume(handle, interpreter.handles.holders(handle), op, results)
            for scope in scopes:
                scope.erase()
            return results
    raise Failure("none of the alternatives applies", hint="\n".join(reasons))
