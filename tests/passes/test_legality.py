"""Right or refused: each refusal names its cause, its remedy works, and forcing it does the damage."""

import re
from typing import NamedTuple

import pytest
from sample_payloads import (
    ADD,
    HORNER,
    MAX,
    NEGATE,
    POSITION,
    SUM,
    Function,
    between,
    layer,
    mapped,
    matmul,
    rows,
    two_results,
)
from schedule_support import apply, expand, outline, right, verdict

import tilefuse_nb as tfn


def then(maps, body=NEGATE, shape="12x8", reduces=""):
    """%out reads %first, of 12x8."""
    function = Function(a="12x8", b="12x8", c=shape).named("first", "abs", "a", "b")
    return function.generic("out", "first", "c", maps, body, reduces).returning("out")


def in_a_loop(upper, step, size=4):
    """%loop writes tiles of %b, and %out reads all of the result."""
    tile = f"[%i] [{size}] [1]"
    function = Function(a="16", b="16", c="16")
    function.lines += [f"%{name} = arith.constant {n} : index" for name, n in (("lo", 0), ("hi", upper), ("by", step))]
    function.op(
        "loop",
        "16",
        f"""scf.for %i = %lo to %hi step %by iter_args(%s = %b) -> (@b) {{
          %t = tensor.extract_slice %a{tile} : @a to tensor<{size}xf32>
          %w = tensor.insert_slice %t into %s{tile} : tensor<{size}xf32> into @b
          scf.yield %w : @b }}""",
    )
    return function.named("out", "negf", "loop", "c").returning("out")


def accumulating_consumer():
    function = Function(a="12x16", b="16x8", c="12x8", d="12x8").named("mm", "matmul", "a b", "c")
    return function.generic("out", "mm", "d", "i, j -> i, j | i, j", SUM).returning("out")


def two_reductions(body):
    return Function(a="4x6", c="").generic("out", "a", "c", "k, l -> k, l | ", body, "kl").returning("out")


def maximum_from_one():
    function = Function(a="6x16", c="6").named("fill", "fill", "one", "c")
    return function.generic("out", "a", "fill", "i, k -> i, k | i", MAX, "k").returning("out")


def padded(value):
    values = ", ".join([f"{value} : f32"] * 2)
    return f"pad $out pad_to_multiple_of [5] {{padding_values = [{values}], padding_dimensions = [1]}}"


class Illegal(NamedTuple):
    payload: str
    script: str  # whose last line is refused
    cause: str
    remedy: str  # what the hint advises
    damage: str  # the kind of finding under force


