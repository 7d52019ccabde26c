"""Fetches matplotlib and ml_dtypes from Pyodide's distribution when they are first imported.

Most pages need neither, and together they are as large as all the rest. Pyodide's own loader must be awaited, which
an import cannot do.
"""

from __future__ import annotations

import hashlib
import importlib
import io
import site
import zipfile
from importlib.machinery import ModuleSpec, PathFinder
from typing import Any
from urllib.parse import urljoin, urlsplit

from tilefuse_nb.errors import Unavailable

_PACKAGES = {"matplotlib": "matplotlib", "PIL": "pillow", "ml_dtypes": "ml-dtypes"}  # by the name that is imported


class NotFetched(Unavailable, ImportError):
    pass


class FetchOnImport:
    """The last finder, so it hears only of what is not installed."""

    def find_spec(self, module: str, *_: object) -> ModuleSpec | None:
        if module not in _PACKAGES:
            return None
        pyodide = importlib.import_module("pyodide_js")
        listed, wheels = pyodide.lockfile.packages.to_py(), dict[str, bytes]()
        wanted = [_PACKAGES[module]]
        for name in wanted:
            if name not in wheels and not hasattr(pyodide.loadedPackages, name):
                url = urljoin(pyodide.lockfileBaseUrl, listed[name]["file_name"])
                wheels[name] = _download(url)
                if hashlib.sha256(wheels[name]).hexdigest() != listed[name]["sha256"]:
                    message = f"this needs {module}, which could not be fetched from {urlsplit(url).netloc}"
                    raise NotFetched(message, hint="Check the connection, and try again.")
                wanted += listed[name]["depends"]
        for name, wheel in wheels.items():  # only now, so that a failure leaves nothing half installed
            zipfile.ZipFile(io.BytesIO(wheel)).extractall(site.getsitepackages()[0])
            setattr(pyodide.loadedPackages, name, "default channel")
        importlib.invalidate_caches()
        return PathFinder.find_spec(module)


def _download(url: str) -> bytes:
    """Nothing, if it fails."""
    request: Any = importlib.import_module("js").XMLHttpRequest.new()
    request.open("GET", url, False)
    request.responseType, request.timeout = "arraybuffer", 60_000
    try:
        request.send()
    except importlib.import_module("pyodide.ffi").JsException:
        return b""
    return bytes(request.response.to_bytes())
