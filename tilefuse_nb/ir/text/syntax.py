"""Tokens to nested pieces, by lark, with its syntax errors put in the user's terms."""

from __future__ import annotations

from functools import cache
from pathlib import Path
from typing import Any

import lark

from tilefuse_nb.errors import Error, Source
from tilefuse_nb.ir.context import Context
from tilefuse_nb.ir.text.brackets import CLOSING, missing_bracket, too_deep
from tilefuse_nb.ir.text.lexer import Lexer, Token, tokenize, without_comments
from tilefuse_nb.ir.text.line_ends import Layout

_EXPECTED = {"COMMA": "`,`", "EQUALS": "`=`", "CLOSE_BRACKET": "`]`", "CLOSE_BRACE": "`}`", "ARROW": "`->`"}


class _Pieces(lark.Transformer[Any, list[Token]]):
    """A group's `type` is that of its opening bracket. Those that are read piece by piece keep the closing one."""

    def start(self, children: list[list[Token]]) -> list[Token]:
        return children[0]

    def no_pieces(self, children: list[Token]) -> list[Token]:
        return []

    def one_more(self, children: list[Any]) -> Any:
        children[0].append(children[1])
        return children[0]

    def group(self, children: list[Any]) -> Any:
        opening, pieces, closing = children
        pieces.append(closing)
        opening.parts = pieces
        return opening

    def separated(self, children: list[Token]) -> Token:
        children[0].parts = children[1:-1:2]
        return children[0]

    def entry(self, children: list[Token]) -> Token:
        return Token("ENTRY", "", children[0].start_pos, children[::2])

    def literal(self, children: list[Token]) -> Token:
        children[0].parts = children[2:]
        return children[0]

    def call(self, children: list[Token]) -> Token:
        return Token("CALL", children[0].text, children[0].start_pos, children[1:])

    def function_type(self, children: list[Token]) -> Token:
        return Token("FUNCTION_TYPE", "(", children[0].start_pos, children)


@cache
def _parser() -> lark.Lark:
    grammar = Path(__file__).with_name("grammar.lark").read_text()
    return lark.Lark(grammar, parser="lalr", lexer=Lexer, transformer=_Pieces(), keep_all_tokens=True)


def parse_pieces(source: Source, context: Context) -> list[Token]:
    text = without_comments(source.text)
    end = Token("END", "", len(text))
    try:
        pieces: Any = _parser().parse(text)
    except lark.UnexpectedToken as error:
        found: Any = end if error.token.type == "$END" else error.token
        raise _explain(Layout(source, context), found, error.expected) from None
    return [*pieces, end]


def _explain(layout: Layout, found: Token, expected: set[str]) -> Error:
    if found.type == "UNCLOSED_STRING":
        return Error("this string is never closed", layout.at(found.start_pos), 'End it with `"` on this line.')
    if found.type == "TOO_DEEP":
        return too_deep(layout.at(found.start_pos))
    tokens, unclosed = list(tokenize(layout.text)), list[Token]()
    read = [token for token in tokens if token.start_pos < found.start_pos]
    for token in read:
        if token.type.startswith("OPEN_"):
            unclosed.append(token)
        elif token.type.startswith("CLOSE_"):
            unclosed.pop()
    if (missing := missing_bracket(layout, tokens)) and missing._location:
        is_wrong_kind = found.type.startswith("CLOSE_") and layout.on_one_line(
            missing._location.offset, found.start_pos
        )
        is_earlier = missing._location.offset <= found.start_pos
        if not unclosed or found.type == "END" or (is_earlier and not (is_wrong_kind and _is_even(tokens))):
            return missing
    opening, opened = unclosed[-1].text, layout.at(unclosed[-1].start_pos)
    if found.type == "EQUALS" and read[-1].type == "WORD" and layout.begins_line(read[-1]):
        error = layout.expected("a value or an attribute", read[-1])  # which took the next entry's name for one
    else:
        error = layout.expected(_describe(expected, CLOSING[opening]), found)
    error.hint = f"This is inside the `{opening}` at line {opened.line}, column {opened.column}."
    return error


def _is_even(tokens: list[Token]) -> bool:
    """Then a bracket is mistyped, not missing."""
    return not sum(token.type.startswith("OPEN_") - token.type.startswith("CLOSE_") for token in tokens)


def _describe(terminals: set[str], closing: str) -> str:
    if "RESULTS" in terminals:
        return f"`{closing}`"
    if "COMMA" in terminals:
        return f"`,` or `{closing}`"
    if "STRING" in terminals:
        return "a value or an attribute" if "NUMBER" in terminals else "the name of an attribute"
    return " or ".join(sorted(_EXPECTED[name] for name in terminals if name in _EXPECTED)) or "a type"
