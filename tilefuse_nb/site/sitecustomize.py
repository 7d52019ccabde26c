"""Goes into the tab's standard library, where Python runs it as it starts."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, PathFinder


class InstalledFirst:
    """Each look at the notebook's folder is a request to the page. Those took a fifth of a kernel's start."""

    def find_spec(self, name: str, path: Sequence[str] | None, *_: object) -> ModuleSpec | None:
        return None if path else PathFinder.find_spec(name, [entry for entry in sys.path if entry])


if __name__ == "sitecustomize":
    sys.meta_path.insert(sys.meta_path.index(PathFinder), InstalledFirst())
