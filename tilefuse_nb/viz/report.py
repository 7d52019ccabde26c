"""What a cell says above its explorer: the verdict, the notes and the program, as HTML and as text."""

from __future__ import annotations

import re
from collections.abc import Sequence
from html import escape
from typing import TYPE_CHECKING

from pygments.lexers import get_lexer_by_name
from pygments.token import Token

from tilefuse_nb.analysis.summary import is_large, summary
from tilefuse_nb.errors import Error, Note, count
from tilefuse_nb.ir.nodes import Op
from tilefuse_nb.ir.text.printer import print_op
from tilefuse_nb.viz.wording import MARKS, TOKENS, shortened

if TYPE_CHECKING:
    from tilefuse_nb.checking.verdict import Verdict

_SHOWN_CHARACTERS = 50_000  # of one listing; highlighting makes it several times as long
_LONGEST_LINE = 600
_SHOWN_NOTES = 20

# JupyterLab has rules of its own for `pre`, which only `!important` beats.
_STYLE = """<style>
.tf-report { font: 13px var(--jp-ui-font-family, system-ui, sans-serif); width: 100%; contain: inline-size; }
.tf-report summary { cursor: pointer; padding: 2px 0; }
.tf-report pre { font: 12px/1.4 var(--jp-code-font-family, monospace) !important; white-space: pre !important;
  overflow: auto !important; max-height: 36em; margin: 2px 0 6px !important; padding: 6px 8px !important;
  background: #8881 !important; }
.tf-report .tf-box { border-left: 4px solid #888; background: #8881; padding: 3px 8px; margin-bottom: 4px; }
.tf-report .tf-box pre { background: none !important; white-space: pre-wrap !important; padding: 0 !important;
  word-break: normal; }
.tf-report code { background: #8882; padding: 1px 4px; }
.tf-report .tf-same { border-color: #009e73; }
.tf-report .tf-differs, .tf-report .tf-error { border-color: #d55e00; }
.tf-report .tf-cannot-tell, .tf-report .tf-warning { border-color: #e69f00; }
.tf-report .tf-op { font-weight: bold; }
.tf-report .tf-value { color: color-mix(in srgb, #2b83d6 75%, currentColor); }
.tf-report .tf-symbol, .tf-report .tf-string { color: color-mix(in srgb, #d55e00 75%, currentColor); }
.tf-report .tf-type { opacity: 0.65; }
</style>"""


class Report:
    """Collects the parts of one output, each in both forms."""

    def __init__(self) -> None:
        self._html: list[str] = []
        self._text: list[str] = []

    def verdict(self, verdict: Verdict) -> None:
        headline, _, details = str(verdict).partition("\n")
        heading = f"<b>{MARKS[verdict.status]} {_marked(headline)}</b>"
        body = _fold(heading, escape(details), not verdict) if details else heading
        self._html.append(f'<div class="tf-box tf-{verdict.status.replace(" ", "-")}">{body}</div>')
        self._text.append(str(verdict))

    def error(self, headline: str, error: Error) -> None:
        body = _fold(f"<b>{MARKS['differs']} {_marked(headline)}</b>", escape(text := _cut(str(error))), True)
        self._html.append(f'<div class="tf-box tf-error">{body}</div>')
        self._text += [headline, text]

    def notes(self, notes: Sequence[Note]) -> None:
        for note in notes[:_SHOWN_NOTES]:
            text = _cut(str(note), _SHOWN_CHARACTERS // _SHOWN_NOTES)
            self._html.append(f'<div class="tf-box tf-{escape(note.severity)}"><pre>{escape(text)}</pre></div>')
            self._text.append(text)
        if len(notes) > _SHOWN_NOTES:
            self.say(f"The program's `.notes` has {count(len(notes) - _SHOWN_NOTES, 'more note')}.")

    def say(self, sentence: str) -> None:
        """Text between backticks is shown as code."""
        self._html.append(f'<div class="tf-box">{_marked(sentence)}</div>')
        self._text.append(sentence)

    def summary(self, module: Op) -> None:
        text = _cut(summary(module))
        self._html.append(_fold("one line for each op", _highlighted(text), True))
        self._text.append(text)

    def program(self, module: Op, name: str | None, aside: str = "") -> None:
        """The text form only counts the lines: a named program is one `print` away."""
        text = print_op(module, abbreviate=True)
        size = f"{count(text.count(chr(10)), 'line')} of IR"
        heading = f"<code>{escape(name)}</code>: {size}" if name else size
        self._html.append(_fold(heading + f" ({_marked(aside)})" * bool(aside), _highlighted(_cut(text)), False))
        self._text.append(f"{name}: {size}" if name else _cut(text))

    def source(self, text: str, is_mlir: bool) -> None:
        shown = _cut(text)
        self._html.append(f"<pre>{_highlighted(shown) if is_mlir else _highlighted_code(shown)}</pre>")
        self._text.append(shown)

    def bundle(self, key: str = "") -> dict[str, str]:
        return {"text/plain": "\n".join(self._text), "text/html": _page("\n".join(self._html), key)}

    def html_in_place_of(self, key: str) -> str:
        """While this is on the page, the report that was bundled with that key is hidden."""
        return f"<style>.tf-of-{key} {{ display: none; }}</style>\n{self.bundle()['text/html']}"


def display_bundle(module: Op) -> dict[str, str]:
    """A program as a cell's value."""
    if is_large(module):
        report = Report()
        report.summary(module)
        report.program(module, "program")
        return report.bundle()
    text = _cut(print_op(module, abbreviate=True))
    return {"text/plain": text, "text/html": _page(f"<pre>{_highlighted(text)}</pre>")}


def _cut(text: str, budget: int = _SHOWN_CHARACTERS) -> str:
    lines, shown = text.splitlines(), []
    for line in lines:
        shown.append(shortened(line, _LONGEST_LINE))
        if (budget := budget - len(shown[-1]) - 1) < 0:
            break
    rest = len(lines) - len(shown)
    return "\n".join(shown) + f"\n… and {count(rest, 'more line')}" * (rest > 0)


def _highlighted(text: str) -> str:
    parts, end = [], 0
    for token in TOKENS.finditer(text):
        parts += [escape(text[end : token.start()]), f'<span class="tf-{token.lastgroup}">{escape(token[0])}</span>']
        end = token.end()
    return "".join(parts) + escape(text[end:])


def _highlighted_code(text: str) -> str:
    kinds = {
        Token.Comment.Single: "symbol",
        Token.Comment.Preproc: "value",
        Token.Keyword: "op",
        Token.Keyword.Type: "type",
    }
    return "".join(
        f'<span class="tf-{kinds[kind]}">{escape(part)}</span>' if kind in kinds else escape(part)
        for kind, part in get_lexer_by_name("cuda").get_tokens(text)
    )


def _marked(sentence: str) -> str:
    return re.sub("`(.*?)`", r"<code>\1</code>", escape(sentence))


def _fold(heading: str, contents: str, unfolded: bool) -> str:
    return f"<details{' open' * unfolded}><summary>{heading}</summary><pre>{contents}</pre></details>"


def _page(body: str, key: str = "") -> str:
    # The last two classes keep MathJax away from a `$` in a name.
    classes = f"tf-of-{key} " * bool(key) + "tf-report tex2jax_ignore mathjax_ignore"
    return f'{_STYLE}\n<div class="{classes}">\n{body}\n</div>'
