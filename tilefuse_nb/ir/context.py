"""Which op each name means. A context has the built-in ops, and then whatever its user defines."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

from tilefuse_nb.ir.nodes import Op

TRANSFORM_PREFIX = "transform."
SCRIPT_PREFIXES = tuple(
    TRANSFORM_PREFIX + family
    for family in (
        "",
        "bufferization.",
        "structured.",
        "loop.",
        "test.",
        "structured.gpu.",
        "debug.",
        "memref.",
        "apply_patterns.",
    )
)


class Spelling(Op):
    """The class of an op while it is being read, where other LLVM versions write it in other ways."""

    meant: ClassVar[type[Op]]  # what it becomes once it has been read
    older_formats: ClassVar[tuple[Any, ...]] = ()


def meant_by(kind: type[Op]) -> type[Op]:
    return meant_by(kind.meant) if issubclass(kind, Spelling) else kind


class UserDefined(Op):
    """An op from `tfn.extending`, which MLIR lacks. Each definition is a class, so an older program keeps its own."""

    function: ClassVar[Callable[..., Any]]
    example: ClassVar[str] = ""


@dataclass
class Context:
    ops: dict[str, type[Op]]  # by every name that may be written
    # A compiler's own ops round the computation, which are removed before anything is verified.
    wrappers: Mapping[str, type[Op]]
    advice: Mapping[str, str]  # on those of its ops and dialects that are not read

    def op_named(self, name: str, in_script: bool) -> type[Op] | None:
        """The class to read it with. Some prefixes may be left out."""
        prefixes = ("", *SCRIPT_PREFIXES, "builtin.") if in_script else ("", "func.", "builtin.")
        return next((self.ops[prefix + name] for prefix in prefixes if prefix + name in self.ops), None)

    def meaning_of(self, name: str, in_script: bool) -> type[Op] | None:
        """The class that the op has once it has been read."""
        kind = self.op_named(name, in_script)
        return meant_by(kind) if kind else None

    @property
    def definitions(self) -> list[type[UserDefined]]:
        return [kind for kind in self.ops.values() if issubclass(kind, UserDefined)]

    @property
    def current_ops(self) -> dict[str, type[Op]]:
        """Without the names that only other LLVM versions use."""
        return {name: meant_by(kind) for name, kind in self.ops.items() if meant_by(kind).name == name}
