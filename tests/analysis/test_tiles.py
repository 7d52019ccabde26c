"""What the analyses say of a nest's tiles must hold when every iteration and every element is listed."""

import ast
import itertools
import random
from typing import NamedTuple

import pytest

from tilefuse_nb.analysis import integer_sets
from tilefuse_nb.analysis.indices import Span, box_of, expression, has_unit_strides
from tilefuse_nb.analysis.tiles import band_writing, may_overlap
from tilefuse_nb.ir import read_module, source
from tilefuse_nb.ir.dialects.func import FuncOp

SIZES = (0, 1, 5, 8, 11)  # of `n`
OPS = {ast.Add: "addi", ast.Sub: "subi", ast.Mult: "muli", ast.FloorDiv: "floordivsi"}
CALLS = {"min": "minsi", "max": "maxsi", "opaque": "ori"}  # the analyses cannot look through `x | x`


class Nest(NamedTuple):
    """Python expressions over `n` and the loops' variables `i`, `j`, `k` and `l`."""

    loops: list  # "lower, upper, step"
    tile: list  # "offset, size, stride"
    shape: list

    def tiles(self, n):
        """Each iteration's set of elements."""
        points = [{"n": n, "opaque": lambda x: x}]
        for name, bounds in zip("ijkl", self.loops):
            points = [{**point, name: at} for point in points for at in range(*eval(bounds, point))]
        for point in points:
            spans = (eval(span, point) for span in self.tile)
            yield set(itertools.product(*([at + k * stride for k in range(size)] for at, size, stride in spans)))

    def is_disjoint(self):
        return all(sum(map(len, tiles)) == len(set().union(*tiles)) for tiles in ([*self.tiles(n)] for n in SIZES))

    def is_covering(self):
        wholes = (itertools.product(*(range(eval(size, {"n": n})) for size in self.shape)) for n in SIZES)
        return all(set(whole) <= set().union(*self.tiles(n)) for whole, n in zip(wholes, SIZES))

    def is_in_order(self):
        """Whether the elements of each column come from the top down."""
        pairs = (pair for n in SIZES for pair in itertools.combinations(self.tiles(n), 2))
        return not any(a[1:] == b[1:] and b < a for first, second in pairs for a in first for b in second)

    def answers(self, asks_isl=False):
        """Whether the analyses show it to be disjoint, and to cover its shape."""
        band, shape = self.band()
        return not band.overlapping_range(asks_isl), band.covers(shape, asks_isl)

    def band(self):
        lines, type = [], f"tensor<{'?x' * len(self.tile)}f32>"

        def emit(node):
            match node:
                case ast.Name():
                    return f"%{node.id}"
                case ast.BinOp(op=ast.Mod()):
                    text = f"affine.apply affine_map<(x) -> (x mod {node.right.value})>({emit(node.left)})"
                case ast.BinOp():
                    text = f"arith.{OPS[node.op.__class__]} {emit(node.left)}, {emit(node.right)} : index"
                case ast.Call():
                    text = f"arith.{CALLS[node.func.id]} {emit(node.args[0])}, {emit(node.args[-1])} : index"
                case _:
                    text = f"arith.constant {ast.literal_eval(node)} : index"
            lines.append(f"%v{len(lines)} = {text}")
            return f"%v{len(lines) - 1}"

        def values(text):
            return [emit(node) for node in ast.parse(f"{text},", mode="eval").body.elts]

        lines.append(f"%n = tensor.dim %t0, {values(0)[0]} : {type}")
        shape, depth = values(", ".join(self.shape)), len(self.loops)
        for n, bounds in enumerate(self.loops):
            head = "%{} = {} to {} step {}".format("ijkl"[n], *values(bounds))
            lines.append(f"%r{n} = scf.for {head} iter_args(%t{n + 1} = %t{n}) -> ({type}) {{")
        box = " ".join(f"[{', '.join(group)}]" for group in zip(*map(values, self.tile)))
        lines.append(f"%r{depth} = tensor.insert_slice %tile into %t{depth}{box} : {type} into {type}")
        lines += [f"scf.yield %r{n} : {type} }}" for n in range(depth, 0, -1)]
        types = type + ", index" * len(shape)
        lines.append(f"return %r0, {', '.join(shape)} : {types}")
        text = "\n".join([f"func.func @f(%t0: {type}, %tile: {type}) -> ({types}) {{", *lines, "}"])
        (function,) = read_module(source(text, "nest")).find(FuncOp)
        result, *sizes = function.body.yielded
        return band_writing(result), [expression(size) for size in sizes]


def regular_nest(draw):
    """As the tiling transforms make them: by steps or by tile numbers, ragged or not, at one level or two."""
    loops, tile, shape = [], [], []
    for _ in range(draw.randint(1, 2)):
        extent = draw.choice(["n", "n", "6", "7", "12"])
        offset, size = "0", extent
        for step in draw.choice([[1], [2], [3], [4], [16], [4, 2], [5, 2], [4, 3]]):
            start = "ijkl"[len(loops)]
            if draw.random() < 0.5:
                loops.append(f"0, {size}, {step}")
            else:
                loops.append(f"0, ({size} + {step - 1}) // {step}, 1")
                start += f" * {step}"
            offset, size = f"{offset} + {start}", f"min({step}, {size} - {start})"
        tile.append(f"{offset}, {size}, 1")
        shape.append(extent)
    return Nest(loops, tile, shape)


