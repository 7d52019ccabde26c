"""Does an error point at the line that is wrong? Damage the course's cells, one deletion at a time, and count.

    python tests/ir/deleted_tokens.py [--sample N] [--list]

docs/figures.md has the method and the result.
"""

import argparse
import ast
import json
import random
import re
from collections import Counter
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

from IPython.core.inputtransformer2 import TransformerManager

import tilefuse_nb as tfn
from tilefuse_nb.errors import Source
from tilefuse_nb.placeholders import substituted

NOTEBOOKS = sorted((Path(__file__).parents[2] / "notebooks").glob("*.ipynb"))
# Not the product's lexer, which takes all of `tensor<4xf32>` or `%a, %b =` as one token.
TOKEN = re.compile(r'//.*|"[^"\n]*"|\$\{\w+\}|->|[%#!@^]?[\w.?]+|\S')


class Cell(NamedTuple):
    title: str
    text: str
    values: dict[str, object]  # for its `${…}`
    read: Callable[[str], tfn.Program]

    def filled(self, text):
        return substituted(Source(text, "<cell>"), self.values)


class Deletion(NamedTuple):
    cell: Cell
    start: int
    end: int

    @property
    def deleted(self):
        return self.cell.text[self.start : self.end]

    @property
    def line(self):
        return self.cell.text.count("\n", 0, self.start) + 1

    @property
    def text(self):
        before, after = self.cell.text[: self.start], self.cell.text[self.end :]
        return before + " " * bool(re.fullmatch(r"\w\w", before[-1:] + after[:1])) + after


def cells_of(notebook):
    """Each `%%tileir` and `%%transform` cell, but those that show a refusal."""
    cells = [cell for cell in json.loads(notebook.read_text(encoding="utf-8"))["cells"] if cell["cell_type"] == "code"]
    sources = ["".join(cell["source"]) for cell in cells if "raises-exception" not in cell["metadata"].get("tags", [])]
    namespace = {}
    for part in _needed_parts(sources):
        if isinstance(part, ast.stmt):
            exec(compile(ast.Module([part], []), notebook.name, "exec"), namespace)
        else:
            head, _, body = part.partition("\n")
            sliders = {name: int(first) for name, first in re.findall(r"--slider (\w+)=(\d+)", head)}
            cell = Cell(f"{notebook.name[:2]} {head}", body, sliders | namespace, _reader(head, namespace))
            namespace[_bound_by(head)] = cell.read(cell.filled(body))
            yield cell


def _needed_parts(sources):
    """The magics' cells, and of the Python between them only what they need: the rest would take minutes."""
    parts, needed = [], set()
    for source in reversed(sources):
        if source.startswith(("%%tileir", "%%transform")):
            needed.discard(_bound_by(source.partition("\n")[0]))
            needed |= {name for pair in re.findall(r"^%%transform (\w+)|\$\{(\w+)\}", source) for name in pair}
            parts.append(source)
            continue
        for statement in reversed(ast.parse(TransformerManager().transform_cell(source)).body):
            names = [node for node in ast.walk(statement) if isinstance(node, ast.Name)]
            bound = {name.id for name in names if isinstance(name.ctx, ast.Store)}
            if isinstance(statement, ast.Import | ast.ImportFrom | ast.FunctionDef):
                needed |= {name.id for name in names} - bound - set(re.findall(r"arg='(\w+)'", ast.dump(statement)))
                parts.append(statement)
            elif bound & needed:
                needed = needed - bound | {name.id for name in names if isinstance(name.ctx, ast.Load)}
                parts.append(statement)
    return parts[::-1]


def _bound_by(head):
    return next(iter(re.findall(r"(?:%%tileir|-o) (\w+)", head)), "_")


def _reader(head, namespace):
    magic, name, *flags = head.split()
    return tfn.parse if magic == "%%tileir" else partial(namespace[name].transform, force="--force" in flags)


def _tokens(cell):
    return [token for token in TOKEN.finditer(cell.text) if not token[0].startswith("//")]


def one_token(cell):
    return [Deletion(cell, *token.span()) for token in _tokens(cell)]


def end_of_a_line(cell):
    """The last two tokens of a line, the last three, and so on, up to all but its first."""
    lines = {}
    for token in _tokens(cell):
        lines.setdefault(cell.text.count("\n", 0, token.start()), []).append(token)
    return [Deletion(cell, token.start(), tokens[-1].end()) for tokens in lines.values() for token in tokens[1:-1]]


def error_of(cell, text):
    try:
        cell.read(cell.filled(text))
    except tfn.Error as error:
        return error
    return None


def misleads(deletion, error):
    """Whether the hint begins by dictating an edit that is no part of the repair."""
    if error.hint.startswith("Remove"):  # which never repairs a deletion
        return True
    if added := re.match(r"Add (?:the missing )?`(.+?)`( here)?", error.hint):
        if added[2] and added[1] == deletion.deleted:  # then doing just that must mend the cell
            text = deletion.cell.filled(deletion.text)
            at = len("".join(text.splitlines(True)[: error.line - 1])) + error.column - 1
            return bool(error_of(deletion.cell, text[:at] + added[1] + text[at:]))
        return error.line != deletion.line or added[1] not in deletion.deleted
    written = re.match(r"(?:Did you mean|Write) `(.+?)`|Write (\S+) here", error.hint)
    if written and "…" not in written[0]:  # with dots it is an example
        line = deletion.cell.text.split("\n")[deletion.line - 1]
        return error.line != deletion.line or "".join((written[1] or written[2]).split()) not in "".join(line.split())
    return False


def measure(deletions_of, notebooks=NOTEBOOKS, sample=1.0, seed=0):
    """The tally, and the deletions with an error on another line or a misleading hint."""
    tally, failures, chance = Counter(), [], random.Random(seed)
    for notebook in notebooks:
        for cell in cells_of(notebook):  # before the next, which may define a step again
            tally["cells"] += 1
            for deletion in (deletion for deletion in deletions_of(cell) if chance.random() < sample):
                tally["deletions"] += 1
                if error := error_of(cell, deletion.text):
                    is_right, is_misleading = error.line == deletion.line, misleads(deletion, error)
                    tally.update({"errors": 1, "on that line": is_right, "misleading hints": is_misleading})
                    failures += [(deletion, error)] * (is_misleading or not is_right)
    return tally, failures


def described(deletion, error):
    line = deletion.text.split("\n")[deletion.line - 1].strip()
    return f"{deletion.cell.title}, line {deletion.line} without `{deletion.deleted}`: {line}\n{error}\n"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--sample", type=float, default=1.0, help="the share of the deletions to try")
    parser.add_argument("--list", action="store_true", help="print each deletion that is handled badly")
    options = parser.parse_args()
    for kind in (one_token, end_of_a_line):
        tally, failures = measure(kind, sample=options.sample)
        if options.list:
            print(*(described(*failure) for failure in failures), sep="\n")
        share = tally["on that line"] / tally["errors"]
        print(f"{kind.__name__}: {share:.1%};", ", ".join(f"{number:,} {what}" for what, number in tally.items()))
