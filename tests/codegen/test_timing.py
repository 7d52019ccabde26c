"""`time` and the magics that compile. No test looks at how long anything took."""

import numpy as np
import pytest
from backend_support import shipped
from IPython.utils.capture import capture_output
from support import require
from test_backends import MATMUL, whole

import tilefuse_nb as tfn
from tilefuse_nb import timing

DYNAMIC = tfn.parse(MATMUL.replace("T", "f32"))


@pytest.fixture(autouse=True)
def few_calls(monkeypatch):
    require("c++")
    monkeypatch.setattr(timing, "_MOST_CALLS", 5)


def test_rates_are_the_work_over_the_median():
    timings = tfn.time({"$x$ <b>": DYNAMIC}, sizes={"%a": (6, 8), "%b": (8, 10)})
    assert [row.name for row in timings.rows] == ["$x$ <b>", "NumPy, op by op"]
    for row in timings.rows:
        assert row.fastest <= row.seconds <= row.slowest
        assert row.gflops * row.seconds * 1e9 == pytest.approx(2 * 6 * 8 * 10)
        assert row.gbps * row.seconds * 1e9 == pytest.approx(4 * (6 * 8 + 8 * 10 + 2 * 6 * 10))
    flops, _ = timings.figure().axes
    assert [bar.get_width() for bar in flops.patches] == pytest.approx([row.gflops for row in timings.rows])


def test_a_plain_product_stands_beside_blas():
    assert tfn.time(shipped("gpu_matmul", n4096=128)).rows[-1].name == "NumPy's BLAS"


def test_what_is_wrong_is_not_timed():
    script = '%mm = match value "%c" in %root\n%fill = match value "%init" in %root\n'
    script += "%step, %k = tile_using_for %mm tile_sizes [0, 0, 16]\nfuse_into_containing_op %fill into %k"
    broken = shipped("gpu_matmul", n4096=128)._parent.transform(script, force=True)
    with pytest.raises(tfn.Error, match="`broken` is not timed, because result 0 differs"):
        tfn.time({"broken": broken})
    with pytest.raises(tfn.Error, match="`<lambda>` is not timed"):
        tfn.time(DYNAMIC, peer=lambda a, b, c: a @ b, sizes=8)
    with pytest.raises(tfn.Error, match="the peer `<lambda>` raised TypeError") as caught:
        tfn.time(DYNAMIC, peer=lambda a, b: a @ b, sizes=8)
    assert "%a, %b, %c" in caught.value.hint
    with pytest.raises(tfn.Error, match=r"`other` is not timed, because .* takes 2 arguments"):
        tfn.time({"first": DYNAMIC, "other": shipped("gpu_matmul", n4096=128)}, sizes=8)


def test_the_magics(fresh_shell):
    shell, (a, b, c) = fresh_shell, whole(3, 5, 5)
    shell.run_line_magic("load_ext", "tilefuse_nb")
    shell.user_ns.update(plain=DYNAMIC, a=a, b=b, c=c)
    shell.run_line_magic("tilerun", "plain a b c -o d --backend cpu")
    np.testing.assert_array_equal(shell.user_ns["d"], a @ b + c)
    assert shell.run_line_magic("tilerun", "plain --size 7").shape == (7, 7)
    with capture_output() as shown:
        shell.run_line_magic("tilesource", "plain --backend cuda")
        shell.run_line_magic("tiletime", "plain --size 7 -o times")
    source, chart = (output.data for output in shown.outputs)
    assert "__global__" in source["text/plain"] and "&lt;" in source["text/html"]
    assert "image/png" in chart and shell.user_ns["times"].rows[0].name == "plain"
    with pytest.raises(tfn.Error, match=r"no Python variable `np\.matmull`"):
        shell.run_line_magic("tiletime", "plain --peer np.matmull")
