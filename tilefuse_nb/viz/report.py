"""What a cell says about a program: the verdict, the notes, the steps and the IR, as HTML and as text."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from html import escape
from typing import NamedTuple

from tilefuse_nb.errors import Note, count
from tilefuse_nb.ir.nodes import Op
from tilefuse_nb.ir.printer import print_op

SHOWN_LINES = 2_000
SHOWN_STEPS = 200
SHOWN_NOTES = 20

_TOKENS = re.compile(
    r'(?P<string>"(?:[^"\\\n]|\\.)*")|(?P<value>%[\w$.#-]+)|(?P<type>tensor<[^<>]*>|\b(?:b?f\d+|i\d+|index)\b)'
    r"|(?P<symbol>[@#^][\w$.]+)|(?P<op>\b(?:[a-z_]+(?:\.\w+)+|return|module)\b)"
)
_MARKS = {"same": "\N{CHECK MARK}", "differs": "\N{BALLOT X}", "cannot tell": "?"}
# JupyterLab has rules of its own for `pre`, which only `!important` beats.
_STYLE = """<style>
.tf-report { font: 13px var(--jp-ui-font-family, system-ui, sans-serif); width: 100%; contain: inline-size; }
.tf-report summary { cursor: pointer; padding: 2px 0; }
.tf-report pre { font: 12px/1.4 var(--jp-code-font-family, monospace) !important; white-space: pre !important;
  overflow: auto !important; max-height: 23em; margin: 2px 0 6px !important; padding: 6px 8px !important;
  background: #8881 !important; }
.tf-report .tf-box { border-left: 4px solid #888; background: #8881; padding: 3px 8px; margin-bottom: 4px; }
.tf-report .tf-box pre { background: none !important; white-space: pre-wrap !important; padding: 0 !important; }
.tf-report .tf-same { border-color: #009e73; }
.tf-report .tf-differs { border-color: #d55e00; }
.tf-report .tf-cannot-tell, .tf-report .tf-warning { border-color: #e69f00; }
.tf-report .tf-op { font-weight: bold; }
.tf-report .tf-value { color: color-mix(in srgb, #2b83d6 75%, currentColor); }
.tf-report .tf-symbol, .tf-report .tf-string { color: color-mix(in srgb, #d55e00 75%, currentColor); }
.tf-report .tf-type, .tf-report .tf-aside { opacity: 0.65; }
</style>"""


class Outcome(NamedTuple):
    """A check's verdict."""

    status: str
    text: str  # a headline, then the details


class ScriptStep(NamedTuple):
    line: int
    text: str
    handles: Mapping[str, Sequence[str]]


class Report:
    """Collects the parts of one output, each in both forms."""

    def __init__(self) -> None:
        self._html: list[str] = []
        self._text: list[str] = []

    def verdict(self, outcome: Outcome) -> None:
        headline, _, details = outcome.text.partition("\n")
        heading = f"<b>{_MARKS[outcome.status]} {escape(headline)}</b>"
        body = _fold(heading, escape(details), outcome.status != "same") if details else heading
        self._html.append(f'<div class="tf-box tf-{outcome.status.replace(" ", "-")}">{body}</div>')
        self._text.append(outcome.text)

    def notes(self, notes: Sequence[Note]) -> None:
        for note in notes[:SHOWN_NOTES]:
            self._html.append(f'<div class="tf-box tf-{escape(note.severity)}"><pre>{escape(str(note))}</pre></div>')
            self._text.append(str(note))
        if len(notes) > SHOWN_NOTES:
            self.say(f"The program's `.notes` has {count(len(notes) - SHOWN_NOTES, 'more note')}.")

    def say(self, sentence: str) -> None:
        """Text between backticks is shown as code."""
        marked = re.sub("`(.*?)`", r"<code>\1</code>", escape(sentence))
        self._html.append(f'<div class="tf-box">{marked}</div>')
        self._text.append(sentence)

    def steps(self, shown: Sequence[ScriptStep], total: int) -> None:
        lines = []
        for step in shown:
            lines.append(f'<span class="tf-aside">{step.line:>3}</span>  {highlighted(step.text)}')
            for name, ops in step.handles.items():
                held = ", ".join(ops[:4]) + ", …" * (len(ops) > 4) or "nothing"
                lines.append(f'<span class="tf-aside">       {escape(f"{name} holds {held}")}</span>')
        if total > len(shown):
            lines.append(f"… and {count(total - len(shown), 'more step')}")
        if lines:
            self._html.append(_fold(count(total, "step"), "\n".join(lines), False))

    def program(self, module: Op, name: str | None, unfolded: bool) -> None:
        """The text form only counts the lines: a named program is one `print` away."""
        text = print_op(module, abbreviate=True)
        size = f"{count(text.count(chr(10)), 'line')} of IR"
        heading = f"<code>{escape(name)}</code>: {size}" if name else size
        self._html.append(_fold(heading, _listing(text), unfolded))
        self._text.append(f"{name}: {size}" if name else text.rstrip())

    def bundle(self) -> dict[str, str]:
        return {"text/plain": "\n".join(self._text), "text/html": _page("\n".join(self._html))}


def display_bundle(module: Op) -> dict[str, str]:
    """A program as a cell's value."""
    text = print_op(module, abbreviate=True)
    return {"text/plain": text, "text/html": _page(f'<pre style="max-height: 32em">{_listing(text)}</pre>')}


def highlighted(text: str) -> str:
    parts, end = [], 0
    for token in _TOKENS.finditer(text):
        parts += [escape(text[end : token.start()]), f'<span class="tf-{token.lastgroup}">{escape(token[0])}</span>']
        end = token.end()
    return "".join(parts) + escape(text[end:])


def _listing(text: str) -> str:
    lines = text.splitlines()
    rest = len(lines) - SHOWN_LINES
    return highlighted("\n".join(lines[:SHOWN_LINES])) + f"\n… and {count(rest, 'more line')}" * (rest > 0)


def _fold(heading: str, contents: str, unfolded: bool) -> str:
    return f"<details{' open' * unfolded}><summary>{heading}</summary><pre>{contents}</pre></details>"


def _page(body: str) -> str:
    # The last two classes keep MathJax away from a `$` in a name.
    return f'{_STYLE}\n<div class="tf-report tex2jax_ignore mathjax_ignore">\n{body}\n</div>'
