"""The history of each function in a pass log: what made each version of it, and what the log does not show.

A log does not say which flags made it, nor where one compilation ends. Only a `Before` dump and its `After` twin are
certain to be a pass's input and output. Any other two dumps may have passes, or a new compilation, between them.
"""

from __future__ import annotations

import re
from collections import defaultdict, deque
from collections.abc import Iterator, Mapping, Sequence
from itertools import accumulate, pairwise
from typing import NamedTuple

from tilefuse_nb.errors import Source
from tilefuse_nb.ir import iree
from tilefuse_nb.ir.text.dumps import NAME, Definition, Dump, Header, dumps_in
from tilefuse_nb.ir.text.lexer import tokenize

BEFORE_ALL, AFTER_ALL = "--mlir-print-ir-before-all", "--mlir-print-ir-after-all"
_ONE_THREAD = "--mlir-disable-threading"
_BLOB_USE = re.compile(rf"dense_resource<({NAME})>")


class Cause(NamedTuple):
    """What lies between a dump of a function and the one before."""

    pass_name: str = ""
    missing_flag: str = ""  # with it, the log would show that nothing else does
    doubt: str = ""  # why a difference may be no pass's fault
    is_in_turn: bool = True  # it follows the dump before even if two functions of one name are being compiled


class Function(NamedTuple):
    """One function as one dump shows it."""

    header: Header
    name: str
    text: str  # with the functions, globals and blobs that it needs after it
    line: int
    cause: Cause
    has_failed: bool  # its pass did
    has_namesake: bool  # some dump so far held another function of this name, in another module


class Gap(NamedTuple):
    """A change, or what may be one, that the log gives no way to check."""

    function: str  # "" if it is not of one function
    reason: str
    is_outside_functions: bool = False


class Compilation(NamedTuple):
    line: int
    functions: list[Function]
    gaps: list[Gap]


def compilations_in(log: Source) -> list[Compilation]:
    dumps = _without_printed_modules(dumps_in(log))
    starts = _starts(dumps)
    compilations, openings, earlier = [], set[tuple[str, str]](), dict[str, Definition]()
    for start, end in pairwise([*starts, len(dumps)]):
        openings.add(dumps[start].header[:2])
        history = _History(dumps[start:end], openings, earlier)
        compilations.append(Compilation(dumps[start].header.line, history.functions, history.gaps))
        earlier = history.known
    return compilations


def _running_after(dumps: Sequence[Dump]) -> list[int]:
    """After each dump, how many passes have begun whose end is still to come."""
    return list(accumulate((1 if dump.header.when == "Before" else -1) * bool(dump.twin) for dump in dumps))


def _without_printed_modules(dumps: list[Dump]) -> list[Dump]:
    """A module that is printed while a pass runs is not the output."""
    return [dump for dump, running in zip(dumps, _running_after(dumps)) if dump.header.when != "Output" or not running]


def _starts(dumps: Sequence[Dump]) -> list[int]:
    """Where a compilation starts: after the end of one, or where the first pass is given IR that no pass left."""
    running, starts = _running_after(dumps), [0][: len(dumps)]
    latest: dict[str, Dump] = {}
    openings = {dump.header[:2] for dump in dumps[:1]}
    for number, dump in enumerate(dumps):
        start = number
        if number and dumps[number - 1].is_last and not (running[number - 1] or dump.has_failed):
            openings.add(dump.header[:2])
        elif any(_starts_over(name, latest[name], dump, openings) for name in dump.definitions if name in latest):
            while start > starts[-1] and running[start - 1]:  # other threads have begun on this compilation already
                start -= 1
            if any(not other.definitions.keys().isdisjoint(dump.definitions) for other in dumps[start:number]):
                start = starts[-1]  # no: a pass on this function is still running
        else:
            start = starts[-1]
        if start > starts[-1]:
            starts.append(start)
            latest = {name: other for other in dumps[start:number] for name in other.definitions}
        latest |= dict.fromkeys(dump.definitions, dump)
    return starts


