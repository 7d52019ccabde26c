"""Steps on loops and on whole functions."""

from __future__ import annotations

from tilefuse_nb.ir.dialects.scf import ForallOp
from tilefuse_nb.ir.dialects.transform import loop_ops as ops
from tilefuse_nb.passes import cleanup, loop_transforms
from tilefuse_nb.passes.gpu.fuse_and_hoist import fuse_and_hoist
from tilefuse_nb.script.interpreter import Line, Payloads, by_result, transform
from tilefuse_nb.script.pattern_sets import patterns_of


@transform(ops.PeelOp)
def peel(op: ops.PeelOp, line: Line) -> Payloads:
    """Splits off a loop's short last iteration, or with `peel_front` its first. Returns the main loop, then that one.

    %main, %rest = peel %loop

    for 0 to 10 step 4      ->      for 0 to 8 step 4; for 8 to 10 step 4
    """
    return by_result((loop_transforms.peel(line.rewriter, loop, op.peel_front) for loop in line.ops(op.target)), 2)


@transform(ops.UnrollOp)
def unroll(op: ops.UnrollOp, line: Line) -> Payloads:
    """Repeats a loop's body. Iterations that are left over get a loop of their own.

    unroll %loop {factor = 2}

    for 0 to 8 { a }      ->      for 0 to 8 step 2 { a; a }
    """
    for loop in line.ops(op.target):
        loop_transforms.unroll(line.rewriter, loop, op.factor)
    return []


@transform(ops.FuseSiblingOp)
def fuse_sibling(op: ops.FuseSiblingOp, line: Line) -> Payloads:
    """Joins two independent loops with the same bounds.

    %both = fuse_sibling %first into %second

    forall { a }; forall { b }      ->      forall { a; b }
    """
    return [[loop_transforms.fuse_siblings(line.rewriter, line.one(op.target), line.one(op.source))]]


@transform(ops.HoistLoopInvariantSubsetsOp)
def hoist_subsets(op: ops.HoistLoopInvariantSubsetsOp, line: Line) -> Payloads:
    """Where every iteration of a `for` updates the same tile, lets the loop carry just that tile.

    As in MLIR it stops at a `forall`. To keep each thread's tile across the loop, use `fuse_and_hoist`.

        hoist_loop_invariant_subsets %k

        for k { slice; matmul; insert }      ->      slice; for k { matmul }; insert
    """
    for loop in line.ops(op.target):
        if not loop_transforms.hoist_subsets(line.rewriter, loop):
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
