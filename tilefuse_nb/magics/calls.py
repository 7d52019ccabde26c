"""`%tilehelp` on the Python calls that a user's own transform is written with. The text is their docstrings."""

from __future__ import annotations

import inspect
from typing import Any

from tilefuse_nb import extending

# By the names that the manual and the course give these objects.
OWNERS: dict[str, Any] = {"edit": extending.Editor, "op": extending.Op, "value": extending.Value, "ext": extending}
_TERMS = {
    "box": "A *box* is a list of `(offset, size)` pairs, one for each dimension or loop.",
    "point": "The *point* is where new ops go. `edit.before`, `edit.after` and `edit.inside` move it.",
}


def call_names(owner: str = "") -> list[str]:
    return [f"{name}.{member}" for name in OWNERS if owner in ("", name) for member in _members(name)]


def _members(owner: str) -> list[str]:
    if owner == "ext":
        return [name for name in extending.__all__ if name.islower()]
    return [name for name in vars(OWNERS[owner]) if not name.startswith("_")]


def calls_named(name: str) -> list[str]:
    """`slice.box` and `box` mean `op.box`: a user's variables have names of their own."""
    if name in call_names():
        return [name]
    return [call for call in call_names() if call.partition(".")[2] == name.rpartition(".")[2]]


def call_entry(call: str) -> str:
    text = f"```python\n{_usage(call)}\n```\n\n{inspect.getdoc(_member(call))}"
    terms = [meaning for term, meaning in _TERMS.items() if term in text]
    return "\n\n".join([f"### {call}", text, *terms, f"`%tilehelp {call.partition('.')[0]}` lists the others."])


def owner_entry(owner: str) -> str:
    rows = (f"- `{_usage(call)}`: {_summary(_member(call))}" for call in call_names(owner))
    return "\n\n".join([f"### {owner}", _summary(OWNERS[owner]), "\n".join(rows), _TERMS["box"]])


def _member(call: str) -> Any:
    owner, _, name = call.partition(".")
    return getattr(OWNERS[owner], name)


def _summary(member: Any) -> str:
    return " ".join((inspect.getdoc(member) or "").partition("\n\n")[0].split())


def _usage(call: str) -> str:
    if not callable(member := _member(call)):
        return call
    parameters = inspect.signature(member).parameters.values()
    bare = [parameter.replace(annotation=parameter.empty) for parameter in parameters if parameter.name != "self"]
    return f"{call}{inspect.Signature(bare)}".replace(", /", "")
