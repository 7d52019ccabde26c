"""%tilehelp. Its docstring is the `?` help."""

# IPython's decorators carry no types.
# mypy: allow-untyped-calls, allow-untyped-decorators

from __future__ import annotations

import inspect
import textwrap

from IPython.core.magic import Magics, line_magic, magics_class, no_var_expand
from IPython.display import display

from tilefuse_nb.errors import Error, did_you_mean
from tilefuse_nb.hints import list_of_steps
from tilefuse_nb.ir import current_context
from tilefuse_nb.ir.context import UserDefined
from tilefuse_nb.ir.dialects.transform import TransformOp
from tilefuse_nb.ir.dialects.transform.loop_ops import ApplyPatternsOp, PatternSetOp
from tilefuse_nb.ir.nodes import Op
from tilefuse_nb.ir.text.op_names import unknown_op
from tilefuse_nb.magics.calls import OWNERS, call_entry, call_names, calls_named, owner_entry
from tilefuse_nb.magics.magic_line import without_comment
from tilefuse_nb.magics.running import in_a_cell
from tilefuse_nb.script.interpreter import UsersTransformOp
from tilefuse_nb.script.pattern_sets import pattern_names
from tilefuse_nb.script.step_table import TRANSFORMS
from tilefuse_nb.script.transforms_page import entry, what_it_consumes


@magics_class
class ReferenceMagics(Magics):
    @no_var_expand
    @line_magic
    @in_a_cell
    def tilehelp(self, line: str) -> None:
        """Show what a transform does and how it is written, or with no name, list them all.

        ::

            %tilehelp tile_using_forall
            %tilehelp edit.tile

        ``edit``, ``op``, ``value`` and ``ext`` list the calls for writing a transform of your own.
        """
        name = without_comment(line).strip("`\"'").partition("(")[0]
        text = _entry(name) if name else _index()
        display({"text/markdown": text, "text/plain": text}, raw=True)


def step_names() -> list[str]:
    """As a cell writes them. The user's own are among them."""
    own = (kind for kind in current_context().definitions if issubclass(kind, UsersTransformOp))
    return sorted({_as_written(kind) for kind in (*TRANSFORMS, *own)})


def _as_written(kind: type[Op]) -> str:
    """The shortest ending that a script may use for it."""
    endings = (kind.name.split(".", cut)[-1] for cut in range(kind.name.count("."), -1, -1))
    return next(ending for ending in endings if current_context().meaning_of(ending, in_script=True) is kind)


def _index() -> str:
    steps, patterns = (
        textwrap.fill(", ".join(f"`{name}`" for name in names)) for names in (step_names(), sorted(pattern_names()))
    )
    calls = textwrap.fill(", ".join(f"`{name}`" for name in call_names("edit")))
    return (
        f"**Steps:**\n{steps}\n\n**Patterns for `apply_patterns`:**\n{patterns}\n\n"
        f"**Calls for a transform of your own:**\n{calls}, and those that `%tilehelp op`, `value` and `ext` list\n\n"
        "`%tilehelp NAME` describes one."
    )


def _entry(name: str) -> str:
    """The name may be any that a script could use."""
    kind = current_context().meaning_of(name, in_script=True)
    if not kind:
        if calls := _on_calls(name):
            return calls
        raise unknown_op(current_context(), name, True, None)
    if issubclass(kind, UserDefined) and issubclass(kind, TransformOp):
        blocks = [f"### {kind.short_name()}", inspect.getdoc(kind.function), f"```mlir\n{kind.example}\n```"]
        return "\n\n".join(filter(None, [*blocks, f"Defined with `tfn.extending`.{what_it_consumes(kind)}"]))
    if step := TRANSFORMS.get(ApplyPatternsOp if issubclass(kind, PatternSetOp) else kind):
        return entry(step)
    raise Error(f"`{name}` is not a step of its own", hint=f"{list_of_steps()} lists the steps.")


def _on_calls(name: str) -> str:
    """Nothing if the name is more like a step's, since the error for a step has its own advice."""
    if name in OWNERS:
        return owner_entry(name)
    if name.startswith(("transform.", "structured.")):
        return ""
    if calls := calls_named(name):
        return "\n\n".join(map(call_entry, calls))
    members = [call.partition(".")[2] for call in call_names()]
    is_near = did_you_mean(name, members) and not did_you_mean(name, step_names())
    if is_near or name.partition(".")[0] in OWNERS:
        hint = f"{did_you_mean(name, call_names() if '.' in name else members)} `%tilehelp edit` lists the edits."
        raise Error(f"there is no call `{name}`", hint=hint.strip())
    return ""
