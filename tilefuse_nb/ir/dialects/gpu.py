"""The attributes that map a forall's dimensions to hardware, such as `#gpu.thread<x>`."""

from __future__ import annotations

import re
from functools import cache
from typing import NamedTuple

from tilefuse_nb.ir.attributes import Attribute, Opaque
from tilefuse_nb.ir.nodes import Op

WARP = 32  # threads
THREADS_OF = {"warpgroup": 4 * WARP, "warp": WARP, "thread": 1, "lane": 1}  # that run one iteration together
LEVELS = ("block", *THREADS_OF)
_AXIS = re.compile(rf"#gpu\.({'|'.join(LEVELS)})<\s*(?:([xyz])|linear_dim_(\d))\s*>")
_IREE_WORKGROUP = re.compile(r"#iree_codegen\.workgroup_mapping<\s*([xyz])\s*(?::\s*(\d)\s*)?>")
_IREE_LANE = re.compile(r"#iree_gpu\.lane_id<\s*(\d)\s*>")


class Mapping(NamedTuple):
    level: str  # who runs an iteration; empty if no entry says
    axes: tuple[int, ...]  # of each of the loop's dimensions: 0 is x, or the linear dimension that moves fastest
    is_linear: bool
    is_regular: bool  # one level, no axis twice, and no mask or other entry


def is_axis(entry: Opaque) -> bool:
    """Whether it names a level and one of its dimensions."""
    return bool(_AXIS.fullmatch(entry.text))


def is_mask(entry: Opaque) -> bool:
    return entry.text.startswith("#gpu.mask<")


def linear_threads(dimensions: int) -> tuple[Opaque, ...]:
    """The mapping under which the last dimension moves fastest."""
    return tuple(Opaque(f"#gpu.thread<linear_dim_{n}>") for n in reversed(range(dimensions)))


def _entries(op: Op) -> tuple[Opaque, ...]:
    return getattr(op, "mapping", ())


def is_mapped_to(op: Op, *levels: str) -> bool:
    """Whether this is a forall over hardware of these levels, such as `#gpu.thread<`."""
    return bool(mapping := _entries(op)) and all(entry.text.startswith(levels) for entry in mapping)


def as_gpu_mapping(mapping: tuple[Attribute, ...]) -> tuple[Attribute, ...]:
    """IREE numbers the workgroup axes past the third `z:1`, `z:2` and so on."""
    axes = [isinstance(entry, Opaque) and _IREE_WORKGROUP.fullmatch(entry.text) for entry in mapping]
    is_linear = any(axis and axis[2] for axis in axes)

    def convert(entry: Attribute, axis: re.Match[str] | bool | None) -> Attribute:
        if isinstance(axis, re.Match):
            linear = f"linear_dim_{'xyz'.index(axis[1]) + int(axis[2] or 0)}"
            return Opaque(f"#gpu.block<{linear if is_linear else axis[1]}>")
        lane = isinstance(entry, Opaque) and _IREE_LANE.fullmatch(entry.text)
        return Opaque(f"#gpu.lane<linear_dim_{lane[1]}>") if lane else entry

    return tuple(map(convert, mapping, axes))


def mapping_of(loop: Op) -> Mapping | None:
    return _read(entries) if (entries := _entries(loop)) else None


@cache
def _read(entries: tuple[Opaque, ...]) -> Mapping:
    found = [_AXIS.fullmatch(str(new)) for old, new in zip(entries, as_gpu_mapping(entries)) if not is_mask(old)]
    named = [entry for entry in found if entry]
    level = min((entry[1] for entry in named), key=LEVELS.index, default="")
    axes = tuple("xyz".index(entry[2]) if entry[2] else int(entry[3]) for entry in named)
    kinds = {(entry[1], not entry[2]) for entry in named}
    if len(kinds) == 1 and len({*axes}) == len(found):
        return Mapping(level, axes, not named[0][2], is_regular=len(found) == len(entries))
    return Mapping(level, tuple(reversed(range(len(found)))), is_linear=True, is_regular=False)


def owner_of(loop: Op) -> str:
    """Who runs an iteration of a mapped loop: a block, warpgroup, warp, thread or lane. Empty for any other loop."""
    return mapping.level if (mapping := mapping_of(loop)) else ""
