"""Steps on loops and on whole functions."""

from __future__ import annotations

from tilefuse_nb.errors import Error
from tilefuse_nb.passes import cleanup, loop_transforms
from tilefuse_nb.passes.gpu.fuse_and_hoist import fuse_and_hoist
from tilefuse_nb.script.interpreter import Line, Payloads, transform
from tilefuse_nb.script.tiling_steps import by_result


@transform("loop.peel", consumes=["target"])
def peel(line: Line) -> Payloads:
    """Splits off a loop's short last iteration, or with `peel_front` its first. Returns the main loop, then that one.

    %main, %rest = peel %loop

    for 0 to 10 step 4      ->      for 0 to 8 step 4; for 8 to 10 step 4
    """
    return by_result((loop_transforms.peel(line.rewriter, loop, line.flag("peel_front")) for loop in line.ops()), 2)


@transform("loop.unroll", consumes=["target"])
def unroll(line: Line) -> Payloads:
    """Repeats a loop's body. Iterations that are left over get a loop of their own.

    unroll %loop {factor = 2}

    for 0 to 8 { a }      ->      for 0 to 8 step 2 { a; a }
    """
    for loop in line.ops():
        loop_transforms.unroll(line.rewriter, loop, line.attributes["factor"])
    return []


@transform("loop.fuse_sibling", consumes=["target", "source"])
def fuse_sibling(line: Line) -> Payloads:
    """Joins two independent loops with the same bounds.

    %both = fuse_sibling %first into %second

    forall { a }; forall { b }      ->      forall { a; b }
    """
    return [[loop_transforms.fuse_siblings(line.rewriter, line.one(), line.one("source"))]]


@transform("loop.hoist_loop_invariant_subsets")
def hoist_subsets(line: Line) -> Payloads:
    """Where every iteration of a `for` updates the same tile, lets the loop carry just that tile.

    As in MLIR it stops at a `forall`. To keep each thread's tile across the loop, use `fuse_and_hoist`.

        hoist_loop_invariant_subsets %k

        for k { slice; matmul; insert }      ->      slice; for k { matmul }; insert
    """
    for loop in line.ops():
        if not loop_transforms.hoist_subsets(line.rewriter, loop):
            has_threads = any(op.name == "scf.forall" for op in loop.walk())
            hint = "`fuse_and_hoist` moves a forall out of a for." if has_threads else ""
            line.note("note", f"{loop} has no tile that is the same in every iteration, so nothing moved", hint)
    return []


@transform("fuse_and_hoist")
def fuse_and_hoist_step(line: Line) -> Payloads:
    """IREE's pass: fuses producers and consumers into every `forall`, and hoists it out of `for`.

    It also merges warps with their lanes. A loop over threads goes into the one that reads it, as an
    `iree_gpu.barrier_region`, if that one has `workgroup_size` threads: the option, or else the function's
    `translation_info`. It skips any rewrite that would change the values. mlir-opt lacks this step.

        fuse_and_hoist %root {workgroup_size = 64}

        fill; for k { forall { matmul } }; relu      ->      forall { fill; for k { matmul }; relu }
    """
    for op in line.ops():
        fuse_and_hoist(line.rewriter, op, line.attributes.get("workgroup_size"))
    return []


@transform("apply_patterns")
def apply_patterns(line: Line) -> Payloads:
    """Simplifies what is inside an op. `canonicalization` folds indices, casts, whole slices and one-trip loops.

    apply_patterns to %root { transform.apply_patterns.canonicalization }

    for 0 to 4 step 4 { a }      ->      a
    """
    patterns = []
    for op in line.op.body:
        name = op.name.removeprefix("transform.apply_patterns.")
        if name not in cleanup.PATTERNS:
            raise Error(
                f"`{op.name}` is not a set of patterns", op.location, f"They are: {', '.join(cleanup.PATTERNS)}."
            )
        patterns += cleanup.PATTERNS[name]
    for op in line.ops():
        cleanup.apply_patterns(line.rewriter, op, patterns)
        if line.flag("apply_cse"):
            cleanup.eliminate_common_subexpressions(line.rewriter, op)
    return []


@transform("apply_cse")
def apply_cse(line: Line) -> Payloads:
    """Computes equal ops once.

    apply_cse to %root

    a = x + y; b = x + y      ->      a = x + y
    """
    for op in line.ops():
        cleanup.eliminate_common_subexpressions(line.rewriter, op)
        cleanup.remove_dead_code(line.rewriter, op)
    return []


@transform("apply_dce")
def apply_dce(line: Line) -> Payloads:
    """Removes ops whose results nothing uses.

    apply_dce to %root

    a = x + y; return x      ->      return x
    """
    for op in line.ops():
        cleanup.remove_dead_code(line.rewriter, op)
    return []


@transform("apply_licm")
def apply_licm(line: Line) -> Payloads:
    """Moves out of a loop what is the same in every iteration.

    apply_licm to %loop

    for i { a = x + y; use(a, i) }      ->      a = x + y; for i { use(a, i) }
    """
    for loop in line.ops():
        cleanup.move_loop_invariant_code(loop)
    return []
