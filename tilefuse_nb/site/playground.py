"""The playground's Python half, which web/worker.js calls. Its texts may come from a link, so they are only parsed."""

from __future__ import annotations

import json
from collections.abc import Callable
from functools import lru_cache
from typing import Any

from tilefuse_nb import hints
from tilefuse_nb.api import check, parse
from tilefuse_nb.checking.verdict import Verdict
from tilefuse_nb.errors import Error
from tilefuse_nb.exploring import is_slow_to_check, opening, script_stages
from tilefuse_nb.lineage import Lineage
from tilefuse_nb.logs import is_log
from tilefuse_nb.viz import web
from tilefuse_nb.viz.choice import Choice
from tilefuse_nb.viz.history import History
from tilefuse_nb.viz.pages import Page
from tilefuse_nb.viz.saving import contents

_MOST_NOTES = 20


class Playground:
    """Each public method is a request of the page's. `check` follows `apply`, so that the picture need not wait."""

    _lineage: Lineage
    _history: History

    def answer(self, request: str) -> str | bytes:
        """A file, or JSON. An `error` in that has the pane and the line where it is known."""
        name, arguments = json.loads(request)
        methods: dict[str, Callable[..., Any]] = {f.__name__: f for f in (self.apply, self.check, self.turn, self.save)}
        try:
            with hints.shown_in("playground"):
                answer = methods[name](*arguments)
        except Error as error:
            answer = {"error": str(error), "pane": error._location and error._location.source.name, "line": error.line}
        except Exception as error:
            answer = {"error": f"error: the playground failed with {type(error).__name__}: {error}"}
        return answer if isinstance(answer, bytes) else web.to_json(answer)

    def apply(self, program: str, script: str, force: bool, view: str) -> dict[str, Any]:
        if is_log(program):
            raise Error("this is a pass log", hint="Paste one of its dumps. In a notebook, `%%tileir` checks them all.")
        before = after = parse(program, name="program")
        if not before._module.body.first:
            raise Error(
                "there is no function", hint="A program looks like `func.func @main(%x: …) -> … { … return … }`."
            )
        if before.has_script:
            after = after.transform(force=force)
        if script.strip():
            after = after.transform(script, force=force, name="script")
        self._lineage, self._compare = Lineage(after), lru_cache(1)(check)
        notes = [str(note) for each in self._lineage.programs for note in each.notes]
        check_is = "needless" if after is before else "slow" if is_slow_to_check(before) else "quick"
        return {"page": self._open(None, view), "notes": notes[:_MOST_NOTES], "check_is": check_is}

    def check(self, view: str) -> dict[str, Any]:
        return {"page": self._open(self._lineage.judged(self._compare), view)}

    def turn(self, choice: dict[str, Any]) -> dict[str, Any]:
        return {"page": Page(self._history, Choice(**choice)).data()}

    def save(self, choice: dict[str, Any], format: str, theme: str) -> bytes:
        return contents(self._history, Choice(**choice), format, theme)

    def _open(self, verdict: Verdict | None, view: str) -> dict[str, Any]:
        page = opening(script_stages(self._lineage, verdict, self._compare), Choice(view))
        self._history = page.history
        return page.data()
