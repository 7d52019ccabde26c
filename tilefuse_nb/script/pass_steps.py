"""The step that runs a pass on whole functions, and the passes that it knows."""

from __future__ import annotations

from collections.abc import Callable

from tilefuse_nb.errors import Error, did_you_mean
from tilefuse_nb.ir.dialects.func import FuncOp, ModuleOp
from tilefuse_nb.ir.interfaces import LoopLike
from tilefuse_nb.ir.nodes import Op
from tilefuse_nb.ir.structured import LinalgOp
from tilefuse_nb.passes import cleanup
from tilefuse_nb.passes.fusion import reshapes
from tilefuse_nb.passes.fusion.elementwise import fuse_elementwise
from tilefuse_nb.passes.generics import generalize
from tilefuse_nb.passes.gpu.fuse_and_hoist import fuse_and_hoist
from tilefuse_nb.passes.layout import unit_dims
from tilefuse_nb.passes.rewriter import Failure, Rewriter
from tilefuse_nb.script.interpreter import Line, Payloads, transform

Pass = Callable[[Rewriter, Op], None]

# Added from here, because these rules are built on cleanup.py.
cleanup.PATTERNS["linalg.fold_unit_extent_dims_via_reshapes"] = unit_dims.RULES
cleanup.PATTERNS["tensor.bubble_up_extract_slice"] = [reshapes.slice_before_reshape]


def _with_patterns(name: str) -> Pass:
    return lambda rewriter, scope: cleanup.apply_patterns(rewriter, scope, cleanup.PATTERNS[name])


def _generalize_named_ops(rewriter: Rewriter, scope: Op) -> None:
    for op in list(scope.walk())[1:]:
        if isinstance(op, LinalgOp):
            generalize(op)


def _share_common_ops(rewriter: Rewriter, scope: Op) -> None:
    cleanup.eliminate_common_subexpressions(rewriter, scope)
    cleanup.remove_dead_code(rewriter, scope)


def _hoist_invariants(rewriter: Rewriter, scope: Op) -> None:
    for op in list(scope.walk_inside_out())[:-1]:
        if isinstance(op, LoopLike):
            cleanup.move_loop_invariant_code(op)


_PASSES: dict[str, Pass] = {
    "linalg-fuse-elementwise-ops": fuse_elementwise,
    "linalg-fold-unit-extent-dims": _with_patterns("linalg.fold_unit_extent_dims_via_reshapes"),
    "linalg-generalize-named-ops": _generalize_named_ops,
    "canonicalize": _with_patterns("canonicalization"),
    "cse": _share_common_ops,
    "loop-invariant-code-motion": _hoist_invariants,
    "fuse-and-hoist": fuse_and_hoist,
    "iree-codegen-gpu-fuse-and-hoist-parallel-loops": fuse_and_hoist,
}
_ON_GENERICS = {
    "linalg-fuse-elementwise-ops": "that it can compute inside its only user",
    "linalg-fold-unit-extent-dims": "with a dimension of size 1 that it can drop",
}


@transform("apply_registered_pass", consumes=["target"])
def apply_registered_pass(line: Line) -> Payloads:
    """Runs a pass on functions or on the whole program, and returns them. `%root` stays valid; match other ops again.

    `linalg-fuse-elementwise-ops` computes an elementwise `linalg.generic` in the body of the generic that is its only
    user, also across reshapes, until that has 128 inputs. The fused op keeps the user's name, for `match value`.
    Named ops take part only after `linalg-generalize-named-ops`.

    `linalg-fold-unit-extent-dims` takes the loops and dimensions of size 1 out of each generic, and reshapes its
    operands to fit. Run it first: fusion then meets fewer reshapes.

    The other passes are `canonicalize`, `cse`, `loop-invariant-code-motion` and `fuse-and-hoist`. None takes options.

    apply_registered_pass "linalg-fold-unit-extent-dims" to %root
    apply_registered_pass "linalg-fuse-elementwise-ops" to %root

    fold:  s[i, 0] += t[i, j]                                ->      s[i] += t[i, j]
    fuse:  t[i, j] = x[i, j] * x[i, j]; s[i] += t[i, j]      ->      s[i] += x[i, j] * x[i, j]
    """
    name = line.attributes["pass_name"]
    if name not in _PASSES:
        known = f"The passes are: {', '.join(_PASSES)}."
        raise Error(f"the pass `{name}` is not supported", hint=f"{did_you_mean(name, _PASSES)} {known}".strip())
    if line.attributes.get("options"):
        line.note("warning", f"the options of `{name}` are ignored", "The pass runs as it does with none.")
    for op in line.ops():
        if not isinstance(op, FuncOp | ModuleOp):
            raise Failure(
                f"a pass runs on a function or a module, not on {op}",
                hint="Give it %root, or a handle to func.func ops.",
            )
    done = len(line.interpreter.listener.rewrites)
    for function in [inner for op in line.ops() for inner in op.walk() if isinstance(inner, FuncOp)]:
        _PASSES[name](line.rewriter, function)
    if name in _ON_GENERICS and len(line.interpreter.listener.rewrites) == done:
        hint = "Named ops take part only after `linalg-generalize-named-ops`."
        line.note("note", f"`{name}` found no linalg.generic {_ON_GENERICS[name]}", hint)
    return [line.ops()]