FIRST_BY_ROWS = "%t, %l = tile_using_forall $first tile_sizes [4];"
FUSE_OUT = "transform.test.fuse_consumer $out into (%l)"
TILE_OUT_INSTEAD = "%t, %l = tile_using_forall $out tile_sizes [4]; fuse_into_containing_op $first into %l"
ILLEGAL = {
    "fill in the reduction loop": Illegal(
        layer(),
        "%t, %k = tile_using_for $mm [0, 0, 4]; fuse_into_containing_op $fill into %k",
        "would reset the accumulator",
        "%t, %l = tile_using_for $mm [4]; fuse_into_containing_op $fill into %l; tile_using_for %t [0, 0, 4]",
        "value",
    ),
    "consumer in the reduction loop": Illegal(
        accumulating_consumer(),
        "%t, %l = tile_using_for $mm [0, 0, 4];" + FUSE_OUT,
        "the tile is not final",
        "%t, %l = tile_using_for $mm [4]; tile_using_for %t [0, 0, 4];" + FUSE_OUT,
        "value",
    ),
    "threads share a reduction": Illegal(
        matmul(), "tile_using_forall $mm num_threads [2, 0, 4]", "they share out the loop `k`", "", "race"
    ),
    "tiles share a reduction": Illegal(
        rows(MAX), "tile_using_forall $out tile_sizes [2, 5]", "threads would race", "", "race"
    ),
    "threads share a loop that only one result reduces": Illegal(
        two_results(), "tile_using_forall $out tile_sizes [0, 4]", "threads would race", "", "race"
    ),
    "threads share an ordered reduction": Illegal(
        rows(HORNER), "tile_using_forall $out tile_sizes [0, 4]", "threads would race", "", "race"
    ),
    "threads' outputs overlap": Illegal(
        Function(a="6x3", c="8").generic("out", "a", "c", "i, k -> i, k | i + k", SUM).returning("out"),
        "tile_using_forall $out tile_sizes [2]",
        "threads would race",
        "",
        "race",
    ),
    "a consumer reduces across threads": Illegal(
        then("i, j -> i, j | j", SUM, "8", "i"),
        FIRST_BY_ROWS + FUSE_OUT,
        "reduces along the dimension",
        "%t, %l = tile_using_forall $first tile_sizes [0, 4];" + FUSE_OUT,
        "race",
    ),
    "a consumer would skip gaps": Illegal(
        in_a_loop(16, 8), "fuse_consumer $out into $loop", "may leave gaps", "tile_using_for $out [4]", "value"
    ),
    "a loop that never runs": Illegal(
        in_a_loop(0, 4), "fuse_consumer $out into $loop", "not run at all", "tile_using_for $out [4]", "value"
    ),
    "tiles reorder updates": Illegal(
        two_reductions(HORNER),
        "tile_using_for $out [2, 3]",
        "depends on that order",
        "tile_using_for $out [2]",
        "value",
    ),
    "interchange reorders updates": Illegal(
        two_reductions(HORNER),
        "interchange $out iterator_interchange = [1, 0]",
        "depends on that order",
        "tile_using_for $out [2]",
        "value",
    ),
    "a maximum padded with zeros": Illegal(
        rows(MAX), padded("0.0"), "whose identity is -inf", padded("0xFF800000"), "value"
    ),
    "a maximum padded above its start": Illegal(
        maximum_from_one(), padded("2.0"), "whose identity is -inf", padded("1.0"), "value"
    ),
    "a sum padded with ones": Illegal(rows(), padded("1.0"), "whose identity is", padded("0.0"), "value"),
    "softmax cut by tiles": Illegal(
        between("softmax"),
        "tile_using_for $mid [4, 4]",
        "a sum over all of dimension 1",
        "tile_using_for $mid [4, 0]",
        "value",
    ),
    "softmax split": Illegal(
        between("softmax"),
        "split $mid after 4 {dimension = 1}",
        "cannot be cut",
        "split $mid after 4 {dimension = 0}",
        "value",
    ),
}
each_illegal = pytest.mark.parametrize("case", ILLEGAL.values(), ids=ILLEGAL)


def refusal(payload, script, force=False):
    with pytest.raises(tfn.Error) as caught:
        apply(payload, script, force)
    assert caught.value.line == len(expand(script).splitlines()), caught.value
    return caught.value


@each_illegal
def test_the_refusal_gives_the_cause_and_a_remedy_that_works(case):
    error = refusal(case.payload, case.script)
    assert case.cause in error.message
    offered = re.findall(r"(?m)^  (\w+ %.*)|`(\w+ %[^`…]*)`", error.hint)
    remedies = [(line or quoted).replace("%", "$") for line, quoted in offered] + [case.remedy] * bool(case.remedy)
    assert remedies and error.hint
    for remedy in remedies:
        assert outline(right(case.payload, remedy))


@each_illegal
def test_force_applies_it_and_the_check_shows_the_damage(case):
    program = apply(case.payload, case.script, force=True)
    assert any(note.severity == "warning" and case.cause in note.message for note in program.notes)
    found = verdict(case.payload, program)
    assert found.status == "differs" and case.damage in {finding.kind for finding in found.findings}, found


def test_suppressing_failures_does_not_hide_a_refusal():
    with pytest.raises(tfn.Error, match="threads would race"):
        apply(rows(), "sequence %root failures(suppress) { ^bb0(%r):; tile_using_forall $out tile_sizes [0, 4] }")


