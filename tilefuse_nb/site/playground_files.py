"""The playground's page, as the files of one folder."""

from __future__ import annotations

import json
import re
from pathlib import Path

from tilefuse_nb.viz import web

_WEB = Path(__file__).parent / "web"
_TOKENS = Path(__file__).parents[1] / "editing/labextension/static/tokens.json"


def write_playground(folder: Path, runtime: str) -> None:
    """`runtime` is the name of Pyodide's folder."""
    folder.mkdir()
    own = {path.name: path.read_text(encoding="utf-8") for path in _WEB.iterdir()}
    program, script = own.pop("example.mlir").split("// -----\n")
    settings = {
        "pyodide": f"../pyodide/{runtime}/pyodide.mjs",
        "looks": web.LOOKS,
        "tokens": json.loads(_TOKENS.read_bytes()),
        "example": {"program": program, "script": script, "force": False, "view": "tiles"},
    }
    own = {name: re.sub(r'from "[./]*viz/web/\w+\.js"', 'from "./explorer.js"', text) for name, text in own.items()}
    own |= {"explorer.js": web.script(), "explorer.css": web.stylesheet(), "settings.json": json.dumps(settings)}
    for name, text in own.items():
        (folder / name).write_text(text, encoding="utf-8")
