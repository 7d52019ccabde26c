"""IREE's dumps as plain MLIR. Nothing outside this package knows about IREE's runtime."""

from __future__ import annotations

import re

from tilefuse_nb.ir.iree.stand_ins import ADVICE, ASYNC, WRAPPERS, without_assumptions
from tilefuse_nb.ir.iree.unwrapping import unwrap

__all__ = [
    "ADVICE",
    "ASYNC",
    "LAUNCH_OPS",
    "WRAPPERS",
    "assumption_against",
    "has_elided_constants",
    "is_stub",
    "mismatch_between",
    "pairs_by_place",
    "unwrap",
    "without_assumptions",
]

LAUNCH_OPS = r"\w+\.executable\.export|iree_codegen\.dispatch_config"  # they say how to launch, and compute no result
_BOUND = re.compile(r"binding\(\d+\)[^:\n]*?offset\((?:%c\d+)?|binding\.subspan %\w+|%\w+: !\w+\.dispatch\.tensor")
_RESOURCE = re.compile(r"dense_resource<([^>\n]*)>")
_WEIGHT = re.compile(rf"util\.global\.load [\w ]*(@[\w$.]+)|{_RESOURCE.pattern}")
_VALUED_GLOBAL = re.compile(r"util\.global [\w ]*(@[\w$.]+)(?: \{.*?\})? = (?:dense<|dense_resource<|-?\d)")
# A bound that small sizes break: a least size over 1, a divisor, or a greatest size of under five digits.
_NARROW_ASSUMPTION = re.compile(r"umin = (?![01]\b)|udiv = (?!1\b)|umax = \d{1,4}\b")


def is_stub(name: str, text: str) -> bool:
    """Whether a function is there only to call its asynchronous twin."""
    return f"@{name}{ASYNC}(" in text


def mismatch_between(before: str, after: str) -> str:
    """Why the arguments that two dumps of a function are given may stand for different data."""
    if [*dict.fromkeys(_BOUND.findall(before))] != [*dict.fromkeys(_BOUND.findall(after))]:
        return "its bindings changed, so the arguments may not correspond"
    if _left_out(before) != _left_out(after):
        return "it reads other globals or elided constants now, so the arguments may not correspond"
    return ""


def pairs_by_place(text: str) -> bool:
    """Whether some of its arguments are bindings or missing weights, which only their order identifies."""
    return bool(_BOUND.search(text) or _left_out(text))


def has_elided_constants(text: str) -> bool:
    return any(f'{name}: "0x' not in text for name in _RESOURCE.findall(text))


def _left_out(text: str) -> list[str]:
    """The globals and resources whose elements are not in the text, in the order of their arguments."""
    valued = set(_VALUED_GLOBAL.findall(text))
    names = (loaded or resource for loaded, resource in _WEIGHT.findall(text))
    return [name for name in dict.fromkeys(names) if name not in valued and f'{name}: "0x' not in text]


def assumption_against(text: str, has_zero: bool) -> str:
    """Why a counterexample may be one that the compiler was told cannot occur."""
    if ("?x" in text and _NARROW_ASSUMPTION.search(text)) or (has_zero and re.search(r"umin = [1-9]", text)):
        return "the pass may rely on what util.assume.int says of the sizes, which the check does not keep to"
    return ""
