"""A producer fuses through a reshape exactly where NumPy says that each tile is a box on both sides."""

import itertools
import math

import numpy as np
import pytest
from model_text import Model, tensor
from schedule_support import RUN_SCRIPT, apply, outline, right
from support import mlir_each

import tilefuse_nb as tfn

BY_HAND = "%tile, %loop = tile_using_forall $y tile_sizes {}; fuse_into_containing_op $t into %loop"
AT_ONCE = "fuse $y tile_sizes {} {{use_forall}}"
FUSED = "forall { generic generic }"


def through(*shapes):
    """%t, then a reshape to each further shape, then %y. Every other shape is flat."""
    first, last = (", ".join("ijkl"[: len(shape)]) for shape in (shapes[0], shapes[-1]))
    model, source = Model(x=shapes[0]).generic(f"t[{first}] <- x[{first}]", shapes[0], "arith.mulf %a, %a"), "t"
    for n, (old, new) in enumerate(itertools.pairwise(shapes)):
        model.reshape(f"view{n}", source, [list(range(max(len(old), len(new))))], new)
        source = f"view{n}"
    size = ""
    if shapes[-1][0] == "?":
        model.add("c0", (), "arith.constant 0 : index")
        model.add("n", (), f"tensor.dim %{source}, %c0 : {tensor(shapes[-1])}")
        size = "%n"
    model.add("empty", shapes[-1], f"tensor.empty({size}) : {tensor(shapes[-1])}")
    return model.generic(f"y[{last}] <- {source}[{last}]", shapes[-1], "arith.negf %a", "empty").returning("y")


def tiles_are_boxes(before, after, sizes):
    positions = np.arange(math.prod(after)).reshape(after)
    for start in itertools.product(*(range(0, extent, size) for extent, size in zip(after, sizes))):
        tile = positions[tuple(slice(at, at + size) for at, size in zip(start, sizes))]
        if math.prod(np.ptp(axis) + 1 for axis in np.unravel_index(tile.ravel(), before)) != tile.size:
            return False
    return True


@pytest.mark.parametrize(
    ("before", "after"),
    [((3, 4), (12,)), ((2, 1, 4), (8,)), ((3, 2, 2), (12,)), ((12,), (3, 4)), ((8,), (2, 2, 2))],
)
def test_every_tile_size(before, after):
    payload = through(before, after)
    for sizes in list(itertools.product(*(range(1, extent + 1) for extent in after)))[:-1]:
        if tiles_are_boxes(before, after, sizes):
            assert outline(right(payload, BY_HAND.format(list(sizes)))) == FUSED, sizes
        else:
            with pytest.raises(tfn.Error, match="cannot pass through"):
                apply(payload, BY_HAND.format(list(sizes)))


@pytest.mark.parametrize("script", [BY_HAND, AT_ONCE])
@pytest.mark.parametrize(
    ("shapes", "sizes"),
    [
        ([("?", 4), ("?",)], [8]),
        ([("?", 4), ("?",)], [2]),
        ([("?", 3, 2), ("?",)], [12]),
        ([(2, "?"), ("?",)], [1]),
        ([(2, 6), (12,), (4, 3)], [2]),
    ],
)
def test_dynamic_sizes_and_two_reshapes(script, shapes, sizes):
    fused = apply(through(*shapes), script.format(sizes))
    x = np.arange(12, dtype=np.float32).reshape([-1 if size == "?" else size for size in shapes[0]])
    expected = -(x * x).reshape([-1 if size == "?" else size for size in shapes[-1]])
    assert outline(fused) == FUSED
    assert np.array_equal(fused.run(x, x), expected)


@pytest.mark.parametrize(
    ("shapes", "sizes", "words"),
    [
        ([(3, 4), (12,)], [3], ["collapse_shape %view0", "joins 3 x 4", "a multiple of 4, or by a divisor of 4"]),
        (
            [(12,), (3, 4)],
            [2, 2],
            ["expand_shape %view0", "splits dimension 0 into 3 x 4", "tile those before it by 1"],
        ),
        ([(2, 6), (12,), (3, 4)], [1], ["collapse_shape %view0", "joins 2 x 6"]),
    ],
)
def test_the_refusal_names_the_reshape_and_the_remedy(shapes, sizes, words):
    with pytest.raises(tfn.Error) as refusal:
        apply(through(*shapes), BY_HAND.format(sizes))
    assert refusal.value.line == 4
    assert [word for word in words if word not in str(refusal.value)] == []


def test_an_idle_thread_reads_nothing():
    """Threads 6 and 7 have no element. Their row would be the third, and the bias has two."""
    model = Model(x=(2, 3), bias=[2]).generic("t[i, j] <- x[i, j], bias[i]", (2, 3), "arith.addf %a, %b")
    payload = model.reshape("flat", "t", [[0, 1]], [6]).generic("y[i] <- flat[i]", [6], "arith.negf %a").returning("y")
    assert outline(right(payload, BY_HAND.replace("tile_sizes", "num_threads").format([8]))) == FUSED


def test_a_scalar_is_expanded_before_an_idle_thread_slices_it():
    model = Model(x=[4]).generic("t[] <- x[i]", (), "arith.addf %a, %out").reshape("one", "t", [], [1])
    payload = model.generic("y[i] <- one[i]", [1], "arith.negf %a").returning("y")
    assert outline(right(payload, BY_HAND.replace("tile_sizes", "num_threads").format([2]))) == FUSED


def test_fuse_leaves_the_producer_outside_and_says_why():
    tiled = right(through((3, 4), (12,)), AT_ONCE.format([3]))
    assert outline(tiled) == "generic forall { generic }"
    assert "%t stays outside the loops: the tile" in tiled.notes[0].message


def test_mlir_fuses_the_export_alike():
    payloads = [through((12,), (3, 4)), through((1, 12), (12,))]
    exports = [apply(text, script.format([2])).export() for text in payloads for script in (BY_HAND, AT_ONCE)]
    assert [outline(text) for text in mlir_each(exports, *RUN_SCRIPT, "--canonicalize")] == [FUSED] * 4
    assert [outline(tfn.parse(text).transform()) for text in exports] == [FUSED] * 4


def test_export_refuses_a_collapse_that_mlir_cannot_pass():
    with pytest.raises(tfn.Error, match="mlir-opt cannot take this loop's tile through the reshape"):
        apply(through((3, 4), (12,)), BY_HAND.format([4])).export()
