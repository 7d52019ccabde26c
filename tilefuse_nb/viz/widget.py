"""The widget's Python half. Pointing is handled in the browser; only a new choice comes back for a new page."""

from __future__ import annotations

import uuid
from typing import Any

import anywidget
import traitlets

from tilefuse_nb.errors import Error
from tilefuse_nb.viz import web
from tilefuse_nb.viz.choice import Choice
from tilefuse_nb.viz.history import History
from tilefuse_nb.viz.pages import Page


def failure(error: Exception) -> str:
    return error.message if isinstance(error, Error) else f"drawing failed with {type(error).__name__}: {error}"


class ExplorerWidget(anywidget.AnyWidget):
    _esm = web.script("live.js")
    _css = web.stylesheet()
    looks = traitlets.Dict(web.LOOKS).tag(sync=True)
    page = traitlets.Unicode().tag(sync=True)  # as JSON text, which ipywidgets passes on without searching it
    shows_verdict = traitlets.Bool().tag(sync=True)  # in every view; the Steps view always does
    own_id = traitlets.Unicode().tag(sync=True)  # by which the browser learns whether the kernel is still there

    def __init__(self, page: Page, shows_verdict: bool) -> None:
        id = uuid.uuid4().hex
        super().__init__(model_id=id, own_id=id, page=web.to_json(page.data()), shows_verdict=shows_verdict)
        self._history, self._choice = page.history, page.choice
        self.on_msg(self._answer)

    def output_metadata(self) -> dict[str, Any]:
        """Colab shows the widget only in an output that has this."""
        return self._repr_mimebundle_()[1]  # type: ignore[index]

    def show_page(self, page: Page) -> None:
        self._history = page.history
        self._show(page.choice)

    def turn_to(self, history: History) -> None:
        """Show another history, and keep the user's place."""
        self._history = history
        self._show(self._choice)

    def _show(self, choice: Choice) -> None:
        self.page, self._choice = web.to_json(Page(self._history, choice).data()), choice

    def _answer(self, _widget: object, request: dict[str, Any], _buffers: object) -> None:
        """Every request gets one reply, or the browser would wait for ever."""
        reply, files = {"id": request["id"], "error": "interrupted"}, []
        try:
            if format := request.get("save"):
                from tilefuse_nb.viz.saving import contents

                files.append(contents(self._history, Choice(**request["choice"]), format, request["theme"]))
            else:
                self._show(Choice(**request["choice"]))
            reply["error"] = ""
        except Exception as error:  # an exception here would only reach the log
            reply["error"] = failure(error)
        finally:
            self.send(reply, files)
