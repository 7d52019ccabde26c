"""From a choice to a page: the scene of its view, and the panes beside it."""

from __future__ import annotations

from contextlib import suppress
from functools import cached_property
from typing import Any

from tilefuse_nb.errors import Error
from tilefuse_nb.interpreter.data import within_memory
from tilefuse_nb.viz.choice import CLOSED, Choice
from tilefuse_nb.viz.history import History
from tilefuse_nb.viz.scene import VALUE, Control, Scene
from tilefuse_nb.viz.views import VIEWS
from tilefuse_nb.viz.views.interface import View, ViewState

TABS = {**VIEWS, CLOSED: View(lambda scene, state: None, settings=())}
_UNSENT = ("words", "facts", "positions", "marker")


class Page(ViewState):
    def __init__(self, history: History, choice: Choice) -> None:
        super().__init__(history, choice, TABS[choice.view])
        if choice.view == CLOSED:
            self.script, self.nest, self.scene = [], [], Scene("")

    @cached_property
    def scene(self) -> Scene:
        """A view that does not apply says why."""
        title = self.subject.label(self.op) if self.view.is_of_op and self.subject and self.op else self.stage.text
        try:
            with within_memory("the picture"):
                self.view.draw(scene := Scene(title), self)
        except Error as error:
            scene = Scene(title, notes=[f"No {self.choice.view} view here: {error.message}. {error.hint}".strip()])
        with suppress(Error):
            self._offer_sizes(scene)
        return scene

    def _offer_sizes(self, scene: Scene) -> None:
        if self.subject and self.op and not self.view.is_listing and (sizes := self.subject.open_sizes(self.op)):
            for name, size in sizes.items():
                patch = {"sizes": {**sizes, name: VALUE}, "time": None}
                scene.controls.append(Control("whole number", name, size, patch=patch))
            scene.notes.append("Drawn with " + ", ".join(f"{name} = {size}" for name, size in sizes.items()) + ".")
            if self.view.is_of_op:
                read = self.subject.trace(self.op).from_data
                scene.notes += [f"{name} comes from data, so it may differ between iterations." for name in read]

    def data(self) -> dict[str, Any]:
        """For the browser. web/explorer.js repeats the type."""
        scene, verdict = self.scene, self.verdict
        shown = Scene(scene.title, notes=scene.notes) if self.view.is_listing else scene
        return {
            "choice": {name: value for name, value in self.choice._asdict().items() if value is not None},
            "verdict": None if verdict is None else [verdict.status, str(verdict)],
            "panes": {"script": self.script, "nest": self.nest, "ir": self.ir},
            "scene": {name: value for name, value in vars(shown).items() if name not in _UNSENT},
        }
