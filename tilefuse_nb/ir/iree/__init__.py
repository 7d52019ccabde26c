"""IREE's dumps as plain MLIR. Nothing outside this package knows about IREE's runtime."""

from __future__ import annotations

import re

from tilefuse_nb.ir.iree.syntax import ASYNC, without_assumptions
from tilefuse_nb.ir.iree.unwrapping import unwrap

__all__ = ["ASYNC", "doubt_about", "unwrap", "without_assumptions"]

_BOUND = re.compile(r"binding\(\d+\)[^:\n]*?offset\((?:%c\d+)?|binding\.subspan %\w+|%\w+: !\w+\.dispatch\.tensor")
# A bound that small sizes break: a least size over 1, a divisor, or a greatest size of under five digits.
_NARROW_ASSUMPTION = re.compile(r"umin = (?![01]\b)|udiv = (?!1\b)|umax = \d{1,4}\b")


def doubt_about(before: str, after: str) -> str:
    """Why two dumps of a function may differ here, and yet be the same to IREE."""
    if _BOUND.findall(before) != _BOUND.findall(after):
        return "its bindings changed, so the arguments may not correspond"
    if "?x" in before and _NARROW_ASSUMPTION.search(before):
        return "the pass may rely on what util.assume.int says of the sizes, which the check does not keep to"
    return ""
