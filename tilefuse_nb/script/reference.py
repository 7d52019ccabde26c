"""The reference for transforms, made from the steps' docstrings.

To refresh the page: python -m tilefuse_nb.passes.script.reference > docs/transforms.md
"""

from __future__ import annotations

from collections.abc import Callable

from tilefuse_nb.errors import Error
from tilefuse_nb.hints import list_of_steps
from tilefuse_nb.ir.dialects.transform_ops import PATTERNS
from tilefuse_nb.ir.legacy import kind_named, unknown_op
from tilefuse_nb.ir.text.op_names import NOT_BUILT
from tilefuse_nb.ir.text.spellings import successor_of
from tilefuse_nb.script.docstrings import docstring_of
from tilefuse_nb.script.interpreter import TRANSFORMS, Line, Payloads

_SECTIONS = {
    "tiling_steps": "Tiling and fusion",
    "op_steps": "Rewriting one op",
    "loop_steps": "Loops and clean-up",
    "pass_steps": "Passes on a whole model",
    "handle_steps": "Handles",
    "control_steps": "Control flow",
}
_INTRODUCTION = """\
# Transforms

<!-- Made from docstrings: python -m tilefuse_nb.passes.script.reference > docs/transforms.md -->

A script is MLIR's transform dialect. It may leave out the wrapper, the types, unused results, and prefixes such as
`transform.` and `transform.structured.`. `%root` is the program.

```mlir
%relu = match ops{["linalg.generic"]} in %root
%matmul = match ops{["linalg.matmul"]} in %root
%tile, %blocks = tile_using_forall %relu tile_sizes [32, 64]
fuse_into_containing_op %matmul into %blocks
```

A handle is a list of ops, values or numbers. A step that *consumes* a handle ends it, and every other handle to those
ops or to ops inside them; go on with the handles that the step returns. Handles stay live for the next script.

| a step that | is | under `failures(suppress)` | under `force` |
|---|---|---|---|
| does not apply, such as `peel` of a loop with no short iteration | an error | skipped, with a note | an error |
| would change the values | refused, with the cause and a remedy | refused | applied, with a warning |
| is malformed, or uses a consumed handle | an error | an error | an error |

Older spellings are in [ir.md](ir.md), and what differs from MLIR 22 is in [differences.md](differences.md)."""


def short_name(name: str) -> str:
    return name.rpartition(".")[2]


def _names_by_step() -> dict[Callable[[Line], Payloads], list[str]]:
    names: dict[Callable[[Line], Payloads], list[str]] = {}
    for name, step in TRANSFORMS.items():
        names.setdefault(step.apply, []).append(name)
    return names


def _title(names: list[str]) -> str:
    return ", ".join(dict.fromkeys(map(short_name, names)))


def reference(name: str) -> str:
    """One transform's entry, in Markdown. The name may be any that a script could use."""
    kind = kind_named(name, in_script=True)
    if not kind:
        raise unknown_op(name, True, None)
    step = TRANSFORMS.get(successor_of(kind.name))
    if not step:
        raise Error(f"`{name}` is not a step of its own", hint=f"{list_of_steps()} lists the steps.")
    names, (prose, script, sketch) = _names_by_step()[step.apply], docstring_of(step.apply)
    facts = ", ".join(f"`{name}`" for name in names) + "."
    if step.consumes:
        facts += f" Consumes its {' and its '.join(step.consumes)}."
    blocks = [f"### {_title(names)}", *prose, f"```mlir\n{script}\n```", sketch and f"```text\n{sketch}\n```", facts]
    return "\n\n".join(filter(None, blocks))


def page() -> str:
    """All of docs/transforms.md."""
    contents, entries = ["| section | steps |", "|---|---|"], []
    for module, heading in _SECTIONS.items():
        steps = [names for apply, names in _names_by_step().items() if short_name(apply.__module__) == module]
        links = (f"[{title}](#{title.replace(', ', '-')})" for title in map(_title, steps))
        contents.append(f"| {heading} | {', '.join(links)} |")
        entries += [f"## {heading}", *(reference(names[0]) for names in steps)]
    patterns = "\n".join(f"- `transform.apply_patterns.{name}`" for name in PATTERNS)
    refused = [f"| {', '.join(f'`{name}`' for name in names.split())} | {advice} |" for names, advice in NOT_BUILT]
    blocks = [
        _INTRODUCTION,
        "\n".join(contents),
        *entries,
        "## Patterns for apply_patterns",
        patterns,
        "## Refused by name",
        "Any op that is not above is refused. These get advice too; a `*` stands for the rest of a name.",
        "\n".join(["| ops | advice |", "|---|---|", *refused]),
        "Scalable sizes, such as `tile_sizes [[4]]`, are refused as well.",
    ]
    return "\n\n".join(blocks) + "\n"


if __name__ == "__main__":
    print(page(), end="")