def _starts_over(name: str, last: Dump, dump: Dump, openings: set[tuple[str, str]]) -> bool:
    if last.has_failed:
        return not dump.has_failed
    is_between_passes = (last.header.when, dump.header.when) == ("After", "Before")
    return is_between_passes and dump.header[:2] in openings and _differs(name, last, dump)


def _differs(name: str, first: Dump, second: Dump) -> bool:
    return not _are_alike(first.definitions[name].text, second.definitions[name].text)


def _are_alike(first: str, second: str) -> bool:
    return first == second or _essence(first) == _essence(second)


def _essence(text: str) -> list[str]:
    """A function printed alone and in its module has other value names and locations."""
    numbers: dict[str, int] = {}
    text = re.sub(r"[%^][\w$.-]++", lambda value: f"%{numbers.setdefault(value[0], len(numbers))}", text)
    return [token.text for token in tokenize(text)]


class _Track:
    """The dumps of one name."""

    def __init__(self) -> None:
        self.coming: deque[Dump] = deque()
        self.last: Dump | None = None
        self.running: list[Dump] = []  # the `Before` dumps whose twin is still to come, outermost first
        self.passes: set[str] = set()
        self.made_by = ""  # the pass that made it, if it is a dispatch
        self.turns: set[tuple[str, str]] = set()  # which pass followed which, since the first pass last came round
        self.earlier_turns = self.turns  # the same for the round before


