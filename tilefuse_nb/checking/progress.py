"""A progress bar that appears only once a check has taken a while."""

from __future__ import annotations

import math
import os
import time
from typing import Any

_PATIENCE = 3.0  # seconds


class Progress:
    def __init__(self) -> None:
        self.total = self.done = 0
        self._next_look = time.monotonic() + (math.inf if os.environ.get("TQDM_DISABLE") else _PATIENCE)
        self._bar: Any = None

    def tick(self) -> None:
        if time.monotonic() > self._next_look:
            self._next_look = time.monotonic() + 0.25
            if self._bar is None:
                from tilefuse_nb.bars import progress_bar

                # `disable=None` keeps it out of files and pipes.
                self._bar = progress_bar(total=max(self.total, 1), desc="checking", unit="trial", disable=None)
            self._bar.total, self._bar.n = max(self.total, self.done + 1), self.done
            self._bar.refresh()

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()
