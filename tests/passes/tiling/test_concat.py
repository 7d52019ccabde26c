"""A concat is tiled and fused along any axis, the joined one too."""

import numpy as np
import pytest
from schedule_support import outline, right

import tilefuse_nb as tfn


def joined(rows="7", left="3", right="6", total="9"):
    a, b, c = (f"tensor<{rows}x{columns}xf32>" for columns in (left, right, total))
    return f"""func.func @main(%a: {a}, %b: {b}, %c: {c}) -> {c} {{
      %p = linalg.abs ins(%a : {a}) outs(%a : {a}) -> {a}
      %q = linalg.square ins(%b : {b}) outs(%b : {b}) -> {b}
      %both = tensor.concat dim(1) %p, %q : ({a}, {b}) -> {c}
      %out = linalg.negf ins(%both : {c}) outs(%c : {c}) -> {c}
      return %out : {c}
    }}"""


@pytest.mark.parametrize("payload", [joined(), joined("?", "?", "?", "?"), joined(left="?", total="?")])
@pytest.mark.parametrize("sizes", ["[3, 0]", "[0, 2]", "[0, 3]", "[2, 4]", "[4, 16] {use_forall}"])
def test_the_concat_and_its_producers_join_the_loops(payload, sizes):
    program = right(payload, f"fuse $out tile_sizes {sizes}")
    assert outline(program).startswith("for") and not program.notes
    a, b = np.arange(-10, 11.0).reshape(7, 3), np.arange(42.0).reshape(7, 6)
    assert np.array_equal(program.run(a, b, np.zeros((7, 9))), -np.hstack([abs(a), b * b]))


def test_it_is_a_consumer_only_of_a_loop_that_leaves_the_joined_axis_whole():
    script = "%t, %l = tile_using_forall $p tile_sizes {}; fuse_consumer $both into %l"
    payload = joined().replace("%p, %q", "%p, %b")
    assert (
        "concat" in str(right(payload, script.format("[2, 0]"))).partition("scf.forall")[2].partition("in_parallel")[0]
    )
    with pytest.raises(tfn.Error, match="cuts dimension 1"):
        right(payload, script.format("[2, 2]"))
