"""From a choice to a page: the scene of its view, and the panes beside it."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress
from functools import cached_property, lru_cache
from typing import Any

from tilefuse_nb.analysis.symbol_table import function_of
from tilefuse_nb.errors import Error
from tilefuse_nb.ir.nodes import Op
from tilefuse_nb.viz.choice import CLOSED, NEW_STEP, Choice, within
from tilefuse_nb.viz.history import History, Stage
from tilefuse_nb.viz.listings import Row, ir_rows, nest_rows, script_rows
from tilefuse_nb.viz.scene import VALUE, Control, Scene, menu
from tilefuse_nb.viz.subject import Originals, Subject, originals_in
from tilefuse_nb.viz.views import cost, fusion, memory, steps, threads, tiles
from tilefuse_nb.viz.views.faults import Fault, sizes_of

_UNSENT = ("words", "facts", "stands", "marker")
_KEPT_PROGRAMS = 32
_COSTED_STEPS = 24
_COSTED_OPS = 1000  # in all the steps of one table


class Book:
    """A history, and what its pages share."""

    def __init__(self, history: History, sizes: Mapping[str, int], opens_at: int = -1) -> None:
        self.history, self.sizes, self.opens_at = history, sizes, opens_at % len(history.stages)
        originals: Originals = {}
        with suppress(Error):
            originals = originals_in(history.stages[0].module())
        self._subject = lru_cache(_KEPT_PROGRAMS)(lambda stage, sizes: Subject(stage.module(), dict(sizes), originals))
        self.accesses = lru_cache(2)(
            lambda subject, function: history.accesses(subject.module, function, subject.sizes)
        )

    def subject(self, stage: Stage, sizes: Mapping[str, int]) -> Subject:
        return self._subject(stage, tuple(sizes.items()))


class Page:
    def __init__(self, book: Book, choice: Choice) -> None:
        self.book, self.choice, self.stages = book, choice, book.history.stages
        self.step = within(choice.step, len(self.stages), book.opens_at)
        rewrites = self.stages[self.step].rewrites
        self.rewrite = within(choice.rewrite, len(rewrites)) if rewrites and choice.rewrite is not None else None
        self.stage = self.stages[self.step] if self.rewrite is None else rewrites[self.rewrite]
        self.verdict = self.stage.checked() if choice.view == "steps" else self.stage.verdict
        self._finding = next(iter(self.verdict.findings), None) if self.verdict is not None else None
        self.subject, self._unreadable = None, None
        try:
            failing = sizes_of(self.stage.module(), self._finding) if self._finding else {}
            self.sizes = {**book.sizes, **failing, **(choice.sizes or {})}
            self.subject = book.subject(self.stage, self.sizes)
        except Error as error:
            self._unreadable = error

    @cached_property
    def fault(self) -> Fault | None:
        """The counterexample holds only at the sizes where it was found."""
        is_drawn = self.subject and self.subject.ops and not self.choice.sizes
        return Fault(self.subject, self._finding) if self.subject and self._finding and is_drawn else None

    @cached_property
    def op(self) -> Op | None:
        subject, choice = self.subject, self.choice
        if not subject or not subject.ops:
            return None
        if choice.op is not None:
            return subject.ops[within(choice.op, len(subject.ops))]
        op = self.fault.op if self.fault else subject.most_telling(() if choice.step is None else self.stage.touched)
        return fusion.last_consumer(subject, op) if choice.view == "fusion" else op

    @cached_property
    def script(self) -> list[Row]:
        if len(self.stages) == 1 or self.choice.view == CLOSED:
            return []
        return script_rows(self.stages, self.step, self.rewrite, self.subject, self.choice.view == "steps")

    @cached_property
    def nest(self) -> list[Row]:
        if not self.subject or self.choice.view == CLOSED:
            return []
        return nest_rows(self.subject, None if self.choice.view == "steps" else self.op)

    @cached_property
    def ir(self) -> list[Row]:
        is_wanted = self.choice.view == "steps" and bool(self.script or not self.nest)
        if not self.subject or not (is_wanted if self.choice.shows_ir is None else self.choice.shows_ir):
            return []
        earlier = None
        if self.stage.earlier and self.choice.view == "steps":
            with suppress(Error):
                earlier = self.book.subject(self.stage.earlier, self.sizes)
        return ir_rows(self.subject, earlier)

    @cached_property
    def scene(self) -> Scene:
        """A view that does not apply says why."""
        if self.choice.view == CLOSED:
            return Scene("")
        is_of_op = self.choice.view not in ("steps", "cost")
        title = self.subject.label(self.op) if is_of_op and self.subject and self.op else self.stage.text
        scene = Scene(title)
        try:
            self._draw(scene)
        except Error as error:
            why = f"No {self.choice.view} view here: {error.message}. {error.hint}".strip()
            scene = Scene(title, notes=[why])
        with suppress(Error):
            self._offer_sizes(scene)
        return scene

    def _draw(self, scene: Scene) -> None:
        subject, op, choice = self.subject, self.op, self.choice
        if choice.view == "steps":
            steps.draw(scene, self.script, self.nest, self.ir)
            scene.words += [self.verdict.headline] if self.verdict is not None else []
        if self._unreadable:
            raise self._unreadable
        if choice.view == "steps":
            return
        if not subject or not op or not (function := function_of(op)):
            raise Error("the program has no linalg op")
        if choice.view == "tiles":
            fault = self.fault if self.fault and self.fault.op is op else None
            if fault and fault.selections and choice.at is None:
                choice = choice._replace(at=fault.selections[0])
            tiles.draw(scene, subject, op, choice, fault)
        elif choice.view == "fusion":
            fusion.draw(scene, subject, op, choice)
        elif choice.view == "threads":
            threads.draw(scene, subject, op, choice)
        elif choice.view == "memory":
            memory.draw(scene, subject, op, choice, self.book.accesses(subject, function))
        else:
            self._draw_cost(scene, subject, function)

    def _offer_sizes(self, scene: Scene) -> None:
        if self.subject and self.op and self.choice.view != "steps" and (sizes := self.subject.open_sizes(self.op)):
            for name, size in sizes.items():
                patch = {"sizes": {**sizes, name: VALUE}, "time": None}
                scene.controls.append(Control("whole number", name, size, patch=patch))
            scene.notes.append("Drawn with " + ", ".join(f"{name} = {size}" for name, size in sizes.items()) + ".")
            if self.choice.view != "cost":
                read = self.subject.trace(self.op).from_data
                scene.notes += [f"{name} comes from data, so it may differ between iterations." for name in read]

    def _draw_cost(self, scene: Scene, subject: Subject, function: Op) -> None:
        name = function.attributes["sym_name"]
        scene.title = f"cost of @{name}"

        def row(stage: Stage, number: int | None) -> cost.Row:
            own = self.book.subject(stage, self.sizes)
            namesakes = [other for other in own.functions if other.attributes["sym_name"] == name]
            if not (functions := namesakes or own.functions * (stage is rival and len(own.functions) == 1)):
                raise Error(f"the other program has no function @{name}")
            account = own.account(functions[0])
            loops = {id(level): [own.link(op)] * (own is subject) for op, level in account.levels.items() if op in own}
            pick = None if number is None else {**NEW_STEP, "step": number}
            links = [loops.get(id(level), []) for level in account.cost.levels]
            return cost.Row(stage.brief, account.cost, [f"step{number}"], links, pick)

        rival, count = self.book.history.rival, max(2, min(_COSTED_STEPS, _COSTED_OPS // len(subject.ops)))
        first = max(0, min(self.step - count // 2, len(self.stages) - count))
        beside = None if self.choice.beside is None else within(self.choice.beside, len(self.stages))
        rows: dict[int | None, cost.Row] = {}
        for number in sorted(
            {*range(len(self.stages))[first : first + count], self.step if beside is None else beside}
        ):
            if number == self.step:
                rows[number] = row(self.stage, number)
                continue
            with suppress(Error):  # a step that cannot be counted has no row
                made, last = row(self.stages[number], number), next(reversed(rows.values()), None)
                if number == beside or not last or made.cost != last.cost:
                    rows[number] = made
        options = [(row.name, {"beside": number}) for number, row in rows.items()]
        place = list(rows).index(beside) + 1 if beside in rows and beside is not None else 0
        if rival:
            rows[None] = row(rival, None)
        if len(rows) > 1:
            scene.controls.append(
                menu("beside", [(rival.brief if rival else "nothing", {"beside": None}), *options], place)
            )
        other = None if beside == self.step else rows.get(beside)
        cost.draw(scene, list(rows.values()), rows[self.step], other, self.choice.roofline)

    def data(self) -> dict[str, Any]:
        """For the browser. web/explorer.js repeats the type."""
        scene, verdict = self.scene, self.verdict
        is_panes = self.choice.view == "steps"
        shown = Scene(scene.title, notes=scene.notes) if is_panes else scene
        return {
            "choice": {name: value for name, value in self.choice._asdict().items() if value is not None},
            "verdict": None if verdict is None else [verdict.status, str(verdict)],
            "panes": {"script": self.script, "nest": self.nest, "ir": self.ir},
            "scene": {name: value for name, value in vars(shown).items() if name not in _UNSENT},
        }
