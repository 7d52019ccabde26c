"""One row of a sweep: its columns, and how it compares with another."""

import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

Row = dict[str, Any]
COSTS = (
    *("arithmetic", "recomputation", "bytes_moved", "working_set", "outer_bytes_moved", "outer_working_set"),
    *("intensity", "threads", "idle_threads"),
)
COLUMNS = ("status", *COSTS, "seconds", "message")
USABLE = ("same", "unchecked", "cannot tell")  # the schedule was made, and nothing speaks against it


class RowInParts:
    """Gathers what a job's stages yield, so that a crash or a hang loses only what came after."""

    def __init__(self) -> None:
        self._row, self._messages, self._stage = Row(), list[str](), "starting"

    def add(self, updates: Iterable[Row]) -> None:
        for update in updates:
            self._stage = update.pop("stage", self._stage)
            self._messages += [update.pop("message")] if "message" in update else []
            self._row |= update

    def lose(self, status: str, cause: str) -> None:
        self.add([{"status": status, "message": f"{cause}, while {self._stage}"}])

    def row(self) -> Row:
        return {**self._row, "message": "\n".join(self._messages)}


def stages_of(job: Any, point: Any, is_timed: bool) -> Iterator[Row]:
    """Whatever a user's step raises is the row's last update."""
    try:
        yield from job.time(point) if is_timed else job.judge(point)
    except Exception as error:
        yield {"status": "crashed", "message": f"{type(error).__name__}: {error}"}


def point_of(row: Row, names: Sequence[str]) -> str:
    return " ".join(f"{name}={row[name]}" for name in names if name in row) or "the one point"


def is_usable(row: Row, *columns: str) -> bool:
    return row["status"] in USABLE and not any(math.isnan(row.get(column, math.nan)) for column in columns)


def badness(row: Row, column: str) -> float:
    return float(-row[column] if column == "intensity" else row[column])
