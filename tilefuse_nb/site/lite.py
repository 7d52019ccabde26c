"""JupyterLite itself: its settings, and the call that builds it."""

from __future__ import annotations

import json
import sys
from collections.abc import Sequence
from importlib.metadata import files
from pathlib import Path
from typing import Any
from zipfile import ZipFile

from tilefuse_nb.site.programs import run
from tilefuse_nb.site.runtime import Runtime

_OWN_EXTENSION = Path(__file__).parents[1] / "editing/labextension"
_SETTINGS = {
    "@jupyterlab/docmanager-extension:plugin": {
        "autosaveInterval": 1,  # second: a tab may be closed or reloaded at any moment
        "defaultViewers": {"markdown": "Markdown Preview"},
    },
    "@jupyterlab/apputils-extension:notification": {"fetchNews": "false"},
}


def kernel_extension() -> Path:
    (manifest,) = (path for path in files("jupyterlite-pyodide-kernel") or () if path.name == "package.json")
    return Path(str(manifest.locate())).resolve().parent


def kernel_wheels() -> list[Path]:
    """The kernel would install these one by one as it starts."""
    wheels = sorted((kernel_extension() / "static/pypi").glob("*.whl"))
    return [wheel for wheel in wheels if not wheel.name.startswith("widgetsnbextension-3")]  # for ipywidgets 7


def build_lite(contents: Path, wheels: Sequence[Path], runtime: Runtime, work: Path, output: Path) -> None:
    """The extensions come from the tab's own wheels, so that both halves of a widget are of one version."""
    (folder := work / "lite").mkdir()
    build = {
        "apps": ["lab"],
        "contents": [str(contents)],
        "federated_extensions": [*map(str, [_OWN_EXTENSION, kernel_extension(), *filter(_has_extension, wheels)])],
        "ignore_sys_prefix": ["federated_extensions"],
        "no_sourcemaps": True,
        "output_dir": str(output),
    }
    for name, content in {
        "jupyter_lite_config.json": {"LiteBuildConfig": build, "PyodideAddon": {"pyodide_url": None}},
        "jupyter-lite.json": {"jupyter-lite-schema-version": 0, "jupyter-config-data": _page_settings(runtime)},
        "overrides.json": _SETTINGS,
    }.items():
        (folder / name).write_text(json.dumps(content))
    run("build JupyterLite", sys.executable, "-m", "jupyterlite_core", "build", folder=folder)


def _has_extension(wheel: Path) -> bool:
    with ZipFile(wheel) as archive:
        return any("share/jupyter/labextensions/" in name for name in archive.namelist())


def _page_settings(runtime: Runtime) -> dict[str, Any]:
    kernel = {
        "pyodideUrl": f"./pyodide/{runtime.folder.name}/pyodide.mjs",
        "loadPyodideOptions": {"packages": runtime.packages},
    }
    return {
        "appName": "tilefuse-nb",
        "exposeAppInBrowser": True,  # for the tests, and for a page that embeds the site
        "tilefuseSite": True,  # turns on site.js
        "litePluginSettings": {"@jupyterlite/pyodide-kernel-extension:kernel": kernel},
    }
