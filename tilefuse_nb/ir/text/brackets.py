"""Which bracket is missing, and where.

Counting shows that one is. Line ends and indentation show the line, and trying it out shows the column.
"""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import islice

from tilefuse_nb import limits
from tilefuse_nb.errors import Error, Location
from tilefuse_nb.ir.context import Context
from tilefuse_nb.ir.text.lexer import Token, tokenize
from tilefuse_nb.ir.text.line_ends import Layout

CLOSING = {"(": ")", "[": "]", "{": "}"}
_OPENING = {closing: opening for opening, closing in CLOSING.items()}
_ITEMS = ("VALUE", "TYPE", "NUMBER", "STRING", "ATTRIBUTE")
_TRIALS = 300_000  # characters to read again in all, which takes under a second


class Unbalanced(Error):
    missing = ""  # the bracket
    stray: int | None = None  # the offset of its partner, if that may be one too many instead


@dataclass
class _Group:
    opening: Token
    op_indent: int  # of the op that it belongs to, whose first line may be above the bracket's
    body_indent: int | None = None  # of the first op in it that begins a line
    end: int | None = None  # where a list looks as if it is over

    @property
    def is_region(self) -> bool:
        return self.opening.type == "OPEN_REGION"

    @property
    def is_indented(self) -> bool:
        return self.is_region and self.body_indent is not None and self.body_indent > self.op_indent


def too_deep(at: Location) -> Error:
    return Error(f"brackets and regions nest deeper than the limit of {limits.NESTING}", at)


def missing_bracket(layout: Layout, tokens: list[Token]) -> Error | None:
    """The first one. A kind of bracket that is in balance is never blamed for its layout."""
    counts = Counter(token.text for token in tokens if token.type.startswith(("OPEN_", "CLOSE_")))
    surplus = {opening: counts[opening] - counts[closing] for opening, closing in CLOSING.items()}
    groups: list[_Group] = []
    op_indent = 0
    for number, token in enumerate(tokens):
        inner, begins_line = groups[-1] if groups else None, layout.begins_line(token)
        if inner and surplus[inner.opening.text] > 0:
            if not inner.is_region and inner.end is None:
                inner.end = _end_of_list(layout, inner.opening, tokens[number - 1], token)
            if begins_line and _has_ended(layout, inner, tokens[number - 1], token):
                return _never_closed(layout, inner, token)
        if begins_line and layout.begins_op(token):
            op_indent = layout.indent(token.start_pos)
            if inner and inner.body_indent is None and token.type != "LABEL":
                inner.body_indent = op_indent
        if token.type.startswith("OPEN_"):
            groups.append(_Group(token, op_indent))
        elif token.type.startswith("CLOSE_"):
            opening = _OPENING[token.text]
            if inner and inner.opening.text != opening and surplus[inner.opening.text] > 0:
                return _never_closed(layout, inner, token)
            if not inner or (surplus[opening] < 0 and not _closes(layout, inner, token)):
                return _never_opened(layout, tokens, number)
            op_indent = groups.pop().op_indent
    return _never_closed(layout, groups[-1], Token("END", "", len(layout.text))) if groups else None


def _end_of_list(layout: Layout, opening: Token, previous: Token, token: Token) -> int | None:
    """The place between these two tokens, if a list does not go on like that."""
    end, begins_line = layout.end_before(token.start_pos), layout.begins_line(token)
    if token.type == "RESULTS" and "\n" in token.text:  # `%a,` and then the next line's `%b =`
        return layout.end_before(token.start_pos + token.text.index("\n"))
    if layout.is_keyword(token) and opening.text != "{" and (previous is not opening or begins_line):
        return previous.start_pos if previous.type == "COMMA" else end  # before `outs(` or `iterator_types =`
    if token.type == "ARROW" and previous.text != ")":
        return end
    if previous is opening or previous.type == "COMMA":
        return None
    if begins_line:  # a bracket that ends its line is closed at the start of one
        is_block = layout.text.startswith("\n", opening.start_pos + 1)
        return token.start_pos if is_block and layout.indent(token.start_pos) < layout.indent(end) else end
    is_body = token.type == "LABEL" or (token.type == "OPEN_REGION" and previous.type != "WORD")
    return end if is_body or (token.type == "WORD" and previous.type in _ITEMS) else None


def _has_ended(layout: Layout, group: _Group, previous: Token, token: Token) -> bool:
    """Whether the line that this token begins is no longer part of the group."""
    indent = layout.indent(token.start_pos)
    if token.text == CLOSING[group.opening.text]:
        return token.text == "}" and indent < group.op_indent
    if not group.is_region:
        return layout.begins_op(token)
    if token.type == "LABEL":
        return False
    if group.body_indent is None:  # braces with no op in them, as in `ops{["linalg.matmul"]}`
        is_begun = previous is not group.opening and previous.type != "COLON"
        return (is_begun or group.op_indent > 0) and layout.begins_op(token) and indent <= group.op_indent
    return group.is_indented and indent < group.body_indent


def _closes(layout: Layout, group: _Group, closing: Token) -> bool:
    if group.opening.text != _OPENING[closing.text]:
        return False
    if not group.is_region or layout.on_one_line(group.opening.start_pos, closing.start_pos):
        return True
    return layout.begins_line(closing) and layout.indent(closing.start_pos) <= group.op_indent


