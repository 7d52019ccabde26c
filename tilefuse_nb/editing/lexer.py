"""The Pygments lexer `mlir`, for exported notebooks and documents."""

from __future__ import annotations

import json
from importlib.resources import files

from pygments.lexer import RegexLexer
from pygments.token import Text, string_to_tokentype

_RULES = json.loads((files(__package__) / "labextension/static/tokens.json").read_text(encoding="utf-8"))


class MlirLexer(RegexLexer):
    name = "MLIR"
    aliases = ["mlir"]  # noqa: RUF012
    filenames = ["*.mlir"]  # noqa: RUF012
    mimetypes = ["text/x-mlir"]  # noqa: RUF012
    tokens = {  # noqa: RUF012
        "root": [*((rule["pattern"], string_to_tokentype(rule["pygments"])) for rule in _RULES), (r"\s+|.", Text)]
    }
