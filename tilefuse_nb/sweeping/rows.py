"""One row of a sweep: its columns, and how it compares with another."""

import math
from collections.abc import Sequence
from typing import Any

Row = dict[str, Any]
COSTS = (
    *("arithmetic", "recomputation", "bytes_moved", "working_set", "outer_bytes_moved", "outer_working_set"),
    *("intensity", "threads", "idle_threads"),
)
COLUMNS = ("status", *COSTS, "seconds", "message")
USABLE = ("same", "unchecked", "cannot tell")  # the schedule was made, and nothing speaks against it


def point_of(row: Row, names: Sequence[str]) -> str:
    return " ".join(f"{name}={row[name]}" for name in names if name in row) or "the one point"


def is_usable(row: Row, *columns: str) -> bool:
    return row["status"] in USABLE and not any(math.isnan(row.get(column, math.nan)) for column in columns)


def badness(row: Row, column: str) -> float:
    return float(-row[column] if column == "intensity" else row[column])