def _never_closed(layout: Layout, group: _Group, after: Token) -> Error:
    """`after` is the first token that cannot be part of the group."""
    opening, opened = group.opening.text, layout.at(group.opening.start_pos)
    if group.is_region and not group.is_indented:
        return _unbalanced("this `{` is never closed", opened, "}")
    end = _end_of_region(layout, after) if group.is_region else group.end or layout.end_before(after.start_pos)
    message = f"the `{opening}` at line {opened.line}, column {opened.column} is never closed"
    return _unbalanced(message, layout.at(end), CLOSING[opening])


def _unbalanced(message: str, at: Location, missing: str) -> Unbalanced:
    error = Unbalanced(message, at, f"Add the missing `{missing}`.")
    error.missing = missing
    return error


def _end_of_region(layout: Layout, after: Token) -> int:
    """Before the rest of its op, as in `} -> f32`; or else on the line below its last op, if that is free."""
    end = layout.end_before(after.start_pos)
    if not (after.type in ("END", "CLOSE_BRACE") or layout.begins_op(after)):
        return after.start_pos
    below = layout.text.find("\n", end, after.start_pos) + 1
    is_free = below and (after.type == "END" or not layout.on_one_line(below, after.start_pos))
    return below if is_free else end


def _never_opened(layout: Layout, tokens: list[Token], number: int) -> Error:
    closing = tokens[number]
    opening, closed = _OPENING[closing.text], layout.at(closing.start_pos)
    is_region = closing.text == "}" and layout.begins_line(closing)
    start = _start_of_region(layout, tokens, number) if is_region else _start_of_list(layout, tokens, number)
    message = f"the `{closing.text}` at line {closed.line}, column {closed.column} has no `{opening}`"
    error = _unbalanced(message, closed if start is None else layout.at(start), opening)
    error.stray = closing.start_pos
    if start is None:
        error.hint = f"It is one too many, or its `{opening}` is missing."
    return error


def _start_of_region(layout: Layout, tokens: list[Token], closing: int) -> int | None:
    """The end of the head of the op that is indented as this `}` is."""
    indent, depth = layout.indent(tokens[closing].start_pos), 0
    below: Token | None = None  # begins the line below
    body: Token | None = None  # begins the first op below
    for token in reversed(tokens[:closing]):
        depth += token.type.startswith("CLOSE_") - token.type.startswith("OPEN_")
        if not layout.begins_line(token):
            continue
        if token.type != "LABEL" and layout.indent(token.start_pos) <= indent:
            is_closed = token.type == "CLOSE_BRACE" and not body  # and then this one is a second
            first = body or below
            return layout.end_before(first.start_pos) if first and not is_closed and depth >= 0 else None
        if not depth:
            below, body = token, token if layout.begins_op(token) else body
    return None


def _start_of_list(layout: Layout, tokens: list[Token], closing: int) -> int | None:
    """The first of the items that stand before a closing bracket, with commas between them."""
    is_dictionary = tokens[closing].text == "}"
    items = (*_ITEMS, "WORD") if is_dictionary else _ITEMS
    first: Token | None = None
    last = closing - 1
    while last >= 0:
        if tokens[last].type == "CLOSE_BRACKET" and is_dictionary:
            last = next((n for n in range(last, -1, -1) if tokens[n].type == "OPEN_BRACKET"), 0)
        elif tokens[last].type not in items:
            break
        first = tokens[last]
        if last < 2 or tokens[last - 1].type not in ("COMMA", "COLON", "EQUALS"):
            break
        last -= 2
    if not first:
        return None
    # A list that begins a line has its bracket on the line above.
    return layout.end_before(first.start_pos) if layout.begins_line(first) else first.start_pos


def find_repair(context: Context, error: Unbalanced, is_valid: Callable[[str], bool]) -> None:
    """Say "here" or "Remove it" only of an edit that makes the whole text valid."""
    assert error._location
    layout = Layout(error._location.source, context)
    text = layout.source.text
    trials = _TRIALS // (len(text) + 1_000)
    for place in islice(_places(layout, error._location, error.missing), trials):
        is_empty = error.missing == "{" and error.stray is not None and not text[place : error.stray].strip()
        if not is_empty and is_valid(text[:place] + error.missing + text[place:]):
            error._location, error.hint = layout.at(place), f"Add the missing `{error.missing}` here."
            error.message = error.message.replace("this `", "a `")
            return
    if trials and error.stray is not None and is_valid(text[: error.stray] + text[error.stray + 1 :]):
        error.message = f"this `{text[error.stray]}` closes nothing"
        error._location, error.hint = layout.at(error.stray), "Remove it."


def _places(layout: Layout, guess: Location, bracket: str) -> Iterator[int]:
    """The likeliest first. A text without indentation gives no good guess at the line of a brace."""
    start = guess.offset - guess.column + 1
    is_at_opening = bracket == "}" and layout.text.startswith("{", guess.offset)
    best = layout.end_before(start + len(guess.line_text)) if is_at_opening else guess.offset
    yield best
    tokens = tokenize(layout.text[start : start + len(guess.line_text)])
    ends = [start + token.start_pos + len(token.text) for token in tokens]
    yield from sorted(ends, key=lambda end: abs(end - best))
    if bracket in "{}":
        line_ends = (found.start() for found in re.finditer(r"(?<=\S)[ \t]*+$", layout.text, re.M))
        yield from sorted(line_ends, key=lambda end: abs(end - best))
