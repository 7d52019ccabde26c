"""Text to tokens. A type or an attribute in angle brackets is one token, which keeps parsing fast."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from typing import Any

import lark

from tilefuse_nb import limits
from tilefuse_nb.ir.types import SCALAR


class Token:
    """A terminal, or a group of them in brackets, whose `text` is then the opening bracket."""

    __slots__ = ("parts", "start_pos", "text", "type")
    line = column = end_line = end_column = end_pos = None  # lark asks; we work them out from start_pos

    def __init__(self, type: str, text: str, start_pos: int, parts: Sequence[Token] = ()) -> None:
        self.type = type
        self.text = text
        self.start_pos = start_pos
        self.parts = parts


def _nested(opening: str, closing: str, other: str, depth: int) -> str:
    pattern = f"{opening}(?:{other})*+{closing}"
    for _ in range(depth):
        pattern = f"{opening}(?:{other}|{pattern})*+{closing}"
    return pattern


_LONG_HEX = r'"0x[0-9a-fA-F]{64}[^"]*+"'  # a model's weights; looking for one character is ten times as fast
_STRING = rf'(?>{_LONG_HEX}|"(?:[^"\\\n]++|\\.)*+")'
_NAME = r"[A-Za-z_][A-Za-z0-9_$.]*+"
_VALUE = r"%(?:[0-9]++|[A-Za-z_$.-][A-Za-z0-9_$.-]*+)"
_ANGLES = _nested("<", ">", rf'[^<>"%-]++|->?|>=|{_STRING}', 7)
_PARENTHESES = _nested(r"\(", r"\)", rf'[^()"]++|{_STRING}', 16)
_BUILTIN_ATTRIBUTE = r"(?:affine_map|affine_set|dense|array|fastmath|overflow|distinct\[[0-9]++\])"
_SYMBOL = rf"@(?:{_NAME}|{_STRING})"
_RESULT = rf"{_VALUE}(?:\s*+:\s*+[0-9]{{1,4}})?"

_TERMINALS = {
    "COMMA": ",",
    "COLON": ":",
    "OPEN_PARENTHESIS": r"\(",
    "CLOSE_PARENTHESIS": r"\)",
    # Bounded, and never tried after a comma, so that a long list of operands is not scanned again from each value.
    "RESULTS": rf'(?<!,)(?<!, ){_RESULT}(?:\s*+,\s*+{_RESULT}){{0,255}}+\s*+=(?=\s*+[A-Za-z_"])',
    "VALUE": rf"{_VALUE}(?:#[0-9]{{1,4}})?",
    "TYPE": rf"{SCALAR}(?![\w$.])|(?:tensor|memref|vector|complex|tuple)\s*+{_ANGLES}",
    "LOCATION": rf"(?:#{_NAME}\s*+=\s*+)?loc\s*+{_PARENTHESES}",
    "ALIAS": rf"[#!]{_NAME}\s*+=",
    "DIALECT_TYPE": rf"!{_NAME}(?:{_ANGLES})?",
    "ATTRIBUTE": rf"(?:{_BUILTIN_ATTRIBUTE}\s*+|#?{_NAME}){_ANGLES}|#{_NAME}",
    "AFFINE_ACCESS": r"affine\.(?:load|store)\s[^\[\]\n]*+\[[^\[\]]*+\]",
    "WORD": _NAME,
    "ARROW": "->",
    "NUMBER": r"-?(?:0x[0-9a-fA-F]++|[0-9]++(?:\.[0-9]*+)?(?:[eE][-+]?[0-9]++)?)",
    "OPEN_BRACKET": r"\[",
    "CLOSE_BRACKET": r"\]",
    "METADATA": r"\{-#(?:[^#{]++|#(?!-\})|\{(?!-#))*+#-\}",
    "OPEN_DICTIONARY": rf"\{{(?=\s*+(?:\}}|(?:{_NAME}|{_STRING})\s*+[=,}}]))",
    "OPEN_REGION": r"\{",
    "CLOSE_BRACE": r"\}",
    "EQUALS": "=",
    "STRING": _STRING,
    "UNCLOSED_STRING": r'".*',  # no rule of the grammar takes it
    "SYMBOL": rf"{_SYMBOL}(?:::{_SYMBOL})*+",
    "LABEL": r"\^[A-Za-z0-9_$.-]++",
    "OTHER": r"\S",
}
_ANY_TERMINAL = "|".join(f"(?P<{name}>{pattern})" for name, pattern in _TERMINALS.items())
_TOKEN = re.compile(rf"(?:{_ANY_TERMINAL})\s*+")
# Locations and metadata are dropped: where another tool read an op from says nothing about what it computes.
_SPECIAL = frozenset({"LOCATION", "METADATA", "DIALECT_TYPE", "AFFINE_ACCESS"})
_STEPS = {name: 1 if name.startswith("OPEN_") else -1 for name in _TERMINALS if name.startswith(("OPEN_", "CLOSE_"))}
_DEEPEST = 2 * limits.NESTING  # up to here the reader refuses, and can say better where


def without_comments(text: str) -> str:
    """Comments become spaces, so that every offset stays as it was."""
    if "/" not in text:
        return text
    return re.sub(rf'{_STRING}|".*|(//.*)', lambda match: " " * len(match[1]) if match[1] else match[0], text)


def tokenize(text: str) -> Iterator[Token]:
    for match in _TOKEN.finditer(text):
        type = match.lastgroup or ""
        if type not in _SPECIAL:
            yield Token(type, match[type], match.start())
        elif type == "DIALECT_TYPE":
            yield Token("TYPE", match[type], match.start())
        elif type == "AFFINE_ACCESS":  # its subscripts are expressions, which no other list may hold
            bracket = text.index("[", match.start())
            for word in _TOKEN.finditer(text, match.start(), bracket):
                yield Token(word.lastgroup or "", word[0].rstrip(), word.start())
            yield Token("OTHER", text[bracket : match.end(type)], bracket)


class Lexer(lark.lexer.Lexer):
    """Hands our tokens to lark. Its own lexer counts lines as it goes, and takes several times as long."""

    def __init__(self, configuration: object) -> None:
        pass

    def lex(self, text: str) -> Iterator[Any]:  # type: ignore[override]
        """Stops at groups that nest too deep. In a browser, merely freeing thousands of levels overflows the stack."""
        depth = peak = place = 0
        for token in tokenize(text):
            if token.type in _STEPS:
                depth += _STEPS[token.type]
                if depth > peak:
                    peak, place = depth, token.start_pos
                elif peak - depth > _DEEPEST:  # brackets that never close make no groups, and get another message
                    yield Token("TOO_DEEP", "", place)  # no rule of the grammar takes it
            yield token
