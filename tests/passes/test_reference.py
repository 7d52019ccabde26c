"""The reference page is the docstrings', and its examples can be read."""

import re
from pathlib import Path

import pytest
from sample_payloads import layer
from schedule_support import outline, right

from tilefuse_nb import ir
from tilefuse_nb.ir.dialects.transform import ANY_OP
from tilefuse_nb.ir.legacy import KINDS
from tilefuse_nb.script.interpreter import TRANSFORMS
from tilefuse_nb.script.reference import page

PAGE = Path(__file__).parents[2] / "docs" / "transforms.md"


def test_the_page_is_up_to_date():
    assert PAGE.read_text() == page(), "python -m tilefuse_nb.passes.script.reference > docs/transforms.md"


@pytest.mark.parametrize("name", [name for name in TRANSFORMS if not KINDS[name].is_users])
def test_the_example_uses_its_step(name):
    example = KINDS[name].example
    module = ir.read_module(ir.source(example, name), dict.fromkeys(re.findall(r"%(\w+)", example), ANY_OP))
    assert TRANSFORMS[name].apply in {TRANSFORMS[op.name].apply for op in module.walk() if op.name in TRANSFORMS}


def test_the_opening_example_runs():
    script = re.search(r"```mlir\n(.*?)```", PAGE.read_text(), re.DOTALL)[1]
    assert outline(right(layer(), script)) == "fill forall { matmul generic }"
