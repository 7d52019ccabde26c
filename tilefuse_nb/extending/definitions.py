"""What the user has defined, so that a worker process can define the same."""

from __future__ import annotations

from collections.abc import Callable

DEFINITIONS: dict[str, Callable[[], None]] = {}  # by name; calling one defines it again
