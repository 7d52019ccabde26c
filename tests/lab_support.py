"""A real JupyterLab on localhost, and Chromium to drive it."""

import json
import os
import secrets
import subprocess
import sys
import time
from contextlib import contextmanager

import nbformat
import pytest
from playwright.sync_api import expect, sync_playwright
from support import require

PATIENCE = 120  # seconds; only a failure waits this long
_QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]
_ONLY_LOCALHOST = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
IS_IDLE = "window.jupyterapp?.shell.currentWidget?.sessionContext?.session?.kernel?.status === 'idle'"


@contextmanager
def browser():
    chromium = require("chromium")
    expect.set_options(timeout=PATIENCE * 1000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=[*_QUIET, _ONLY_LOCALHOST])


def new_page(chromium, errors):
    """A page that adds its console errors and uncaught exceptions to `errors`."""

    def note(error):
        # The `site` extra installs JupyterLite's kernel, which says in JupyterLab that it cannot load there.
        if not error.startswith("Error: Shared module @jupyterlite/"):
            errors.append(error)

    page = chromium.new_page(viewport={"width": 1400, "height": 1000})
    page.set_default_timeout(PATIENCE * 1000)
    page.on("pageerror", lambda error: note(f"{error.message} {error.stack}"))
    page.on("console", lambda log: log.type == "error" and note(f"{log.text} {log.location}"))
    return page


class Lab:
    def __init__(self, chromium, port, token):
        self.chromium, self.errors, self._port, self._token = chromium, [], port, token

    def open(self, notebook, on_socket=lambda socket: None):
        """A page with the notebook open and its kernel idle."""
        page = new_page(self.chromium, self.errors)
        page.on("websocket", on_socket)
        workspace = secrets.token_hex(4)  # of its own, or earlier pages' notebooks would open too
        page.goto(f"http://127.0.0.1:{self._port}/lab/workspaces/{workspace}/tree/{notebook}?token={self._token}")
        page.wait_for_function(IS_IDLE)
        return page


@contextmanager
def lab(folder, python=sys.executable):
    """JupyterLab, serving `folder`."""
    token = secrets.token_hex()
    with browser() as chromium:
        server = _start(folder, token, python)
        try:
            yield Lab(chromium, _port_of(server, folder), token)
        finally:
            server.terminate()
            server.wait()


def run_all(page):
    """Run every cell, and wait for the last."""
    page.evaluate("async () => { await jupyterapp.commands.execute('notebook:run-all-cells') }")


def write_notebook(path, *cells):
    kernel = {"name": "python3", "display_name": "Python 3", "language": "python"}
    code = [nbformat.v4.new_code_cell(cell) for cell in cells]
    nbformat.write(nbformat.v4.new_notebook(cells=code, metadata={"kernelspec": kernel}), path)


def _start(folder, token, python):
    """A server on a free port, which neither reads nor writes the user's own settings."""
    homes = ("JUPYTER_CONFIG_DIR", "JUPYTER_DATA_DIR", "JUPYTER_RUNTIME_DIR", "IPYTHONDIR")
    environment = os.environ | {name: str(folder / f".{name}") for name in homes} | {"JUPYTER_TOKEN": token}
    flags = [
        *("--no-browser", "--allow-root", "--ip=127.0.0.1", "--port=0", "--LabApp.expose_app_in_browser=True"),
        *("--LabApp.news_url=None", "--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate"),
        "--LabApp.extension_manager=readonly",
    ]
    settings = folder / ".JUPYTER_CONFIG_DIR/lab/user-settings/@jupyterlab"
    for plugin, values in {
        "notebook-extension/tracker": {"windowingMode": "none"},  # or cells out of view are not in the page
        "apputils-extension/notification": {"fetchNews": "false"},
    }.items():
        (file := settings / f"{plugin}.jupyterlab-settings").parent.mkdir(parents=True)
        file.write_text(json.dumps(values))
    return subprocess.Popen([python, "-m", "jupyterlab", *flags], cwd=folder, env=environment)


def _port_of(server, folder):
    deadline = time.monotonic() + PATIENCE
    while server.poll() is None and time.monotonic() < deadline:
        for file in (folder / ".JUPYTER_RUNTIME_DIR").glob("jpserver-*.json"):
            if (text := file.read_text()).endswith("}"):
                return json.loads(text)["port"]
        time.sleep(0.1)
    pytest.fail("JupyterLab did not start")
