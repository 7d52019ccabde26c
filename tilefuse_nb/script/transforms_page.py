"""docs/transforms.md, made from the steps' docstrings."""

from __future__ import annotations

from tilefuse_nb.ir.dialects.transform import TransformOp
from tilefuse_nb.ir.dialects.transform.loop_ops import PATTERN_SET_OPS
from tilefuse_nb.ir.dialects.transform.vector_ops import VECTOR_PATTERN_SET_OPS
from tilefuse_nb.ir.text.op_names import NOT_BUILT
from tilefuse_nb.script.interpreter import Transform
from tilefuse_nb.script.step_table import FAMILIES, docstring_of

REFRESH = "python -m tilefuse_nb.script.transforms_page > docs/transforms.md"
_INTRODUCTION = """\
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


def _title(step: Transform) -> str:
    return ", ".join(dict.fromkeys(kind.short_name() for kind in step.kinds))


def what_it_consumes(kind: type[TransformOp]) -> str:
    return f" Consumes its {' and its '.join(kind.consumes)}." if kind.consumes else ""


def entry(step: Transform) -> str:
    """In Markdown."""
    prose, script, sketch = docstring_of(step)
    facts = ", ".join(f"`{kind.name}`" for kind in step.kinds) + "." + what_it_consumes(step.kinds[0])
    blocks = [f"### {_title(step)}", *prose, f"```mlir\n{script}\n```", sketch and f"```text\n{sketch}\n```", facts]
    return "\n\n".join(filter(None, blocks))


def page() -> str:
    contents, entries = ["| section | steps |", "|---|---|"], []
    for heading, steps in FAMILIES.items():
        links = (f"[{title}](#{title.replace(', ', '-').replace('.', '')})" for title in map(_title, steps))
        contents.append(f"| {heading} | {', '.join(links)} |")
        entries += [f"## {heading}", *map(entry, steps)]
    patterns = "\n".join(f"- `{kind.name}`" for kind in (PATTERN_SET_OPS | VECTOR_PATTERN_SET_OPS).values())
    refused = [f"| {', '.join(f'`{name}`' for name in names.split())} | {advice} |" for names, advice in NOT_BUILT]
    blocks = [
        f"# Transforms\n\n<!-- Made from docstrings: {REFRESH} -->",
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
