"""Every transform op has a step, and the reference page is the docstrings', with examples that can be read."""

import re
from pathlib import Path

import pytest
from sample_payloads import layer
from schedule_support import outline, right

import tilefuse_nb as tfn
from tilefuse_nb import ir
from tilefuse_nb.ir.dialects import OPS
from tilefuse_nb.ir.dialects.transform import ANY_OP, TransformOp
from tilefuse_nb.ir.dialects.transform.loop_ops import PATTERN_SET_OPS, PatternSetOp
from tilefuse_nb.script.pattern_sets import PATTERN_SETS
from tilefuse_nb.script.step_table import TRANSFORMS, example_of
from tilefuse_nb.script.transforms_page import REFRESH, page

PAGE = Path(__file__).parents[2] / "docs" / "transforms.md"


def test_the_tables_are_complete():
    kinds = {kind for kind in OPS.values() if issubclass(kind, TransformOp) and not issubclass(kind, PatternSetOp)}
    without_steps = {"transform.yield", "transform.match.structured.yield", "transform.named_sequence"}
    assert {kind.name for kind in kinds ^ set(TRANSFORMS)} == without_steps
    assert set(PATTERN_SETS) == set(PATTERN_SET_OPS)
    assert [kind.name for kind in kinds if set(kind.consumes) - set(kind.arities)] == []


def test_the_page_is_up_to_date():
    assert PAGE.read_text() == page(), REFRESH


@pytest.mark.parametrize("kind", TRANSFORMS, ids=lambda kind: kind.name)
def test_the_example_uses_its_step(kind):
    example = example_of(kind.name)
    module = ir.read_module(ir.source(example, kind.name), dict.fromkeys(re.findall(r"%(\w+)", example), ANY_OP))
    assert any(type(op) in TRANSFORMS[kind].kinds for op in module.walk())


def test_a_syntax_error_shows_the_example():
    with pytest.raises(tfn.Error) as caught:
        tfn.example("mlp").transform("fuse_sibling %root onto %root")
    assert caught.value.hint == "For example:\n  %both = fuse_sibling %first into %second"


def test_the_opening_example_runs():
    script = re.search(r"```mlir\n(.*?)```", PAGE.read_text(), re.DOTALL)[1]
    assert outline(right(layer(), script)) == "fill forall { matmul generic }"