def spoilt_nest(draw):
    """A regular one, with a bound, an offset, a size or a stride changed."""
    nest = regular_nest(draw)
    for _ in range(draw.randint(1, 2)):
        rows = draw.choice([nest.loops, nest.tile, nest.tile])
        row, column = draw.randrange(len(rows)), draw.randrange(3)
        parts = [ast.unparse(part) for part in ast.parse(rows[row], mode="eval").body.elts]
        old, x = f"({parts[column]})", draw.choice(["n", *"ijkl"[: row if rows is nest.loops else len(nest.loops)]])
        changes = [f"{old} + 1", f"{old} * 2", f"{old} + {x} % 2", f"{old} + opaque({x} % 3)", f"opaque({old})"]
        if rows is nest.tile or column < 2:  # a step stays positive
            changes += [f"{old} - 1", f"{old} // 2", f"{old} + {x}", f"{old} - opaque({x})", f"min({old}, {x})", x]
        parts[column] = draw.choice(changes)
        rows[row] = ", ".join(parts)
    return nest


def test_regular_tilings_are_shown_to_be_exact():
    draw = random.Random(0)
    for _ in range(40):
        nest = regular_nest(draw)
        assert nest.is_disjoint() and nest.is_covering(), nest
        assert nest.answers() == (True, True), nest


def test_nothing_false_is_shown():
    draw, outcomes = random.Random(0), set()
    for _ in range(120):
        nest = spoilt_nest(draw)
        is_disjoint, is_covering = nest.answers()
        assert not is_disjoint or nest.is_disjoint(), nest
        assert not is_covering or nest.is_covering(), nest
        outcomes.add((is_disjoint, is_covering))
    assert len(outcomes) == 4


def test_isl_shows_nothing_false():
    pytest.importorskip("islpy")
    draw, outcomes = random.Random(5), set()
    for _ in range(16):
        nest = spoilt_nest(draw)
        band, shape = nest.band()
        box, ranges = box_of(band.insert), band.ranges
        for shown, is_true in (
            (integer_sets.are_disjoint(box, ranges), nest.is_disjoint),
            (integer_sets.covers(box, ranges, shape), nest.is_covering),
            (integer_sets.come_in_order(box, ranges, [0]), nest.is_in_order),
        ):
            if has_unit_strides(band.insert):
                assert not shown or is_true(), nest
                outcomes.add((is_true.__name__, shown))
    assert len(outcomes) == 6


SWAPPED_PAIRS = Nest(["0, n * 2, 1"], ["i + 1 - i % 2 * 2, 1, 1"], ["n * 2"])


@pytest.mark.parametrize(
    "nest",
    [
        SWAPPED_PAIRS,
        Nest(["0, n * 3, 1"], ["i // 3, 1, 1", "i % 3, 1, 1"], ["n", "3"]),  # two loops, coalesced
        Nest(["0, 3, 1"], ["(2 - i) * n, n, 1"], ["n * 3"]),  # a product, of which one factor has few values
    ],
)
def test_exact_tilings_that_only_isl_shows(nest):
    pytest.importorskip("islpy")
    assert nest.is_disjoint() and nest.is_covering()
    assert nest.answers() != (True, True) and nest.answers(asks_isl=True) == (True, True)


@pytest.mark.parametrize(("name", "value"), [("find_spec", lambda name: None), ("_OPERATIONS", 50)])
def test_without_isl_or_past_its_limit_nothing_more_is_shown(monkeypatch, capfd, name, value):
    monkeypatch.setattr(integer_sets, name, value)
    assert SWAPPED_PAIRS.answers(asks_isl=True) == (False, False)
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize(
    ("loops", "tile"),
    [
        (["0, n, 2"], ["i, 2, 2"]),  # a stride reaches into the next tile
        (["0, n, 2"], ["i - opaque(i), 2, 1"]),
        (["0, 4, 1"], ["i * max(opaque(4 - i), 0), max(opaque(4 - i), 0), 1"]),
        (["0, n, 1", "i, i + 1, 1"], ["i - j, 1, 1"]),  # a loop of one trip moves with the one around it
        (["0, 3, 1", "i, 8, 4"], ["j, 4, 1", "i + j, 1, 1"]),  # the values of j are not all a step apart
    ],
)
def test_tiles_that_only_seem_to_move_apart(loops, tile):
    nest = Nest(loops, tile, ["n"] * len(tile))
    assert not nest.is_disjoint() and not nest.answers(asks_isl=True)[0]


@pytest.mark.parametrize(
    "nest",
    [
        Nest(["0, n, 2"], ["i, 2, 2"], ["n"]),
        Nest(["0, n, 4"], ["i + i % 4 * 4, 4, 1"], ["n + n % 4 * 4"]),  # the offset at `n` is one that no tile has
        Nest(["0, n, 1"], ["i + 1 - i % 2 * 2, 1, 1"], ["n"]),  # an odd `n` leaves its last element out
        Nest(["0, n, 1", "0, n - 1, 1"], ["i, 1, 1"], ["n"]),  # the inner loop may not run
        Nest(["0, n, 1"], ["i * (1 + max(opaque(i), 0)), 1 + max(opaque(i), 0), 1"], ["n"]),
    ],
)
def test_tiles_that_only_seem_to_leave_no_gap(nest):
    assert not nest.is_covering() and not nest.answers(asks_isl=True)[1]


def test_static_boxes_overlap_just_when_they_share_an_element():
    spans = [Span(offset, size) for offset in range(3) for size in range(3)]
    boxes = [
        (list(box), set(itertools.product(*(range(span.offset, span.end) for span in box))))
        for box in itertools.product(spans, repeat=2)
    ]
    for (left, own), (right, other) in itertools.combinations_with_replacement(boxes, 2):
        assert may_overlap(left, right) == bool(own & other), (left, right)
