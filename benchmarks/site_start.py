"""Lesson 1's first live picture should appear within 20 s of opening its page, with nothing cached.

The peer is a cell that adds two numbers, in the same site: all of that time is JupyterLite's own start.
Give it the folder of a site from `tilefuse site`. It is served on localhost, so no time goes on the network.
"""

from __future__ import annotations

import statistics
import sys
import threading
import time
from collections.abc import Callable
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from importlib import import_module
from pathlib import Path

from playwright.sync_api import Page

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
support = import_module("lab_support")

RUNS, LIMIT = 3, 20
LESSON = "lab/index.html?path=01-tile-and-fuse-a-dense-layer.ipynb"
HAS_KERNEL = "window.jupyterapp?.shell.currentWidget?.sessionContext?.session?.kernel"
RUN_CELLS = """([first, count]) => {
  const notebook = jupyterapp.shell.currentWidget.content;
  if (first) notebook.widgets[1].model.sharedModel.setSource(first);
  notebook.activeCellIndex = count;
  void jupyterapp.commands.execute("notebook:run-all-above");
}"""


class Counting(SimpleHTTPRequestHandler):
    sent = 0

    def log_message(self, *_: object, **__: object) -> None:
        path = Path(self.translate_path(self.path))
        Counting.sent += path.stat().st_size if path.is_file() else 0


def lesson(first: str, cells: int, awaited: str, page: Page, site: str) -> None:
    page.goto(site + LESSON)
    page.wait_for_function(f"!!{HAS_KERNEL}")
    page.evaluate(RUN_CELLS, [first, cells])
    page.wait_for_selector(awaited, state="attached")


def playground(page: Page, site: str) -> None:
    page.goto(f"{site}playground/")
    page.wait_for_selector(".tf-verdict.tf-same")


VISITS: dict[str, Callable[[Page, str], None]] = {
    "lesson 1's first live picture": partial(lesson, "", 4, ".tf-canvas svg"),
    "a cell that adds two numbers": partial(lesson, "40 + 2", 2, ".jp-OutputArea-output:has-text('42')"),
    "the playground's verdict": playground,
}


def main(folder: str) -> None:
    server = ThreadingHTTPServer(("127.0.0.1", 0), partial(Counting, directory=folder))
    threading.Thread(target=server.serve_forever, daemon=True).start()
    for name, visit in VISITS.items():
        times = []
        for _ in range(RUNS):
            with support.browser() as chromium:
                page, Counting.sent, start = support.new_page(chromium, []), 0, time.perf_counter()
                visit(page, f"http://127.0.0.1:{server.server_port}/")
                times.append(time.perf_counter() - start)
        print(f"{name}: {statistics.median(times):.1f} s, {max(times):.1f} at worst; {Counting.sent / 1e6:.0f} MB")
    print(f"The target for the first is {LIMIT} s.")


if __name__ == "__main__":
    main(sys.argv[1])
