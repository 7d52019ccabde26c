"""Random programs that are rich in generics and reshapes, and the scripts to try on them."""

import math
import re

import random_payloads as makers
from model_text import FOLD, FUSE, GENERALIZE
from payload_builder import Builder
from random_steps import Step, iterators

import tilefuse_nb as tfn

_COMPUTING = makers.COMPUTING | {makers.elementwise: 40, makers.odd_read: 8, makers.broadcast: 5}
_RESHAPING = {makers.expand_shape: 20, makers.collapse_shape: 20, makers.extract_slice: 4}


def random_model(random):
    b = Builder(random)
    dims = [b.new_dim() for _ in range(random.choice([1, 2, 2, 3, 3]))]
    x = b.argument([dim._replace(size=1) if b.chance(0.2) else dim for dim in dims])
    leaves, count = [], random.randint(2, 7)
    computing = random.choice([_COMPUTING, {makers.elementwise: 8, makers.reduction: 1, makers.odd_read: 1}])
    for number in range(count):
        results = makers.add_op(b, x, _RESHAPING if 0 < number < count - 1 and b.chance(0.55) else computing)
        leaves = [leaf for leaf in leaves if leaf != x] + results[:1]
        b.results += results
        fits = math.prod(dim.size for dim in results[0].dims) <= makers.MOST_ELEMENTS
        x = results[0] if fits and b.chance(0.9) else b.arguments[0]
    return b.finish([tensor for tensor in b.results if tensor in leaves or b.chance(0.05)])


def random_passes(random):
    lines = [GENERALIZE] * (random.random() < 0.6) + random.choice([[FUSE], [FUSE], [FOLD], [FOLD, FUSE], [FUSE, FOLD]])
    return [Step("apply_registered_pass", line) for line in lines]


def random_fusions(random, text):
    """Tile the last op, then fuse those before it, some of the reshapes by name and others on the way."""
    made = re.findall(r"(?m)^ *(%\w+)[^=\n]* = (linalg\.(?!index|fill)\w+|tensor\.(?:pad|\w+_shape))", text)
    (last, _), *earlier = reversed(made)
    (op,) = [op for op in tfn.parse(text)._module.walk() if op.results and str(op.results[0]) == last]
    shares = [0.6 if kind == "parallel" else 0.1 for kind in iterators(op)]
    sizes = [random.choice([1, 1, 2, 2, 3, 4, 6]) * (random.random() < share) for share in shares]
    sizes = sizes if any(sizes) else [2]
    target = f'%last = match value "{last}" in %root\n'
    if random.random() < 0.35:
        flags = random.choice(["", "", " {use_forall}", " {apply_cleanup}"])
        return [Step("fuse", f"{target}fuse %last tile_sizes {sizes}{flags}")]
    how = random.choice(["for %last tile_sizes", "forall %last tile_sizes", "forall %last num_threads"])
    steps = [Step("tile", f"{target}%tile, %loop = tile_using_{how} {sizes}")]
    for name, kind in earlier:
        if not kind.endswith("_shape") or random.random() < 0.25:
            script = f'%op = match value "{name}" in %root\nfuse_into_containing_op %op into %loop'
            steps.append(Step("fuse_into_containing_op", script))
    return steps
