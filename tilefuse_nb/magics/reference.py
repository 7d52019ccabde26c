"""%tilehelp. Its docstring is the `?` help."""

# IPython's decorators carry no types.
# mypy: allow-untyped-calls, allow-untyped-decorators

from __future__ import annotations

import inspect
import textwrap

from IPython.core.magic import Magics, line_magic, magics_class, no_var_expand
from IPython.display import display

from tilefuse_nb.errors import Error, did_you_mean
from tilefuse_nb.ir.legacy import KINDS, OpKind, kind_named
from tilefuse_nb.magics.calls import OWNERS, call_entry, call_names, calls_named, owner_entry
from tilefuse_nb.magics.inputs import without_comment
from tilefuse_nb.magics.running import in_a_cell
from tilefuse_nb.passes.cleanup import PATTERNS
from tilefuse_nb.script.interpreter import TRANSFORMS
from tilefuse_nb.script.reference import reference, short_name

PATTERN_PREFIX = "transform.apply_patterns."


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
    return sorted({_as_written(name) for name in TRANSFORMS if not KINDS[name].is_old})


def pattern_names() -> list[str]:
    kinds = (kind for name, kind in KINDS.items() if name.startswith(PATTERN_PREFIX) and not kind.is_old)
    return sorted(short_name(kind.name) if kind.is_users else kind.name.removeprefix(PATTERN_PREFIX) for kind in kinds)


def _as_written(name: str) -> str:
    """The shortest ending that a script may use for it."""
    endings = (name.split(".", cut)[-1] for cut in range(name.count("."), -1, -1))
    return next(ending for ending in endings if kind_named(ending, in_script=True) is KINDS[name])


def _index() -> str:
    steps, patterns = (
        textwrap.fill(", ".join(f"`{name}`" for name in names)) for names in (step_names(), pattern_names())
    )
    calls = textwrap.fill(", ".join(f"`{name}`" for name in call_names("edit")))
    return (
        f"**Steps:**\n{steps}\n\n**Patterns for `apply_patterns`:**\n{patterns}\n\n"
        f"**Calls for a transform of your own:**\n{calls}, and those that `%tilehelp op`, `value` and `ext` list\n\n"
        "`%tilehelp NAME` describes one."
    )


def _entry(name: str) -> str:
    kind = kind_named(name, in_script=True)
    if not kind and (entry := _on_calls(name)):
        return entry
    if kind and kind.is_users and kind.name.startswith("transform."):
        return _users_entry(kind)
    return reference("apply_patterns" if kind and kind.name.startswith(PATTERN_PREFIX) else name)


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


def _users_entry(kind: OpKind) -> str:
    step = TRANSFORMS.get(kind.name)
    function = step.apply if step else PATTERNS[kind.name.removeprefix(PATTERN_PREFIX)][0]
    consumes = f" Consumes its {' and its '.join(step.consumes)}." if step and step.consumes else ""
    blocks = [f"### {short_name(kind.name)}", inspect.getdoc(function), f"```mlir\n{kind.example}\n```"]
    return "\n\n".join(filter(None, [*blocks, f"Defined with `tfn.extending`.{consumes}"]))
