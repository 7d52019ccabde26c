"""What every magic does around its work: its hints speak of cells, and Stop ends it with one line."""

from __future__ import annotations

from collections.abc import Callable
from functools import wraps
from typing import Any

from tilefuse_nb import hints


class Stopped(KeyboardInterrupt):
    def _render_traceback_(self) -> list[str]:
        """IPython shows this in place of Python's frames."""
        return [str(self)]


def in_a_cell(magic: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(magic)
    def run(self: Any, *arguments: Any, **options: Any) -> Any:
        namespace = self.shell.user_ns
        earlier = dict(namespace)
        try:
            with hints.shown_in("cell"):
                return magic(self, *arguments, **options)
        except Stopped:
            raise
        except KeyboardInterrupt:
            bound = [name for name, value in namespace.items() if name[0] != "_" and earlier.get(name) is not value]
            outcome = f"`{bound[0]}` is bound." if bound else "Nothing was bound: every variable is as it was."
            raise Stopped(f"Stopped. {outcome}") from None

    return run