IMPOSSIBLE = {  # there is no tile to build, so force changes nothing
    "a consumer reads its neighbours": (
        Function(a="12", b="12", w="3", c="10")
        .named("first", "abs", "a", "b")
        .named("out", "conv_1d", "first w", "c")
        .returning("out"),
        FIRST_BY_ROWS + FUSE_OUT,
        "outside the tile",
        TILE_OUT_INSTEAD,
    ),
    "a consumer reads backwards": (
        then("i, j -> 11 - i, j | i, j"),
        FIRST_BY_ROWS + FUSE_OUT,
        "outside the tile",
        TILE_OUT_INSTEAD,
    ),
    "a softmax gets part of a row": (
        between("softmax"),
        "%t, %l = tile_using_forall $first tile_sizes [4, 4]; fuse_consumer $mid into %l",
        "a sum over all of dimension 1",
        TILE_OUT_INSTEAD.replace("$out", "$mid"),
    ),
    "a pack gets part of an inner tile": (
        between("pack"),
        "%t, %l = tile_using_forall $first tile_sizes [3]; fuse_consumer $mid into %l",
        "not multiples of the inner tile",
        "%t, %l = tile_using_forall $mid tile_sizes [1]; fuse_into_containing_op $first into %l",
    ),
    "an unpack gets part of an inner tile": (
        between("unpack"),
        "%t, %l = tile_using_forall $first tile_sizes [1, 0, 2]; fuse_consumer $mid into %l",
        "cuts its inner tiles",
        TILE_OUT_INSTEAD.replace("$out", "$mid"),
    ),
    **{
        f"{step.split()[0]} of a combiner that is not associative": (
            rows(HORNER),
            step,
            "one associative op",
            "tile_using_for $out [0, 4]",
        )
        for step in (
            "split_reduction $out {split_factor = 4}",
            "tile_reduction_using_for $out by tile_sizes = [0, 4]",
            "tile_reduction_using_forall $out by num_threads = [0, 4]",
        )
    },
}


@pytest.mark.parametrize("payload, script, cause, remedy", IMPOSSIBLE.values(), ids=IMPOSSIBLE)
def test_what_has_no_tile_is_refused_even_under_force(payload, script, cause, remedy):
    for force in (False, True):
        assert cause in refusal(payload, script, force).message
    right(payload, remedy)


def partly_used():
    """The loop reads half of %first, and the function returns all of it."""
    function = Function(a="12x8", b="12x8", c="6x8").generic("first", "a", "b", "i, j -> i, j | i, j", NEGATE)
    function.op("half", "6x8", "tensor.extract_slice %first[0, 0] [6, 8] [1, 1] : @a to @c")
    return function.named("out", "abs", "half", "c").returning("out first")


DETOURS = {  # a right result exists, and is not the one that MLIR gives
    "fuse keeps the fill out of the reduction": (
        layer(),
        "fuse $mm tile_sizes [4, 0, 4]",
        "for { fill for { matmul } } generic",
    ),
    "the fill stops above the reduction": (
        layer(),
        "%t, %i, %k = tile_using_for $mm [4, 0, 4]; fuse_into_containing_op $fill into %k",
        "for { fill for { matmul } } generic",
    ),
    "the consumer waits for the reduction": (
        accumulating_consumer(),
        "%t, %i, %k = tile_using_for $mm [4, 0, 4]; transform.test.fuse_consumer $out into (%i, %k)",
        "for { for { matmul } generic }",
    ),
    "a producer with gaps stays for its other users": (
        partly_used(),
        "%t, %l = tile_using_forall $out tile_sizes [2]; fuse_into_containing_op $first into %l",
        "generic forall { generic abs }",
    ),
}


@pytest.mark.parametrize("payload, script, nest", DETOURS.values(), ids=DETOURS)
def test_a_safe_way_round_is_taken_and_explained(payload, script, nest):
    program = right(payload, script)
    assert outline(program) == nest
    assert [note.severity for note in program.notes] == ["note"]
    assert verdict(payload, apply(payload, script, force=True)).status == "differs"


def reads_its_destination():
    function = Function(a="12x8", b="12x8").named("first", "abs", "a", "b")
    return function.generic("out", "first", "first", "i, j -> 11 - i, j | i, j", SUM).returning("out")


