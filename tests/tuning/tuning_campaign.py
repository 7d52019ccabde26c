"""Schedules random programs automatically, compiles each, and compares it with NumPy.

python tests/tuning/tuning_campaign.py --cases 200 --seed 0 [--backend cuda-sim] [--show N]

Even cases are layers written in NumPy, at sizes that no tile divides. Odd ones are the fuzzer's odd little programs.
"""

import argparse
import random
import sys
import traceback
from collections import Counter
from pathlib import Path

sys.path += [str(Path(__file__).parents[1]), str(Path(__file__).parents[1] / "fuzz")]  # for a run as a script

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from random_payloads import random_payload

import tilefuse_nb as tfn
from tilefuse_nb.tuning import unchecked_schedule

SIZES = (1, 2, 3, 7, 16, 19, 33, 50, 67, 96, 131, 300)
MOST_ELEMENTS = 200_000


def softmax(x, axis):
    powers = np.exp(x - x.max(axis, keepdims=True))
    return powers / powers.sum(axis, keepdims=True)


def random_step(source, shape):
    """A function of the value so far and of new arguments, and the shapes of those."""
    rank, size, (*rest, last) = len(shape), source.choice(SIZES), shape
    axis, order = source.randrange(rank), source.sample(range(rank), rank)
    keys = [*shape[:-2], source.choice([70, 333, 700])]
    factor = next((n for n in (4, 3, 2) if last % n == 0), 1)
    steps = [
        (lambda x, w: x @ w / last**0.5, [(last, size)]),
        (lambda x, w: x @ w.T / last**0.5, [(size, last)]),
        (lambda x, w, b: np.tanh(x @ w / last**0.5 + b), [(last, size), (size,)]),
        (lambda x, y: np.maximum(x, y) * 0.5, [shape]),
        (lambda x: x - x.mean(axis, keepdims=True), []),
        (lambda x: x / np.sqrt((x * x).mean(axis, keepdims=True) + 0.1), []),
        (lambda x: softmax(x, axis) * shape[axis] ** 0.5, []),
        (lambda x: x.max(axis) if rank > 1 else x + x.sum() / last, []),
        (lambda x: x.transpose(order), []),
        (lambda x: x.reshape(*rest, factor, -1) if rank < 4 else x, []),
        (lambda x: x.reshape(*shape[:-2], -1), []),
        (lambda x: x[..., : (last + 1) // 2] * np.tanh(x[..., last // 2 :]), []),
        (lambda x: np.concatenate([x, -x], axis), []),
        (lambda x, w: sliding_window_view(np.pad(x, [(0, 0)] * (rank - 1) + [(1, 2)]), 3, -1) @ w, [(3,)]),
    ]
    if rank > 1:
        steps += 2 * [(lambda q, k, v: softmax(q @ k.swapaxes(-1, -2) / 4, -1) @ v, [(*keys, last), (*keys, size)])]
    return source.choice(steps)


def random_layer(source):
    """A function, and its arguments."""
    numbers, steps = np.random.default_rng(source.randrange(2**32)), []
    shape = [MOST_ELEMENTS + 1]
    while np.prod(shape) > MOST_ELEMENTS:
        shape = source.choices(SIZES, k=source.randint(1, 3))
    arguments = [value := numbers.standard_normal(shape, np.float32)]
    for _ in range(source.randint(1, 6)):
        step, shapes = random_step(source, value.shape)
        if value.size * 4 + sum(map(np.prod, shapes)) > 10 * MOST_ELEMENTS:
            continue
        own = [numbers.standard_normal(each, np.float32) for each in shapes]
        if (result := step(value, *own)).size <= MOST_ELEMENTS:
            steps.append((step, slice(len(arguments), len(arguments) + len(own))))
            value, arguments = result, [*arguments, *own]

    def layer(*given):
        value = given[0] * 0.75
        for step, own in steps:
            value = step(value, *given[own])
        return value

    return layer, arguments


def random_case(seed, number):
    """A program, its arguments, and what NumPy makes of them."""
    source = random.Random(f"{seed} {number}")
    if number % 2 == 0:
        layer, arguments = random_layer(source)
        return tfn.from_numpy(layer, *arguments), arguments, layer(*arguments)
    payload = random_payload(source, source.choice([None, 19, 67]))
    program, arguments = tfn.parse(payload.text), payload.inputs(3)
    return program, arguments, program.run(*arguments)


def outcome(program, arguments, expected, backend):
    try:
        fast = unchecked_schedule(program, backend, 0, None, None, None, False)
    except tfn.Error as error:
        if "no op to schedule" in error.message:
            return "nothing to schedule"
        raise
    found = fast.compile(backend)(*arguments)
    for want, got in zip(*(each if isinstance(each, tuple) else [each] for each in (expected, found)), strict=True):
        is_number = np.isfinite(want)
        scale = max(1, np.abs(want[is_number]).max(initial=0))
        np.testing.assert_allclose(got[is_number], want[is_number], rtol=2e-3, atol=2e-4 * scale)
    return "right, online" if "online_reduction" in fast.script else "right"


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--cases", type=int, default=100)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--backend", default="cpu")
    parser.add_argument("--show", type=int, metavar="N", help="print case N and its script")
    options, counts = parser.parse_args(), Counter()
    if options.show is not None:
        program, _, _ = random_case(options.seed, options.show)
        print(program.summary(), flush=True)
        return print(unchecked_schedule(program, options.backend, 0, None, None, None, False).script)
    for number in range(options.cases):
        try:
            counts[outcome(*random_case(options.seed, number), options.backend)] += 1
        except Exception:
            counts["wrong"] += 1
            print(f"case {number}:", *traceback.format_exc().strip().splitlines()[-6:], sep="\n  ", flush=True)
    print(dict(counts))
    sys.exit(bool(counts["wrong"]))


if __name__ == "__main__":
    main()
