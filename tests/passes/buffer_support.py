"""Judging a program on buffers by one run, which is quicker than a check."""

import numpy as np
from schedule_support import apply

import tilefuse_nb as tfn
from tilefuse_nb.analysis.symbol_table import choose_function


def right(payload, script):
    """The transformed program, which must compute what the payload does. Each `?` is 3."""
    before, after, random = tfn.parse(payload), apply(payload, script), np.random.default_rng(0)
    inputs = [
        random.integers(-9, 9, [size or 3 for size in type.shape]).astype("f4" if type.element.is_float else "i8")
        for type in choose_function(before._module, None).function_type.inputs
    ]
    found = tfn.check(before, tfn.parse(str(after)), inputs=inputs)
    assert found, f"{found}\n{after}"
    return after
