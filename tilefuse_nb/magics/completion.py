"""What Tab offers on a magic's line, and in a `%%tileir` or `%%transform` cell."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

from IPython.core.completer import Completion

from tilefuse_nb.api import Program
from tilefuse_nb.errors import Source
from tilefuse_nb.ir import current_context
from tilefuse_nb.ir.dialects.transform import TransformOp
from tilefuse_nb.ir.text.lexer import without_comments
from tilefuse_nb.magics.calls import call_names
from tilefuse_nb.magics.tilehelp import step_names
from tilefuse_nb.placeholders import substituted
from tilefuse_nb.script.pattern_sets import pattern_names
from tilefuse_nb.script.step_table import example_of

_RESULTS = r"%[\w$.#:]+(?:\s*,\s*%[\w$.#:]+)*\s*="
_AT_AN_OP = re.compile(rf"(?:^|[{{:])\s*(?:{_RESULTS}\s*)?$")
_STEP = re.compile(rf"\s*(?:{_RESULTS}\s*)?([\w.]+)")
_IN_PATTERNS = re.compile(r"apply_patterns\s+to\s+%\S+\s*\{[^{}]*$")
_AT_A_TYPE = re.compile(r"(?<!\)):\s*$|\)\s+:\s*$")  # a colon, other than that of `^bb0(…):`
_SIGILS = ("%", "#", "!", "@")
_BUILT_IN = ("!transform.any_op", "!transform.any_value", "#gpu.block", "#gpu.warp", "#gpu.thread")
_KEYWORDS = (
    *("ins", "outs", "indexing_maps", "iterator_types", "affine_map", "iter_args", "shared_outs", "mapping"),
    *("dimensions", "permutation", "tensor", "index", "f16", "bf16", "f32", "f64", "i1", "i8", "i16", "i32", "i64"),
)


class Offer(NamedTuple):
    kind: str  # picks the icon
    names: Iterable[str]


def add_completion(shell: Any, magics: Mapping[str, Any]) -> None:
    """Around the method that front ends call. In IPython 7, which Colab has, a matcher sees only one word."""
    current = shell.Completer.completions
    usual = getattr(current, "without_tilefuse", current)  # after %reload_ext, `current` is an earlier one of these

    def completions(text: str, offset: int) -> Iterator[Completion]:
        before = text[:offset].lstrip()
        *_, word = re.split(r"[^\w.%#!@-]", before[-200:])
        try:
            offer = _offer(before.removesuffix(word), word, shell.user_ns, magics)
        except KeyboardInterrupt:  # the lines above the cursor may take long to run
            return
        if offer and (names := {name for name in offer.names if name.startswith(word)}):
            yield from (Completion(offset - len(word), offset, name, type=offer.kind) for name in sorted(names))
        else:
            yield from usual(text, offset)

    vars(completions)["without_tilefuse"] = usual
    shell.Completer.completions = completions


def _offer(before: str, word: str, namespace: Mapping[str, Any], magics: Mapping[str, Any]) -> Offer | None:
    """`word` is what is being typed, and `before` is the cell up to it."""
    head, has_body, body = before.partition("\n")
    if not (has_body and re.match(r"%%(tileir|transform)\s", before)):
        call = re.match(r"\s*%%?(\w+)\s(.*)", before.rpartition("\n")[2])
        return _arguments(call[1], call[2].split(), word, namespace, magics) if call and call[1] in magics else None
    if body.endswith("${"):
        plain = (name for name, value in namespace.items() if isinstance(value, int | float | str | list))
        return Offer("instance", (name for name in plain if not name.startswith("_") and name != "In"))
    if head.startswith("%%tileir"):
        return _in_payload(body, word)
    program = next((found for name in head.split()[1:] if isinstance(found := namespace.get(name), Program)), None)
    return _in_script(body, word, program, namespace)


def _arguments(
    magic: str, given: list[str], word: str, namespace: Mapping[str, Any], magics: Mapping[str, Any]
) -> Offer | None:
    if magic == "tilehelp":
        return Offer("function", step_names() + pattern_names() + call_names())
    flags = magics[magic].parser._option_string_actions
    if word.startswith("-"):
        return Offer("keyword", flags)
    if given and given[-1] in flags and flags[given[-1]].nargs != 0:
        return Offer("keyword", map(str, flags[given[-1]].choices or ()))
    if magic == "tileir":  # a new name, and then a path, which IPython completes
        return None
    return Offer(
        "instance", (name for name, value in namespace.items() if isinstance(value, Program) and name[0] != "_")
    )


def _in_payload(body: str, word: str) -> Offer:
    if word.startswith(_SIGILS):
        return Offer("instance", [*re.findall(r"[%#!@][\w$.]+", without_comments(body)), *_BUILT_IN])
    if not _AT_AN_OP.search(line := body.rpartition("\n")[2]) or _AT_A_TYPE.search(line):
        return Offer("keyword", _KEYWORDS)
    keywords = _KEYWORDS if word and not line.rstrip().endswith("=") else ()  # an op may go on from the line above
    in_script = word.startswith("transform")
    names = (name for name, kind in current_context().current_ops.items() if issubclass(kind, TransformOp) == in_script)
    return Offer("function", ["return", *names, *keywords])


def _in_script(body: str, word: str, program: Program | None, namespace: Mapping[str, Any]) -> Offer:
    above, _, line = body.rpartition("\n")
    if line.count('"') % 2:
        ops = list(_so_far(program, above, namespace)._module.walk()) if program else []
        if re.search(r'value\s*"$', line):
            return Offer("instance", (str(result).partition("#")[0] for op in ops for result in op.results))
        return Offer("function", (op.title for op in ops) if "ops" in line else ())
    if word.startswith("%"):
        return Offer("instance", _live_handles(program and _so_far(program, above, namespace), above))
    if word.startswith(_SIGILS):
        return _in_payload(body, word)
    if _IN_PATTERNS.search(body):
        return Offer("function", pattern_names())
    if _AT_AN_OP.search(line) and not line.endswith("{"):
        return _in_payload(body, word) if word.startswith("transform") else Offer("function", step_names())
    words = re.findall(r'(?<![\w%."#])[a-z_]{2,}\b', example_of(step[1])) if (step := _STEP.match(line)) else []
    return Offer("keyword", (word for word in words if not current_context().op_named(word, in_script=True)))


def _so_far(program: Program, above: str, namespace: Mapping[str, Any]) -> Program:
    """The program after the lines above the cursor, or as it was if they do not run yet."""
    with suppress(Exception):  # a user's step may raise anything
        return program.transform(substituted(Source(above, "<script>"), namespace), force=True)
    return program


def _live_handles(program: Program | None, above: str) -> list[str]:
    named = {f"%{name}": named.handle for name, named in program._named.items()} if program else {}
    written = [name for results in re.findall(_RESULTS, above) for name in re.findall(r"%[\w$.]+", results)]
    unknown = [name for name in written if name not in named and f"{name}#0" not in named]
    return ["%root", *(name for name, handle in named.items() if not handle.consumed_by), *unknown]
