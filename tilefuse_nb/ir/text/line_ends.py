"""What line ends tell about a text that does not parse.

MLIR ignores them, so an op that lacks its end is noticed only at the next op, which is right. People do not ignore
them, so once reading has failed they show where the mistake is. They never decide whether a text is valid.
"""

from __future__ import annotations

import re

from tilefuse_nb.errors import Error, Location, Source
from tilefuse_nb.ir.context import Context
from tilefuse_nb.ir.text.lexer import Token, without_comments

_AS_A_KEYWORD = re.compile(r"[ \t]*+[=\[(]")
_NAMELESS_LINE = re.compile(r"\n[ \t]*+([,=])")


class Layout:
    def __init__(self, source: Source, context: Context) -> None:
        self.context = context
        self.source, self.text = source, without_comments(source.text)

    def at(self, offset: int) -> Location:
        return Location(self.source, offset)

    def indent(self, offset: int) -> int:
        """Of the line that holds this place."""
        before = self.text[self.text.rfind("\n", 0, offset) + 1 : offset]
        return len(before.expandtabs(4)) - len(before.expandtabs(4).lstrip())

    def end_before(self, offset: int) -> int:
        """Just past the last token before this place."""
        while offset and self.text[offset - 1].isspace():
            offset -= 1
        return offset

    def on_one_line(self, start: int, end: int) -> bool:
        return self.text.find("\n", start, end) < 0

    def begins_line(self, token: Token) -> bool:
        end = self.end_before(token.start_pos)
        return not end or not self.on_one_line(end, token.start_pos)

    def begins_op(self, token: Token) -> bool:
        """Or an alias or a block: nothing that can go on from the line above."""
        if token.type == "STRING":
            return self.text.startswith("(", token.start_pos + len(token.text))
        if token.type != "WORD":
            return token.type in ("RESULTS", "ALIAS", "LABEL")
        is_name = "." in token.text or any(self.context.op_named(token.text, in_script) for in_script in (True, False))
        return bool(is_name) and ("." in token.text or not self.is_keyword(token))

    def is_keyword(self, token: Token) -> bool:
        """A word that leads into a list or a value."""
        return token.type == "WORD" and bool(_AS_A_KEYWORD.match(self.text, token.start_pos + len(token.text)))

    def expected(self, wanted: str, found: Token) -> Error:
        """`found` stands where `wanted` should. If it is a right start for a line, the line above was cut short."""
        if found.type in ("RESULTS", "ALIAS") and (line := _NAMELESS_LINE.search(found.text)):
            # The lexer took the end of the line above for the name.
            return Error(f"expected a name before `{line[1]}`", self.at(found.start_pos + line.start(1)))
        end = self.end_before(found.start_pos)
        if found.type == "END" or (end and self.begins_line(found) and self._can_begin_line(found, wanted)):
            return Error(f"expected {wanted}, found the end of the line", self.at(end))
        text = found.text.partition("\n")[0][:40]
        return Error(f"expected {wanted}, found `{text}`", self.at(found.start_pos))

    def _can_begin_line(self, token: Token, wanted: str) -> bool:
        if self.begins_op(token) or token.type.startswith("CLOSE_") or wanted.startswith(("`,`", "`)`")):
            return True
        if token.type == "WORD":
            may_be_misspelt = re.fullmatch(r"`\w+`", wanted)  # as `out(` for `outs(`
            return not may_be_misspelt and (self.is_keyword(token) or not wanted.startswith(("a type", "an op")))
        return token.type == "ARROW" or (token.type == "VALUE" and wanted == "`:`")
