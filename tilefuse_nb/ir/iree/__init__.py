"""IREE's dumps as plain MLIR. Nothing outside this package knows about IREE's runtime."""

from __future__ import annotations

import re

from tilefuse_nb.ir.iree.syntax import ASYNC, without_assumptions
from tilefuse_nb.ir.iree.unwrapping import unwrap

__all__ = ["ASYNC", "doubt_about", "is_stub", "unwrap", "without_assumptions"]

_BOUND = re.compile(r"binding\(\d+\)[^:\n]*?offset\((?:%c\d+)?|binding\.subspan %\w+|%\w+: !\w+\.dispatch\.tensor")
_GLOBAL = re.compile(r"util\.global\.load [\w ]*@[\w$.]+")
_RESOURCE = re.compile(r"dense_resource<([^>\n]*)>")
# A bound that small sizes break: a least size over 1, a divisor, or a greatest size of under five digits.
_NARROW_ASSUMPTION = re.compile(r"umin = (?![01]\b)|udiv = (?!1\b)|umax = \d{1,4}\b")


def is_stub(name: str, text: str) -> bool:
    """Whether a function is there only to call its asynchronous twin."""
    return f"@{name}{ASYNC}(" in text


def doubt_about(before: str, after: str, finding: str) -> str:
    """Why the check may find this between two dumps of a function that are the same to the compiler."""
    if "?x" in before and _NARROW_ASSUMPTION.search(before):
        return "the pass may rely on what util.assume.int says of the sizes, which the check does not keep to"
    if finding not in ("value", "shape"):
        return ""
    if [*dict.fromkeys(_BOUND.findall(before))] != [*dict.fromkeys(_BOUND.findall(after))]:
        return "its bindings changed, so the arguments may not correspond"
    if _GLOBAL.findall(before) != _GLOBAL.findall(after):
        return "it reads other globals now, so the arguments may not correspond"
    if any(f'{name}: "0x' not in text for text in (before, after) for name in _RESOURCE.findall(text)):
        return "its constants are elided, and the pass may have folded or reordered them"
    return ""
