"""The attributes that map a forall's dimensions to hardware, such as `#gpu.thread<x>`."""

from __future__ import annotations

import re

from tilefuse_nb.ir.attributes import Opaque
from tilefuse_nb.ir.nodes import Op

WARP = 32  # threads
_LEVELS = ("block", "warpgroup", "warp", "thread", "lane")
_AXIS = re.compile(rf"#gpu\.(?:{'|'.join(_LEVELS)})<\s*(?:[xyz]|linear_dim_\d)\s*>")


def is_axis(entry: Opaque) -> bool:
    """Whether it names a level and one of its dimensions."""
    return bool(_AXIS.fullmatch(entry.text))


def is_mask(entry: Opaque) -> bool:
    return entry.text.startswith("#gpu.mask<")


def linear_threads(dimensions: int) -> tuple[Opaque, ...]:
    """The mapping under which the last dimension moves fastest."""
    return tuple(Opaque(f"#gpu.thread<linear_dim_{n}>") for n in reversed(range(dimensions)))


def is_mapped_to(op: Op, *levels: str) -> bool:
    """Whether this is a forall over hardware of these levels, such as `#gpu.thread<`."""
    mapping = op.attributes.get("mapping", ()) if op.name == "scf.forall" else ()
    return bool(mapping) and all(str(entry).startswith(levels) for entry in mapping)


def owner_of(loop: Op) -> str:
    """Who runs an iteration of a mapped loop: a block, warpgroup, warp, thread or lane. Empty for any other loop."""
    mapping = "".join(str(entry).partition("<")[0] for entry in loop.attributes.get("mapping", ()))
    return next((owner for owner in _LEVELS if owner in mapping.replace("workgroup", "block")), "")