LEGAL = {
    "one thread takes the reduction": (matmul(), "tile_using_forall $mm num_threads [2, 0, 1]"),
    "one tile takes the reduction": (matmul(), "tile_using_forall $mm tile_sizes [4, 0, 16]"),
    "one tile takes the softmax row": (between("softmax"), "tile_using_forall $mid tile_sizes [5, 8]"),
    "a softmax producer makes whole rows": (between("softmax"), "fuse $out tile_sizes [5, 3]"),
    "a softmax consumer gets whole rows": (between("softmax"), FIRST_BY_ROWS + "fuse_consumer $mid into %l"),
    "an unpack consumer gets whole tiles": (
        between("unpack"),
        FIRST_BY_ROWS.replace("4", "2") + "fuse_consumer $mid into %l",
    ),
    "a pad consumer": (between("pad"), FIRST_BY_ROWS.replace("4", "0, 3") + "fuse_consumer $mid into %l"),
    "tiles of nothing but padding": (between("pad"), "tile_using_for $mid [1, 3]"),
    "an ordered reduction in order": (rows(HORNER), "tile_using_for $out [4, 5] interchange = [1, 0]"),
    "an ordered reduction point by point": (two_reductions(HORNER), "tile_using_for $out [1, 4]"),
    "a sum in any order": (two_reductions(SUM), "tile_using_for $out [3, 4] interchange = [1, 0]"),
    "a reducing consumer in a for": (
        then("i, j -> i, j | j", SUM, "8", "i"),
        "%t, %l = tile_using_for $first [5];" + FUSE_OUT,
    ),
    "a transposing consumer": (then("i, j -> j, i | i, j", shape="8x12"), FIRST_BY_ROWS + FUSE_OUT),
    "a consumer that overwrites, in the reduction loop": (layer(), "%t, %l = tile_using_for $mm [0, 0, 4];" + FUSE_OUT),
    "a loop with no gaps": (in_a_loop(16, 4), "fuse_consumer $out into $loop"),
    "a destination that is also read": (reads_its_destination(), TILE_OUT_INSTEAD),
    "a parallel loop padded with anything": (mapped(), padded("7.0")),
    "threads with empty tiles": (rows(MAX, k=5), "tile_reduction_using_forall $out by num_threads = [0, 4]"),
    "a window cut in a thread's empty tile": (
        Function(a="3", w="3", c="1").named("out", "conv_1d", "a w", "c").returning("out"),
        "%t, %l = tile_using_forall $out num_threads [4]; tile_using_for %t [0, 2]",
    ),
    "an empty reduction": (matmul(k=0), "tile_using_for $mm [4, 0, 4]"),
    "an empty reduction after a fill": (layer(k=0), "fuse $mm tile_sizes [4, 0, 4]"),
    "a tile larger than the op": (matmul(), "tile_using_for $mm [100, 100, 100]"),
}


@pytest.mark.parametrize("payload, script", LEGAL.values(), ids=LEGAL)
def test_legal_neighbours_are_not_refused(payload, script):
    assert str(right(payload, script)) != str(tfn.parse(payload))


SUBSCRIPTS = {
    "mod": mapped("i mod 5, j", "5x8"),
    "floordiv": mapped("i floordiv 3, j", "4x8"),
    "reversed": mapped("11 - i, j"),
    "offset": mapped("i + 2, j + 1", "14x9"),
    "index": mapped(body=POSITION),
}
REWRITES = [
    "%t, %i, %j = tile_using_for $out [4, 3]; peel %j",
    "%t, %l = tile_using_forall $out num_threads [5, 2]; tile_using_for %t [2]",
    "split $out after 7 {dimension = 0}",
    "%t = interchange $out iterator_interchange = [1, 0]; tile_using_for %t [3, 5]",
]


@pytest.mark.parametrize("script", REWRITES)
@pytest.mark.parametrize("payload", SUBSCRIPTS.values(), ids=SUBSCRIPTS)
def test_subscripts_that_are_not_shift_invariant(payload, script):
    right(payload, script)


@pytest.mark.parametrize(
    "script",
    [
        "split_reduction $out {split_factor = 4}",
        "split_reduction $out {split_factor = 4, inner_parallel}",
        "split_reduction $out {split_factor = 4, use_scaling_algorithm}",
        "tile_reduction_using_for $out by tile_sizes = [0, 5]",
        "tile_reduction_using_forall $out by num_threads = [0, 3]",
    ],
)
def test_linalg_index_in_a_reduction_in_parts(script):
    right(rows(POSITION.replace("%y0", "%term") + " " + ADD.replace("%x0, %x1", "%term, %o0")), script)
