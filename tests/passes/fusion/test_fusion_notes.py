"""Fusion says which op it left outside or computes whole in every tile, and why. Otherwise it says nothing."""

import pytest
from sample_payloads import ADD, SUM, Function, between, diamond, layer
from schedule_support import apply, outline, right

import tilefuse_nb as tfn


def behind(op, source="12x8"):
    """%first, then %mid, which is this op, then %out, of 12x8."""
    function = Function(a=source, c="12x8").named("first", "negf", "a", "a")
    function.lines.append("%shape = arith.constant dense<[12, 8]> : tensor<2xindex>")
    return function.op("mid", "12x8", op).named("out", "abs", "mid", "c").returning("out")


ON_TENSORS = behind("arith.addf %first, %a : @mid")
SLICE = behind("tensor.extract_slice %first[2, 0] [12, 8] [1, 1] : @a to @mid", "16x8")
CAST = behind("tensor.cast %first : @a to @mid", "?x8")
RESHAPE = behind("tensor.reshape %first(%shape) : (@a, tensor<2xindex>) -> @mid", "96")
NO_BOX = behind("tensor.expand_shape %first [[0, 1]] output_shape [12, 8] : @a into @mid", "96")


def reading_first(maps, body=ADD, ins="first a"):
    function = Function(a="12x8", c="12x8").named("first", "negf", "a", "a")
    return function.generic("out", ins, "c", f"i, j -> {maps}", body).returning("out")


def minus_the_total():
    function = Function(a="12x8", s="", c="12x8").generic("total", "a", "s", "i, j -> i, j | ", SUM, "ij")
    return function.generic("out", "a total", "c", "i, j -> i, j | | i, j", ADD).returning("out")


def classifier():
    """A pooling, flattened, then a matmul: each column of the result needs all of the pooling."""
    function = Function(a="1x9x2", window="2", p="1x8x2", w="16x8", c="1x8")
    function.named("pool", "pooling_nwc_max", "a window", "p")
    function.op("flat", "1x16", "tensor.collapse_shape %pool [[0], [1, 2]] : @pool into @flat")
    return function.named("out", "matmul", "flat w", "c").returning("out")


GATHER = reading_first(
    "i, j | i, j", "%i = linalg.index 1 : index %y0 = tensor.extract %first[%i, %i] : tensor<12x8xf32>", "a"
)
FUSE = "fuse $out tile_sizes [4, 4]"
STOPS = {
    "arith": (ON_TENSORS, FUSE, "arith.addf %mid", "it cannot be tiled"),
    "slice": (SLICE, FUSE, "linalg.negf %first", "tensor.extract_slice %mid stands between"),
    "cast": (CAST, FUSE, "linalg.negf %first", "tensor.cast %mid stands between"),
    "tensor.reshape": (RESHAPE, FUSE, "linalg.negf %first", "no tile can pass through tensor.reshape %mid"),
    "no box": (NO_BOX, FUSE, "linalg.negf %first", "cannot pass through tensor.expand_shape %mid"),
    "gather": (GATHER, FUSE, "linalg.negf %first", "may read any element"),
    "one element": (minus_the_total(), FUSE, "linalg.generic %total", "one element"),
    "inner tiles": (between("pack"), "fuse $out tile_sizes [1, 1, 2]", "linalg.pack %mid", "inner tiles"),
    "a loop": (
        layer(),
        "%last = merge_handles $out; tile_using_forall $mm tile_sizes [4]; fuse %last tile_sizes [4, 4]",
        "scf.forall %mm",
        "a loop already",
    ),
}


@pytest.mark.parametrize(("payload", "script", "op", "cause"), STOPS.values(), ids=STOPS)
def test_fuse_says_where_it_stops(payload, script, op, cause):
    program = apply(payload, script)
    (note,) = program.notes
    assert note.message.startswith(f"{op} stays outside the loops") and cause in note.message
    assert str(program).index(f"{op.split()[1]} = {op.split()[0]}") < str(program).index("scf.for ")


@pytest.mark.parametrize("payload", [SLICE, CAST], ids=["slice", "cast"])
def test_the_remedy_for_a_view_works(payload):
    assert "{apply_cleanup}" in apply(payload, FUSE).notes[0].hint
    program = right(payload, FUSE + " {apply_cleanup}")
    assert outline(program) == "for { for { negf abs } }" and not program.notes


COLUMNS = "%t, %l = tile_using_forall $out tile_sizes [0, 2];"


def test_fuse_into_says_what_it_copies_whole():
    program = right(ON_TENSORS, COLUMNS + "%both = merge_handles $first, $mid; fuse_into_containing_op %both into %l")
    assert [note.message for note in program.notes] == [
        "every tile computes all of arith.addf %mid: it cannot be tiled",
        "every tile computes all of linalg.negf %first: arith.addf %mid2 reads its result whole, and takes no slice",
    ]
    assert tfn.cost(program).ops[0].computed == 4 * 12 * 8


@pytest.mark.parametrize("script", ["fuse $out tile_sizes [0, 2]", COLUMNS + "fuse_into_containing_op $pool into %l"])
def test_a_pooling_behind_a_reshape_is_said_to_run_in_every_tile(script):
    program = right(classifier(), script)
    (note,) = program.notes
    assert note.message.startswith("every tile computes all of linalg.pooling_nwc_max %pool")
    assert tfn.cost(program).ops[0].computed == 4 * 8 * 2 * 2


def from_empty_and_constants():
    function = Function(a="12x8").empty("e", "12x8").op("k", "12x8", "arith.constant dense<2.0> : @k")
    function.op("view", "12x8", "tensor.extract_slice %a[0, 0] [12, 8] [1, 1] : @a to @view")
    return function.named("out", "add", "view k", "e").returning("out")


QUIET = {
    "a layer": (layer(), FUSE),
    "a layer of any size": (layer("?", "?", "?"), FUSE + " {use_forall}"),
    "a producer that is returned too": (layer(returning="out mm"), FUSE),
    "a diamond": (diamond(), FUSE),
    "two levels": (layer(), "%t, %l = fuse $out tile_sizes [6, 4] {use_forall}; fuse %t tile_sizes [2, 2]"),
    "one tile": (classifier(), "fuse $out tile_sizes [0, 8]"),
    "nothing that computes": (from_empty_and_constants(), FUSE),
    "copies that cost nothing": (
        from_empty_and_constants(),
        COLUMNS + "%all = merge_handles $k, $view; fuse_into_containing_op %all into %l",
    ),
    **{middle: (between(middle), "fuse $out tile_sizes [2, 2]") for middle in ("pad", "pack", "unpack", "softmax")},
}


@pytest.mark.parametrize(("payload", "script"), QUIET.values(), ids=QUIET)
def test_an_ordinary_schedule_gets_no_note(payload, script):
    assert not apply(payload, script).notes
