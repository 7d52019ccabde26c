"""What the interpreter's and the checker's tests share."""

import re

import numpy as np
from mlir_runner import dtype_for, run_with_mlir

import tilefuse_nb as tfn


def spelt_out(text):
    """`<4x?xf32>` stands for the tensor type, and `@(i) -> (i)@` for the affine map."""
    text = re.sub(r"(?<![\w>])<((?:[\d?*]+x)*(?:[a-z]+\d+\w*|index|complex<\w+>))>", r"tensor<\1>", text)
    return re.sub(r"@(\([^@]*)@", r"affine_map<\1>", text)


def function(arguments, body, results):
    """`results` is what follows `return`. Small index constants are there to use, as %c0 to %c8."""
    constants = "".join(f"%c{n} = arith.constant {n} : index\n" for n in range(9))
    head = f"func.func @main({arguments}) -> ({results.partition(':')[2]})"
    return spelt_out(f"{head} {{\n{constants}{body}\nreturn {results}\n}}\n")


def numbers(shape, element="f32", seed=0):
    """Whole, so that sums are exact in any order."""
    return np.random.default_rng(seed).integers(-4, 5, shape).astype(dtype_for(element))


def run(text, arrays, **options):
    """The results as a list. An argument that was written to would show, read-only or not."""
    copies = [np.array(array) for array in arrays]
    results = tfn.parse(text).run(*copies, **options)
    for copy, array in zip(copies, arrays):
        assert copy.tobytes() == np.asarray(array).tobytes(), "an argument was written to"
    results = list(results) if isinstance(results, tuple) else [results]
    assert not any(np.shares_memory(result, copy) for result in results for copy in copies)
    return results


def assert_like_mlir(text, arrays, labels=None):
    ours, theirs = run(text, arrays), run_with_mlir(text, arrays)
    for label, mine, other in zip(labels or range(len(ours)), ours, theirs, strict=True):
        np.testing.assert_array_equal(mine, other, err_msg=str(label), strict=True)


def edited(text, *edits):
    """Each edit is the old text, which must occur once, and then the new."""
    for old, new in zip(edits[::2], edits[1::2], strict=True):
        assert text.count(spelt_out(old)) == 1, old
        text = text.replace(spelt_out(old), spelt_out(new))
    return text


def check(before, after, **options):
    return tfn.check(tfn.parse(before), tfn.parse(after), **options)
