"""What the user has picked. A page is a function of this, so the browser, a saved file and a test ask alike."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from tilefuse_nb.viz.scene import Patch

CLOSED = "none"  # only the tabs show
BUFFERS = "buffers"  # the Memory view, opened on the buffers


class Choice(NamedTuple):
    """None leaves it to the view. A value that does not fit the program is moved to the nearest that does."""

    view: str = "tiles"
    step: int | None = None  # of the history
    rewrite: int | None = None  # within that step
    sizes: Mapping[str, int] | None = None
    shows_ir: bool | None = None
    beside: int | None = None  # another step to compare costs with
    roofline: Sequence[float] | None = None  # peak Gop/s, and GB/s
    op: int | None = None  # among the compute ops
    at: Sequence[int] | None = None  # an iteration number for each induction variable
    time: int | None = None  # while the scrubber is in use
    zoom: Sequence[int] | None = None  # for each level
    axes: Sequence[int] | None = None  # of the iteration space: rows, then columns
    tensor: int | None = None  # among the op's operands, or the kernel's accesses
    warp: int | None = None
    shows_buffers: bool | None = None  # in the Memory view, in place of a warp's access


# Numbers mean nothing to another op or step, so picking one forgets them.
NEW_OP: Patch = dict.fromkeys(("at", "time", "zoom", "axes", "tensor", "warp"))
NEW_VIEW: Patch = dict.fromkeys(("time", "zoom", "axes", "tensor", "shows_ir"))
NEW_STEP: Patch = {**NEW_OP, "op": None, "rewrite": None}


def within(value: int | None, count: int, default: int = 0) -> int:
    return max(0, min(default if value is None else value, count - 1))


def window(count: int, focus: int, most: int, before: int | None = None) -> range:
    """At most `most` places out of `count`, with `before` of them ahead of the focus, or else half."""
    first = max(0, min(focus - (most // 2 if before is None else before), count - most))
    return range(first, min(first + most, count))
