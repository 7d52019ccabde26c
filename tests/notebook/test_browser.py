"""The first notebook in a real JupyterLab, in Chromium."""

import json
import os
import secrets
import shutil
import subprocess
import sys
import time
from pathlib import Path

import pytest
from playwright.sync_api import expect, sync_playwright
from support import require

(NOTEBOOK,) = (Path(__file__).parents[2] / "notebooks").glob("01*.ipynb")
PATIENCE = 120  # seconds; only a failure waits this long
QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]


def start_lab(folder, token):
    """A server on a free port of localhost, which neither reads nor writes the user's own settings."""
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
    return subprocess.Popen([sys.executable, "-m", "jupyterlab", *flags], cwd=folder, env=environment)


def port_of(server, folder):
    deadline = time.monotonic() + PATIENCE
    while server.poll() is None and time.monotonic() < deadline:
        for file in (folder / ".JUPYTER_RUNTIME_DIR").glob("jpserver-*.json"):
            if (text := file.read_text()).endswith("}"):
                return json.loads(text)["port"]
        time.sleep(0.1)
    pytest.fail("JupyterLab did not start")


@pytest.fixture(scope="module")
def errors():
    return []


@pytest.fixture(scope="module")
def page(tmp_path_factory, errors):
    """The notebook, after Run All."""
    chromium, folder, token = require("chromium"), tmp_path_factory.mktemp("lab"), secrets.token_hex()
    shutil.copy(NOTEBOOK, folder)
    server = start_lab(folder, token)
    try:
        with sync_playwright() as playwright:
            page = playwright.chromium.launch(executable_path=chromium, args=QUIET).new_page()
            page.set_viewport_size({"width": 1400, "height": 1000})
            page.set_default_timeout(PATIENCE * 1000)
            expect.set_options(timeout=PATIENCE * 1000)
            page.on("pageerror", lambda error: errors.append(f"{error.message} {error.stack}"))
            page.on("console", lambda log: log.type == "error" and errors.append(f"{log.text} {log.location}"))
            page.goto(f"http://127.0.0.1:{port_of(server, folder)}/lab/tree/{NOTEBOOK.name}?token={token}")
            page.wait_for_function(
                "window.jupyterapp?.shell.currentWidget?.sessionContext?.session?.kernel?.status === 'idle'"
            )
            page.evaluate("() => { jupyterapp.commands.execute('notebook:run-all-cells') }")
            expect(page.locator(".tf-tiles")).to_have_count(5)
            yield page
    finally:
        server.terminate()
        server.wait()


def picture_of(page, program):
    return page.locator(".jp-CodeCell", has_text=f"-o {program}").locator(".tf-tiles")


def tile(picture, owner):
    return picture.locator(f'[data-owner="{owner}"]')


def test_pointing_at_a_tile_lights_up_its_slices(page):
    picture = picture_of(page, "fused")
    tile(picture, "block (y=1, x=2)").hover()
    expect(picture.locator(".tf-readout")).to_have_text("block (y=1, x=2) computes m 32:64, n 64:96, k 0:48")
    expect(picture.locator(".tf-slice")).to_have_text(["[32:64, 0:48]", "[0:48, 64:96]", "[32:64, 64:96]"])

    def rect(locator):
        return [float(locator.get_attribute(name)) for name in ("x", "y", "width", "height")]

    x, y, width, height = rect(picture.locator("svg > .tf-frame").last)
    assert rect(picture.locator(".tf-lit").last) == pytest.approx(
        [x + width * 2 / 3, y + height / 2, width / 3, height / 2]
    )


def test_clicking_a_block_shows_its_threads_and_keys_move_among_them(page):
    picture = picture_of(page, "threaded")
    tile(picture, "block (y=1, x=2)").click()
    expect(picture.locator(".tf-tick", has_text="96")).to_have_count(4)  # the threads' ruler has followed
    tile(picture, "thread (y=1, x=0)").hover()
    readout = picture.locator(".tf-readout")
    expect(readout).to_have_text("block (y=1, x=2) / thread (y=1, x=0) computes m 40:48, n 64:72, k 0:48")

    page.mouse.move(0, 0)
    picture.locator(".tf-level").last.focus()
    page.keyboard.press("ArrowDown")
    expect(readout).to_contain_text("thread (y=2, x=1) computes m 48:56, n 72:80")
    page.keyboard.press("ArrowRight")
    expect(readout).to_contain_text("thread (y=2, x=2) computes m 48:56, n 80:88")


def test_the_menu_picks_another_op(page):
    picture = picture_of(page, "blocked")
    picture.locator("select").select_option(index=1)
    expect(picture.locator(".tf-readout")).to_have_text("the whole op computes m 0:64, n 0:96, k 0:48")


def test_our_code_logged_no_errors(page, errors):
    """anywidget loads the module from a blob. JupyterLab's own complaints are not ours."""
    assert [error for error in errors if "blob:" in error or "anywidget" in error or "<" in error[:20]] == []
