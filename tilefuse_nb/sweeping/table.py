"""The result of a sweep: a list of rows, with a summary and plots."""

from __future__ import annotations

import html
import math
import numbers
import sys
import warnings
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Executor
from typing import TYPE_CHECKING, Any, SupportsIndex, overload

from tilefuse_nb.errors import Error, count, did_you_mean
from tilefuse_nb.sweeping.grid import Point
from tilefuse_nb.sweeping.remainder import Pending, Remainder, joined
from tilefuse_nb.sweeping.rows import COLUMNS, COSTS, Row, badness, is_usable, point_of
from tilefuse_nb.viz.wording import listed, shortened

if TYPE_CHECKING:
    from matplotlib.figure import Figure

SHOWN_ROWS = 24
MESSAGE_WIDTH = 80
NOT_RUN = "not run"


class Doubtful(dict[str, Any]):
    """A row that may not be the one best. As a cell's value it says why."""

    def __init__(self, row: Row, doubts: Sequence[str]) -> None:
        super().__init__(row)
        self._doubts = doubts

    def __repr__(self) -> str:
        return f"{super().__repr__()}  # {'; '.join(self._doubts)}"


class Table(list[Row]):
    """A dict for each point, in the order of the grid. `pandas.DataFrame(table)` takes it as it is."""

    _rest: Remainder = Remainder()  # pickle adds the rows before it sets these
    _captions: Sequence[str] = ()

    def __init__(self, rows: Iterable[Row] = (), rest: Remainder | None = None, captions: Sequence[str] = ()) -> None:
        super().__init__(rows)
        self._rest, self._captions = rest or Remainder(), captions

    @property
    def unfinished(self) -> list[Point]:
        """The points that an interrupt left out, or left without a time."""
        return [each.point for each in self._rest.pending]

    def resume(self, *, executor: Executor | None = None, progress: bool = True) -> Table:
        """Run the unfinished points as their sweep would have, and return the whole table."""
        whole, sweeps = self.copy(), dict[Callable[..., Table], list[Pending]]()
        for each in self._rest.pending:
            if not each.run:
                hint = "Sweep again with `table.unfinished` as the grid, and add the two tables."
                raise Error("a table that was stored no longer has its program", hint=hint)
            sweeps.setdefault(each.run, []).append(each)
        for run, pending in sweeps.items():
            whole += (more := run(pending, executor, progress))
            if more.unfinished:  # it was interrupted again
                break
        return announced(whole)

    def copy(self) -> Table:
        return self[:]

    @overload
    def __getitem__(self, index: SupportsIndex) -> Row: ...
    @overload
    def __getitem__(self, index: slice) -> Table: ...
    def __getitem__(self, index: SupportsIndex | slice) -> Row | Table:
        return self._with(super().__getitem__(index)) if isinstance(index, slice) else super().__getitem__(index)

    def __add__(self, other: list[Row]) -> Table:  # type: ignore[override]
        """Rows that finish an interrupted table go to their places in its grid."""
        if not isinstance(other, list):
            return NotImplemented
        tables = [self, other if isinstance(other, Table) else Table(other)]
        captions = dict.fromkeys(caption for table in tables for caption in table._captions)
        return Table(*joined((table, table._rest) for table in tables), list(captions))

    def __radd__(self, other: list[Row] | int) -> Table:
        if isinstance(other, list):
            return Table(other) + self
        return self.copy() if other == 0 else NotImplemented  # `sum` starts from 0

    def __iadd__(self, other: Iterable[Row]) -> Table:  # type: ignore[override]
        whole = self + (other if isinstance(other, list) else list(other))
        self[:], self._rest, self._captions = whole, whole._rest, whole._captions
        return self

    def extend(self, rows: Iterable[Row]) -> None:
        self.__iadd__(rows)

    def _with(self, rows: Iterable[Row]) -> Table:
        """Some rows of an unfinished table are unfinished too: a missing point might belong among them."""
        return Table(rows, self._rest, self._captions)

    def best(self, column: str | None = None, *then: str) -> Row:
        """The usable row with the least value in a column, or the greatest intensity.

        Further columns break a tie. One that remains gives its first row, and a warning; so does an unfinished table.
        """
        columns = [self._figure(name) for name in (column, *then)]
        best, doubts = self._all_best(columns), []
        if len(best) > 1:
            points = listed([f"({point_of(row, self._varied())})" for row in best], 4)
            tie = f"{' and '.join(f'`{name}`' for name in columns)} cannot tell {len(best):,} points apart: {points}."
            warnings.warn(f"{tie} This is only the first of that tie. {_remedy(best, columns)}", stacklevel=2)
            doubts.append(f"ties with {count(len(best) - 1, 'other point')}")
        if self.unfinished:
            warnings.warn(f"This is only the best so far. {self._gaps()}", stacklevel=2)
            doubts.append(f"the best so far, with {count(len(self.unfinished), 'point')} unfinished")
        return Doubtful(best[0], doubts) if doubts else best[0]

    def front(self, x: str = "working_set", y: str | None = None) -> Table:
        """The Pareto front: the usable rows that no other beats in one column without losing in the other."""
        x, y, front = self._figure(x), self._figure(y), self._with(())
        for row in sorted(self._usable(x, y), key=lambda row: (badness(row, x), badness(row, y))):
            if not front or badness(row, y) < badness(front[-1], y) or (row[x], row[y]) == (front[-1][x], front[-1][y]):
                front.append(row)
        return front

    def heatmap(self, column: str | None = None, *, x: str | None = None, y: str | None = None) -> Figure:
        """A column over two of the grid's names. Where others vary too, each cell shows its best point."""
        from tilefuse_nb.sweeping.plots import heatmap

        column = self._figure(column)
        free = [name for name in self._varied() if name not in (x, y)]
        y = y or (free.pop(0) if len(free) > (x is None) else None)
        x = x or next(iter(free or self._names()), None)
        for name in (x, y) if y else (x,):
            if name not in self._names():
                raise Error(f"the grid has no `{name}`", hint=f"It has: {', '.join(self._names()) or 'no names'}.")
        assert x
        best, others = self._all_best([column]), [name for name in self._varied() if name not in (x, y)]
        gaps = [{**point, "status": NOT_RUN} for point in self._not_run()]
        return heatmap([*self, *gaps], best, _remedy(best, [column]), self._gaps(), column, x, y, others)

    def pareto(self, x: str = "working_set", y: str | None = None) -> Figure:
        """Each usable point by two columns, with the front drawn and named."""
        from tilefuse_nb.sweeping.plots import pareto

        x, y = self._figure(x), self._figure(y)
        return pareto(self._usable(x, y), self.front(x, y), x, y, self._varied(), self._gaps())

    def _all_best(self, columns: Sequence[str]) -> list[Row]:
        rows = self._usable(*columns)
        for column in columns:
            least = min(badness(row, column) for row in rows)
            rows = [row for row in rows if badness(row, column) == least]
        return rows

    def _names(self) -> list[str]:
        return [name for name in self._columns() if name not in COLUMNS]

    def _columns(self) -> list[str]:
        """Sweeps that were added up may each have some of their own."""
        names = dict.fromkeys(name for row in self for name in row)
        return sorted(names, key=lambda name: COLUMNS.index(name) if name in COLUMNS else -1)

    def _varied(self) -> list[str]:
        points = [*self, *self.unfinished]
        return [name for name in self._names() if len({str(point.get(name)) for point in points}) > 1]

    def _not_run(self) -> list[Point]:
        return [each.point for each in self._rest.pending if not each.judged]

    def _gaps(self) -> str:
        if not self.unfinished:
            return ""
        not_run = len(self._not_run())
        missing = {NOT_RUN: not_run, "not timed": len(self.unfinished) - not_run}
        parts = " and ".join(f"{number:,} {words}" for words, number in missing.items() if number)
        return f"Unfinished: of {count(len(self._rest.grid), 'point')}, {parts}. To go on: `table = table.resume()`."

    def _figure(self, column: str | None) -> str:
        """A column of numbers. By default it is the time if there is one, and else the bytes moved."""
        if not self:
            raise Error("the table has no rows", hint=self._gaps())
        known = [name for name in self._columns() if all(isinstance(row.get(name, 0), numbers.Real) for row in self)]
        column = column or ("seconds" if "seconds" in known else "bytes_moved")
        if column not in known:
            hint = 'Sweep with `time="cpu"`.' if column == "seconds" else did_you_mean(str(column), known)
            raise Error(f"the table has no column `{column}` of numbers", hint=hint or f"It has: {', '.join(known)}.")
        return column

    def _usable(self, *columns: str) -> list[Row]:
        rows = [row for row in self if is_usable(row, *columns)]
        if not rows:
            hint = self._gaps() or f"The first row says: {self[0]['status']}. {self[0]['message']}".strip()
            raise Error(f"no usable row has {' and '.join(f'`{name}`' for name in columns)}", hint=hint)
        return rows

    def _headline(self) -> str:
        statuses = Counter(row["status"] for row in self)
        parts = [f"{number:,} {status}" for status, number in statuses.most_common()]
        tally = ": ".join(filter(None, [count(len(self), "point"), ", ".join(parts)]))
        return ". ".join(filter(None, [tally, " ".join(filter(None, [self._gaps(), *self._captions]))]))

    def _cells(self) -> list[Sequence[str]]:
        """The header, and the first and last rows."""
        columns = [name for name in self._columns() if any(_is_news(row, name) for row in self)]
        rows = self if len(self) <= SHOWN_ROWS else [*self[: SHOWN_ROWS // 2], None, *self[-SHOWN_ROWS // 2 :]]
        return [columns, *([_spelled(row.get(name, "")) if row else "…" for name in columns] for row in rows)]

    def __repr__(self) -> str:
        if not self:
            return self._headline()
        cells = self._cells()
        widths = [max(map(len, column)) for column in zip(*cells)]
        lines = (
            "  ".join(
                shortened(cell, MESSAGE_WIDTH) if name == "message" else cell.rjust(width)
                for name, cell, width in zip(cells[0], row, widths)
            )
            for row in cells
        )
        return "\n".join([self._headline(), *(line.rstrip() for line in lines)])

    def _repr_html_(self) -> str:
        header, *rows = self._cells() if self else [[]]
        styles = [' style="text-align: left; min-width: 30em"' * (name == "message") for name in header]

        def line(tag: str, cells: Sequence[str]) -> str:
            return "".join(f"<{tag}{style}>{html.escape(cell)}</{tag}>" for style, cell in zip(styles, cells))

        body = "".join(f"<tr>{line('td', row)}</tr>" for row in rows)
        table = f"<table><thead><tr>{line('th', header)}</tr></thead><tbody>{body}</tbody></table>"
        return f'<div class="tex2jax_ignore mathjax_ignore"><p>{html.escape(self._headline())}</p>{table}</div>'


def announced(table: Table) -> Table:
    """An assignment shows nothing, so the sweep itself says that it was cut short."""
    if table.unfinished:
        print(f"Interrupted. {table._gaps()}", file=sys.stderr)
    return table


def _remedy(tied: Sequence[Row], columns: Sequence[str]) -> str:
    """What would tell some rows apart."""
    is_timed = "seconds" in tied[0]
    others = [name for name in ("seconds", *COSTS) if len({str(row.get(name)) for row in tied}) > 1]
    ways = ['Only timing says which is fastest: sweep with `time="cpu"`.'] * (not is_timed)
    if others:
        call = ", ".join(f'"{name}"' for name in [*columns, others[0]])
        ways.append(f"They differ in {listed([f'`{name}`' for name in others])}: try `best({call})`.")
    return " ".join(ways) or "No other column does either."


def _is_news(row: Row, column: str) -> bool:
    """With one level of tiling, the outer figures only repeat the others."""
    inner = column.removeprefix("outer_") if column in COSTS else column
    return row.get(column, "") != "" and (inner == column or _spelled(row[column]) != _spelled(row.get(inner)))


def _spelled(value: object) -> str:
    if isinstance(value, float):
        return "" if math.isnan(value) else f"{value:.3g}"
    return f"{value:,}" if type(value) is int else str(value).replace("\n", "; ")
