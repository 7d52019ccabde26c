"""IREE's dumps as plain MLIR. Nothing outside this package knows about IREE's runtime."""

from __future__ import annotations

import re

from tilefuse_nb.ir.iree.dispatches import drop_unused_scalars
from tilefuse_nb.ir.iree.stand_ins import ADVICE, ASYNC, WRAPPERS, with_packed_bools, without_assumptions
from tilefuse_nb.ir.iree.unwrapping import unwrap

__all__ = [
    "ADVICE",
    "ASYNC",
    "LAUNCH_OPS",
    "WRAPPERS",
    "assumption_against",
    "drop_unused_scalars",
    "earlier_name",
    "has_elided_constants",
    "is_kernel",
    "is_stub",
    "mismatch_between",
    "needs_launch",
    "pairs_by_place",
    "unwrap",
    "with_packed_bools",
    "without_assumptions",
]

LAUNCH_OPS = r"\w+\.executable\.export|iree_codegen\.dispatch_config"  # they say how to launch, and compute no result
_BOUND = re.compile(
    r"binding\((?P<number>\d+)\)(?:[^:\n]*?offset\((?P<offset>%\w+))?"
    r"|binding\.subspan (?P<buffer>%\w+)(?:\[(?P<start>%\w+))?|(?P<tensor>%\w+): !\w+\.dispatch\.tensor"
)
_BUFFER_ARGUMENT = re.compile(r"(%\w+): !(?:stream\.binding|\w+\.dispatch\.tensor)")
_CONSTANT = re.compile(r"(%\w+) = arith\.constant (\d+) : index")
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
    if not _are_same_places(_places(before), _places(after)):
        return "its bindings changed, so the arguments may not correspond"
    if _left_out(before) != _left_out(after):
        return "it reads other globals or elided constants now, so the arguments may not correspond"
    return ""


def _places(text: str) -> list[tuple[str, str]]:
    """The number of each argument's binding, and its offset there: a number, or the name of a value."""
    numbers = {name: str(number) for number, name in enumerate(_BUFFER_ARGUMENT.findall(text))}
    constants, places = dict[str, str](_CONSTANT.findall(text)), list[tuple[str, str]]()
    for bound in _BOUND.finditer(text):
        offset, buffer = bound["offset"] or bound["start"] or "0", bound["buffer"] or bound["tensor"]
        places.append((bound["number"] or numbers.get(buffer, buffer), constants.get(offset) or offset))
    return list(dict.fromkeys(places))


def _are_same_places(old: list[tuple[str, str]], new: list[tuple[str, str]]) -> bool:
    """An offset that the host computes is the host's to get right."""
    bindings = [binding for binding, _ in old]
    offsets = [(a, b) for (_, a), (_, b) in zip(old, new)]
    return bindings == [binding for binding, _ in new] and all(
        a == b or ("%" in a and "%" in b) or ("%" in a + b and bindings.count(binding) == 1)
        for binding, (a, b) in zip(bindings, offsets)
    )


def is_kernel(text: str) -> bool:
    """Whether a function is a dispatch, and not host code."""
    return bool(_BOUND.search(text.partition("\n")[0]) or "binding.subspan" in text)


def needs_launch(text: str) -> bool:
    """Whether a function asks which workgroup or thread runs it."""
    return "hal.interface.workgroup." in text or ("gpu.thread_id" in text and is_kernel(text))


def earlier_name(name: str) -> str:
    """A dispatch is named after its ops one pass after it is made."""
    return found[0] if (found := re.match(r".*?_dispatch_\d+(?=_)", name)) else name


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
