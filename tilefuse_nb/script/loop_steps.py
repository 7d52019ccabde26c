"""Steps on loops and on whole functions."""

from __future__ import annotations

from tilefuse_nb.ir.dialects.affine_loops import AffineForOp
from tilefuse_nb.ir.dialects.scf import ForallOp
from tilefuse_nb.ir.dialects.transform import loop_ops as ops
from tilefuse_nb.passes import cleanup
from tilefuse_nb.passes.gpu.fuse_and_hoist import fuse_and_hoist
from tilefuse_nb.passes.loops import (
    branches,
    coalescing,
    functions,
    hoisting,
    jamming,
    serializing,
    siblings,
    unrolling,
)
from tilefuse_nb.passes.vectorization.hoisting import hoist_from_tensors
from tilefuse_nb.script.interpreter import Line, Payloads, by_result, transform
from tilefuse_nb.script.pattern_sets import patterns_of


@transform(ops.PeelOp)
def peel(op: ops.PeelOp, line: Line) -> Payloads:
    """Splits off a loop's short last iteration, or with `peel_front` its first. Returns the main loop, then that one.

    %main, %rest = peel %loop

    for 0 to 10 step 4      ->      for 0 to 8 step 4; for 8 to 10 step 4
    """
    if any(isinstance(loop, AffineForOp) for loop in line.ops(op.target)):
        line.interpreter.beyond_mlir[op] = "mlir-opt peels no affine.for"
    return by_result((unrolling.peel(line.rewriter, loop, op.peel_front) for loop in line.ops(op.target)), 2)


@transform(ops.UnrollOp)
def unroll(op: ops.UnrollOp, line: Line) -> Payloads:
    """Repeats a loop's body. Iterations that are left over get a loop of their own.

    unroll %loop {factor = 2}

    for 0 to 8 { a }      ->      for 0 to 8 step 2 { a; a }
    """
    for loop in line.ops(op.target):
        unrolling.unroll(line.rewriter, loop, op.factor)
    return []


@transform(ops.UnrollAndJamOp)
def unroll_and_jam(op: ops.UnrollAndJamOp, line: Line) -> Payloads:
    """Unrolls an outer loop, and lets the copies share their inner loops, so that they reuse what those load.

    unroll_and_jam %rows {factor = 2}

    for i { for j { a(i, j) } }      ->      for i step 2 { for j { a(i, j); a(i + 1, j) } }
    """
    for loop in line.ops(op.target):
        mlir_can = jamming.mlir_can_jam(loop, op.factor)
        jamming.unroll_and_jam(line.rewriter, loop, op.factor)
        if not mlir_can:
            line.interpreter.beyond_mlir[op] = "mlir-opt jams no scf.for with results or with iterations left over"
    return []


@transform(ops.CoalesceOp, ops.CoalesceNestedOp)
def coalesce(op: ops.CoalesceOp, line: Line) -> Payloads:
    """Makes one loop of a perfect nest. `coalesce_nested`, which MLIR 22 lacks, first sinks the ops between the loops.

    %both = coalesce %outer

    for i in 0..4 { for j in 0..8 { a(i, j) } }      ->      for n in 0..32 { a(n / 8, n % 8) }
    """
    for loop in line.ops(op.target):
        if isinstance(loop, AffineForOp) and loop.results:
            line.interpreter.beyond_mlir[op] = "mlir-opt coalesces no affine.for with results"
        coalescing.coalesce(line.rewriter, loop, sinks_any=isinstance(op, ops.CoalesceNestedOp))
    return [line.ops(op.target)]


@transform(ops.ForallToForOp)
def forall_to_for(op: ops.ForallToForOp, line: Line) -> Payloads:
    """Runs a `forall` in order. Returns a loop for each of its variables.

    %rows, %columns = forall_to_for %tiles

    forall (i, j) { a }      ->      for i { for j { a } }
    """
    loop = line.one(op.target)
    if isinstance(loop, ForallOp):
        line.expect_results(len(loop.upper), "a loop for each induction variable")
    nest = serializing.forall_to_for(line.rewriter, loop)
    if nest[0].results:
        line.interpreter.beyond_mlir[op] = "mlir-opt makes `for` loops only of a forall with no shared outputs"
    return [[each] for each in nest]


@transform(ops.ForallToParallelOp)
def forall_to_parallel(op: ops.ForallToParallelOp, line: Line) -> Payloads:
    """Makes an `scf.parallel` of a `forall` on memrefs.

    %parallel = forall_to_parallel %tiles

    forall (i, j) { a }      ->      parallel (i, j) { a }
    """
    return [[serializing.forall_to_parallel(line.rewriter, line.one(op.target))]]


@transform(ops.ParallelToForOp)
def parallel_to_for(op: ops.ParallelToForOp, line: Line) -> Payloads:
    """Runs an `scf.parallel` in order. Returns the outermost loop.

    %outer = parallel_for_to_nested_fors %parallel

    parallel (i, j) { a }      ->      for i { for j { a } }
    """
    return [serializing.parallel_to_for(line.rewriter, line.one(op.target))[:1]]


