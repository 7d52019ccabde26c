"""The step that runs a pass on whole functions, and the passes that it knows."""

from __future__ import annotations

from collections.abc import Callable

from tilefuse_nb.errors import Error, did_you_mean
from tilefuse_nb.ir.dialects.func import FuncOp, ModuleOp
from tilefuse_nb.ir.dialects.transform.loop_ops import ApplyRegisteredPassOp
from tilefuse_nb.ir.interfaces import LoopLike
from tilefuse_nb.ir.nodes import Op
from tilefuse_nb.ir.structured import LinalgOp
from tilefuse_nb.passes import cleanup
from tilefuse_nb.passes.bufferization import allocations, lifetimes, to_loops, views
from tilefuse_nb.passes.forms.specialization import specialize_all
from tilefuse_nb.passes.fusion.elementwise import fuse_elementwise
from tilefuse_nb.passes.generics import generalize
from tilefuse_nb.passes.gpu.fuse_and_hoist import fuse_and_hoist
from tilefuse_nb.passes.layout import sizes, unit_dims
from tilefuse_nb.passes.loops import functions
from tilefuse_nb.passes.rewriter import Failure, Pattern, Rewriter
from tilefuse_nb.script.buffer_steps import one_shot_pass
from tilefuse_nb.script.interpreter import Line, Payloads, transform

Pass = Callable[[Rewriter, Op], None]


def _with_patterns(patterns: list[Pattern]) -> Pass:
    return lambda rewriter, scope: cleanup.apply_patterns(rewriter, scope, patterns)


def _generalize_named_ops(rewriter: Rewriter, scope: Op) -> None:
    for op in scope.find(LinalgOp):
        generalize(op)


def _cse(rewriter: Rewriter, scope: Op) -> None:
    cleanup.eliminate_common_subexpressions(rewriter, scope)
    cleanup.remove_dead_code(rewriter, scope)


def _licm(rewriter: Rewriter, scope: Op) -> None:
    for op in list(scope.walk_inside_out())[:-1]:
        if isinstance(op, LoopLike):
            cleanup.move_loop_invariant_code(op)


def _inline(rewriter: Rewriter, module: Op) -> None:
    functions.inline_calls(rewriter, module)
    cleanup.apply_patterns(rewriter, module, cleanup.CANONICALIZATION)


def _deallocate(rewriter: Rewriter, scope: Op) -> None:
    cleanup.apply_patterns(rewriter, scope, cleanup.CANONICALIZATION)
    lifetimes.deallocate(rewriter, scope)


ONE_SHOT = "one-shot-bufferize"  # the one pass with options
_PASSES: dict[str, Pass] = {
    "linalg-fuse-elementwise-ops": fuse_elementwise,
    "linalg-fold-unit-extent-dims": _with_patterns(unit_dims.RULES),
    "linalg-generalize-named-ops": _generalize_named_ops,
    "linalg-specialize-generic-ops": specialize_all,
    "canonicalize": _with_patterns(cleanup.CANONICALIZATION),
    "resolve-shaped-type-result-dims": sizes.resolve_result_sizes,
    "resolve-ranked-shaped-type-result-dims": sizes.resolve_result_sizes,
    "cse": _cse,
    "loop-invariant-code-motion": _licm,
    "eliminate-empty-tensors": allocations.eliminate_empty_tensors,
    "buffer-loop-hoisting": lambda rewriter, scope: lifetimes.hoist_buffers(scope),
    "buffer-deallocation-pipeline": _deallocate,
    "convert-linalg-to-loops": to_loops.convert_all_to_loops,
    "fold-memref-alias-ops": _with_patterns([views.fold_view_of_view, views.fold_view_into_access]),
    "expand-strided-metadata": _with_patterns([views.expand_strided_metadata]),
    "fuse-and-hoist": fuse_and_hoist,
    "iree-codegen-gpu-fuse-and-hoist-parallel-loops": fuse_and_hoist,
}
MODULE_PASSES: dict[str, Pass] = {"inline": _inline, "symbol-dce": functions.remove_dead_symbols}
_ON_GENERICS = {
    "linalg-fuse-elementwise-ops": "that it can compute inside its only user",
    "linalg-fold-unit-extent-dims": "with a dimension of size 1 that it can drop",
}


@transform(ApplyRegisteredPassOp)
def apply_registered_pass(op: ApplyRegisteredPassOp, line: Line) -> Payloads:
    """Runs a pass on functions or on the whole program, and returns them. `%root` stays valid; match other ops again.

    `linalg-fuse-elementwise-ops` computes an elementwise `linalg.generic` in the body of the generic that is its only
    user, also across reshapes, until that has 128 inputs. The fused op keeps the user's name, for `match value`.
    Named ops take part only after `linalg-generalize-named-ops`, which `linalg-specialize-generic-ops` undoes.

    `linalg-fold-unit-extent-dims` takes the loops and dimensions of size 1 out of each generic, and reshapes its
    operands to fit. Run it first: fusion then meets fewer reshapes.

    The other passes are `canonicalize`, `cse`, `resolve-shaped-type-result-dims`, `loop-invariant-code-motion` and
    `fuse-and-hoist`, and on the whole program `inline` and `symbol-dce`. For buffers there are
    `eliminate-empty-tensors`, `one-shot-bufferize`, `buffer-loop-hoisting`, `buffer-deallocation-pipeline`,
    `convert-linalg-to-loops`, `fold-memref-alias-ops` and `expand-strided-metadata`. Only `one-shot-bufferize` takes
    options: those of `one_shot_bufferize`, with dashes.

    apply_registered_pass "linalg-fold-unit-extent-dims" to %root
    apply_registered_pass "linalg-fuse-elementwise-ops" to %root

    fold:  s[i, 0] += t[i, j]                                ->      s[i] += t[i, j]
    fuse:  t[i, j] = x[i, j] * x[i, j]; s[i] += t[i, j]      ->      s[i] += x[i, j] * x[i, j]
    """
    name = op.pass_name
    if name == ONE_SHOT:
        return one_shot_pass(op, line)
    if name not in (passes := _PASSES | MODULE_PASSES):
        known = f"The passes are: {', '.join([*passes, ONE_SHOT])}."
        raise Error(
            f"the pass `{name}` is not supported", hint=f"{did_you_mean(name, [*passes, ONE_SHOT])} {known}".strip()
        )
    if op.options:
        line.note("warning", f"the options of `{name}` are ignored", "The pass runs as it does with none.")
    for scope in line.ops(op.target):
        if not isinstance(scope, FuncOp | ModuleOp):
            hint = "Give it %root, or a handle to func.func ops."
            raise Failure(f"a pass runs on a function or a module, not on {scope}", hint=hint)
        if name in MODULE_PASSES and not isinstance(scope, ModuleOp):
            raise Failure(f"`{name}` runs on a module, not on {scope}", hint="Give it %root.")
    done = len(line.interpreter.listener.rewrites)
    kind: type[Op] = ModuleOp if name in MODULE_PASSES else FuncOp
    for unit in [unit for scope in line.ops(op.target) for unit in scope.find(kind)]:
        passes[name](line.rewriter, unit)
    if name in _ON_GENERICS and len(line.interpreter.listener.rewrites) == done:
        hint = "Named ops take part only after `linalg-generalize-named-ops`."
        line.note("note", f"`{name}` found no linalg.generic {_ON_GENERICS[name]}", hint)
    return [line.ops(op.target)]