class _History:
    """Of one compilation."""

    def __init__(self, dumps: Sequence[Dump], openings: set[tuple[str, str]], earlier: Mapping[str, Definition]):
        self.functions: list[Function] = []
        self.gaps: list[Gap] = []
        self.openings, self.earlier = openings, earlier
        self.tracks: defaultdict[str, _Track] = defaultdict(_Track)
        self.repeated: set[str] = set()
        self.launches: dict[str, str] = {}  # a function that is dumped alone is launched as its last module said
        self.shows_idle_passes = False  # so it was not made with --mlir-print-ir-after-change
        self.first_module = next((dump for dump in dumps if not dump.is_lone), dumps[0])
        self.last_module_line = 0
        for dump in dumps:
            for name, definition in dump.definitions.items():
                if name not in self.tracks and dump.header.line > self.first_module.header.line:
                    self.tracks[name].made_by = dump.header.pass_name * iree.is_kernel(definition.text)
                self.tracks[name].coming.append(dump)
        # A function that is dumped alone needs its callees and constants, which the log may show only later.
        self.blobs = {name: blob for dump in reversed(dumps) for name, blob in dump.blobs.items()}
        self.known = {
            name: first.definitions[name]
            for name, track in self.tracks.items()
            if (first := track.coming[0]).is_lone or not first.definitions[name].is_function
        }
        for dump in dumps:
            self._read(dump)
        self._note_missing_outputs(dumps[-1])

    def _read(self, dump: Dump) -> None:
        self.blobs |= dump.blobs
        self.launches |= dump.launches
        self.repeated |= dump.repeated
        self._note_losses(dump)
        if dump.header.when == "Output" and not self._is_news(dump):
            return
        self._learn(dump)
        scope = self.known if dump.is_lone else dump.definitions
        causes = {name: self._cause(name, dump) for name in dump.definitions}
        for name, needed in _entry_points(scope, self.earlier if dump.is_lone else {}):
            if shown := [other for other in needed if other in dump.definitions and needed[other].is_function]:
                self._add(name, needed, shown, dump, causes)
        for name in dump.definitions:
            self._advance(self.tracks[name], dump)

    def _is_news(self, output: Dump) -> bool:
        lasts = {name: self.tracks[name].last for name in output.definitions}
        return any(not last or last.header.when == "Before" or _differs(n, last, output) for n, last in lasts.items())

    def _learn(self, dump: Dump) -> None:
        if dump.is_lone:
            # A pass on the module may have changed a function and its callers together, so take all or none of them.
            for name, track in self.tracks.items():
                last, coming = track.last, track.coming and track.coming[0]
                if last and coming and not last.is_lone and last.header.when == coming.header.when == "Before":
                    self.known[name] = (coming if coming.is_lone else last).definitions[name]
        else:  # a module holds all the callers of its functions
            shown = dump.definitions.keys()
            self.known = {name: known for name, known in self.known.items() if shown.isdisjoint(known.uses)}
            self.last_module_line = dump.header.line
        self.known |= dump.definitions

    def _add(
        self, name: str, needed: Mapping[str, Definition], shown: list[str], dump: Dump, causes: Mapping[str, Cause]
    ) -> None:
        lasts = {other: last for other in shown if (last := self.tracks[other].last)}
        changed = (other for other, last in lasts.items() if len(shown) == 1 or _differs(other, last, dump))
        cause = causes[next(changed, shown[0])]
        if needed[name].is_private and any(d.is_function and not d.is_private for d in dump.definitions.values()):
            cause = cause._replace(
                doubt=cause.doubt or "it is private and never called, so a pass may treat it as dead"
            )
        has_namesake = any(other in self.repeated and needed[other].is_function for other in needed)
        text = "\n".join(definition.text for definition in needed.values())
        if name in self.launches and iree.needs_launch(text):
            text += "\n" + self.launches[name]
        text += _metadata(text, self.blobs)
        label = name.removesuffix(iree.ASYNC)
        self.functions.append(
            Function(dump.header, label, text, needed[name].line, cause, dump.has_failed, has_namesake)
        )

        is_first = dump.header[:2] in self.openings or not any(self.tracks[other].last for other in dump.definitions)
        if dump.header.when == "After" and not (dump.twin or lasts or dump.has_failed) and is_first:
            reason = f"{dump.header.pass_name} is not checked, because the log lacks its input: add {BEFORE_ALL}"
            self.gaps.append(Gap(label, reason))

    def _cause(self, name: str, dump: Dump) -> Cause:
        track, (when, pass_name, _) = self.tracks[name], dump.header
        last, running = track.last, track.running
        if dump.is_torn or (last and last.is_torn):
            return Cause(doubt=f"two threads printed at once: add {_ONE_THREAD}")
        if when == "After" and dump.twin and name in dump.twin.definitions:
            return Cause(pass_name, is_in_turn=running == [dump.twin] and last is dump.twin)
        if not last:
            return Cause(pass_name if when == "After" else "")
        if when == "Before" and running and (last is running[-1] or last.header.when == "After"):
            is_alike = running[-1].is_lone == dump.is_lone and not dump.has_module_scope
            doubt = f"it may be a function of the same name in another module: add {_ONE_THREAD}"
            return Cause(running[-1].header.pass_name, doubt=doubt * is_alike, is_in_turn=not is_alike)
        if (last.header.when, when) == ("After", "Before"):
            remedy = f"put a `// -----` line between runs, or add {BEFORE_ALL} {AFTER_ALL}"
            return Cause(doubt=f"another run may start here, or a pass has no dump: {remedy}")
        if when == "Output":
            return Cause(last.header.pass_name if last.header.when == "Before" else "", AFTER_ALL)

        # Only one side of each pass is dumped.
        maker, flag = (pass_name, BEFORE_ALL) if when == "After" else (last.header.pass_name, AFTER_ALL)
        is_in_turn = (last.header.pass_name, pass_name) in track.earlier_turns
        # If only passes that changed something are dumped, a compilation can start with any of them.
        may_be_first = when == "After" and not self.shows_idle_passes and pass_name in track.passes and not is_in_turn
        may_be_first &= track.made_by in (
            "",
            pass_name,
        )  # or else any compilation would have to make the function first
        if dump.header[:2] in self.openings or may_be_first:
            return Cause(maker, flag, f"another compilation may start here, or a pass has no dump: add {flag}")
        return Cause(maker, flag, is_in_turn=is_in_turn)

    def _advance(self, track: _Track, dump: Dump) -> None:
        if dump.header[:2] in self.openings:
            track.earlier_turns, track.turns = track.turns, set()
        elif track.last:
            track.turns.add((track.last.header.pass_name, dump.header.pass_name))
        if dump.header.when == "After" and track.last and not self.shows_idle_passes:
            before = track.last.definitions
            self.shows_idle_passes = all(n in before and before[n].text == d.text for n, d in dump.definitions.items())
        if dump.twin and dump.header.when == "Before":
            track.running.append(dump)
        elif dump.twin in track.running:
            track.running.remove(dump.twin)
        track.coming.popleft()
        track.passes.add(dump.header.pass_name)
        track.last = dump

    def _note_losses(self, dump: Dump) -> None:
        """What a pass did that no comparison of two functions will see."""
        when, pass_name, line = dump.header
        if dump.is_cut:
            self.gaps.append(Gap("", f"The dump at line {line} ({when} {pass_name}) is cut off"))
        elif dump.is_torn:
            self.gaps.append(Gap("", f"The dump at line {line} breaks into another: add {_ONE_THREAD}"))
        elif dump.has_failed:
            self.gaps.append(Gap("", f"{pass_name} failed, so the dump at line {line} is not checked"))
        elif when == "Output" or (when == "After" and dump.twin and not (dump.twin.is_cut or dump.twin.is_torn)):
            before, maker = dump.twin or self.first_module, pass_name or "A pass"
            latest = {name: track.last.definitions[name] for name, track in self.tracks.items() if track.last}
            for name, definition in (before.definitions if dump.twin else latest).items():
                if name not in dump.definitions:
                    self.known.pop(name, None)
                    self.tracks[name].last, self.tracks[name].running = None, []
                    is_renamed = {name + iree.ASYNC, name.removesuffix(iree.ASYNC)} & dump.definitions.keys()
                    is_renamed |= {name} & {*map(iree.earlier_name, dump.definitions)}
                    if definition.is_function and not (definition.is_private or is_renamed):
                        reason = f"{maker} removed or renamed @{name}, so the dump at line {line} has none to compare"
                        self.gaps.append(Gap(name.removesuffix(iree.ASYNC), reason))
            if not before.is_lone and not _are_alike("\n".join(before.loose_ops), "\n".join(dump.loose_ops)):
                self.gaps.append(Gap("", f"{maker} changed ops outside any function, which are not checked", True))

    def _note_missing_outputs(self, final: Dump) -> None:
        unfinished = [
            (name, last)
            for name, needed in _entry_points(self.known, {})
            for other in needed
            if (last := self.tracks[other].last) and last.header.when == "Before" and needed[other].is_function
            if not (needed[name].is_private and last.header.line < self.last_module_line)  # a pass erased it
        ]
        if final.is_before_crash:
            passes = " or ".join(dict.fromkeys(last.header.pass_name for _, last in unfinished))
            where = f"in {passes}" if passes else f"after {final.header.pass_name}"
            self.gaps.append(Gap("", f"The compiler crashed {where}"))
            return
        remedy = f"add {AFTER_ALL}"
        if any(function.header.when == "After" for function in self.functions):
            remedy = f"give the whole log, made with {AFTER_ALL} and without --mlir-print-ir-after-change"
        for name, last in dict.fromkeys(unfinished):
            reason = f"{last.header.pass_name} is not checked, because the log lacks its output: {remedy}"
            self.gaps.append(Gap(name.removesuffix(iree.ASYNC), reason))


def _entry_points(
    scope: Mapping[str, Definition], fallback: Mapping[str, Definition]
) -> Iterator[tuple[str, dict[str, Definition]]]:
    """Each with all that it needs. A private function is checked through those that call it."""
    called = {name for caller, definition in scope.items() for name in definition.uses if name != caller}
    functions = {name: definition for name, definition in scope.items() if definition.is_function}
    reached: set[str] = set()
    # Private functions that only call each other come last, so that the first of them stands for all.
    for name in sorted(functions, key=lambda name: functions[name].is_private and name in called):
        if functions[name].is_private and name in reached:
            continue
        needed, names = {name: scope[name]}, [name]
        for user in names:
            for used in needed[user].uses:
                if used not in needed and (found := scope.get(used) or fallback.get(used)):
                    needed[used] = found
                    names.append(used)
        reached.update(names)
        yield name, needed


def _metadata(text: str, blobs: dict[str, str]) -> str:
    used = [blobs[name] for name in dict.fromkeys(_BLOB_USE.findall(text)) if name in blobs]
    return "\n{-#\ndialect_resources: { builtin: {\n" + ",\n".join(used) + "\n} }\n#-}" if used else ""