@transform(ops.PromoteIfOneIterationOp)
def promote_if_one_iteration(op: ops.PromoteIfOneIterationOp, line: Line) -> Payloads:
    """Leaves only the body of each loop that is known to run once.

    promote_if_one_iteration %loops

    forall (i) in (1) { a(i) }      ->      a(0)
    """
    for loop in line.ops(op.target):
        serializing.promote_if_one_iteration(line.rewriter, loop)
    return []


@transform(ops.TakeAssumedBranchOp)
def take_assumed_branch(op: ops.TakeAssumedBranchOp, line: Line) -> Payloads:
    """Leaves only the first branch of an `scf.if`, or its `else`. It is refused unless the other is shown never to run.

    transform.scf.take_assumed_branch %guard take_else_branch

    for i in 0..8 { if i >= 8 { a } else { b } }      ->      for i in 0..8 { b }
    """
    for branch in line.ops(op.target):
        branches.take_branch(line.rewriter, branch, op.take_else_branch)
    return []


@transform(ops.OutlineOp)
def outline(op: ops.OutlineOp, line: Line) -> Payloads:
    """Moves a loop into a function of its own. Returns the function, then the call.

    %function, %call = outline %loop {func_name = "kernel"}

    for i { a }      ->      call @kernel
    """
    return by_result((functions.outline(line.rewriter, loop, op.func_name) for loop in line.ops(op.target)), 2)


@transform(ops.FuseSiblingOp)
def fuse_sibling(op: ops.FuseSiblingOp, line: Line) -> Payloads:
    """Joins two loops with the same bounds, unless the second needs a result or a later iteration of the first.

    %both = fuse_sibling %first into %second

    forall { a }; forall { b }      ->      forall { a; b }
    """
    return [[siblings.fuse_siblings(line.rewriter, line.one(op.target), line.one(op.source))]]


@transform(ops.HoistLoopInvariantSubsetsOp)
def hoist_subsets(op: ops.HoistLoopInvariantSubsetsOp, line: Line) -> Payloads:
    """Where every iteration of a `for` updates the same tile or vector, lets the loop carry just that.

    As in MLIR it stops at a `forall`. To keep each thread's tile across the loop, use `fuse_and_hoist`.

        hoist_loop_invariant_subsets %k

        for k { slice; matmul; insert }      ->      slice; for k { matmul }; insert
    """
    for loop in line.ops(op.target):
        if not hoisting.hoist_subsets(line.rewriter, loop) | hoist_from_tensors(line.rewriter, loop):
            hint = "`fuse_and_hoist` moves a forall out of a for." if loop.find(ForallOp) else ""
            line.note("note", f"{loop} has no tile that is the same in every iteration, so nothing moved", hint)
    return []


@transform(ops.FuseAndHoistOp)
def fuse_and_hoist_step(op: ops.FuseAndHoistOp, line: Line) -> Payloads:
    """IREE's pass: fuses producers and consumers into every `forall`, and hoists it out of `for`.

    It also merges warps with their lanes. A loop over threads goes into the one that reads it, as an
    `iree_gpu.barrier_region`, if that one has `workgroup_size` threads: the option, or else the function's
    `translation_info`. It skips any rewrite that would change the values. mlir-opt lacks this step.

        fuse_and_hoist %root {workgroup_size = 64}

        fill; for k { forall { matmul } }; relu      ->      forall { fill; for k { matmul }; relu }
    """
    for scope in line.ops(op.target):
        fuse_and_hoist(line.rewriter, scope, op.workgroup_size)
    return []


@transform(ops.ApplyPatternsOp)
def apply_patterns(op: ops.ApplyPatternsOp, line: Line) -> Payloads:
    """Simplifies what is inside an op. `canonicalization` folds indices, casts, whole slices and one-trip loops.

    apply_patterns to %root { transform.apply_patterns.canonicalization }

    for 0 to 4 step 4 { a }      ->      a
    """
    patterns = [pattern for inner in op.body for pattern in patterns_of(inner, line)]
    for scope in line.ops(op.target):
        cleanup.apply_patterns(line.rewriter, scope, patterns)
        if op.apply_cse:
            cleanup.eliminate_common_subexpressions(line.rewriter, scope)
    return []


@transform(ops.ApplyCseOp)
def apply_cse(op: ops.ApplyCseOp, line: Line) -> Payloads:
    """Computes equal ops once.

    apply_cse to %root

    a = x + y; b = x + y      ->      a = x + y
    """
    for scope in line.ops(op.target):
        cleanup.eliminate_common_subexpressions(line.rewriter, scope)
        cleanup.remove_dead_code(line.rewriter, scope)
    return []


@transform(ops.ApplyDceOp)
def apply_dce(op: ops.ApplyDceOp, line: Line) -> Payloads:
    """Removes ops whose results nothing uses.

    apply_dce to %root

    a = x + y; return x      ->      return x
    """
    for scope in line.ops(op.target):
        cleanup.remove_dead_code(line.rewriter, scope)
    return []


@transform(ops.ApplyLicmOp)
def apply_licm(op: ops.ApplyLicmOp, line: Line) -> Payloads:
    """Moves out of a loop what is the same in every iteration.

    apply_licm to %loop

    for i { a = x + y; use(a, i) }      ->      a = x + y; for i { use(a, i) }
    """
    for loop in line.ops(op.target):
        cleanup.move_loop_invariant_code(loop)
    return []
