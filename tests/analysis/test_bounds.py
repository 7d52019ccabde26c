"""Whatever the prover shows must hold at every point, found by trying them all."""

import itertools
import random

from tilefuse_nb.analysis.bounds import Counter, Variable, at_most, outer_bound, simplify, static_bound
from tilefuse_nb.ir import index

N, M = Variable("n", is_size=True), Variable("m", is_size=True)
ANY = Variable("any")
OUTER = Counter("outer", lower=-2, upper=index.variable(N), step=2)
INNER = Counter("inner", upper=3)
POINTS = [
    {N: n, M: m, ANY: any, OUTER: outer, INNER: inner}
    for n, m, any, inner in itertools.product((0, 1, 7), (0, 2, 5), (-3, 4), (0, 2))
    for outer in range(-2, n, 2)
]


def random_expression(source, depth):
    if not depth:
        return source.choice([source.randint(-2, 4), *map(index.variable, (N, M, ANY, OUTER, INNER))])
    left, right = random_expression(source, depth - 1), random_expression(source, source.randrange(depth))
    divisor = source.choice([2, 3, index.variable(M) + 1])
    choices = [left + right, left - right, left * right, index.maximum(left, 0) * index.maximum(right, 0)]
    choices += [index.minimum(left, right), index.maximum(left, right), index.minimum(left, right, 3)]
    return source.choice([*choices, left // divisor, left % divisor, index.ceildiv(left, divisor)])


def values(expression):
    return [index.substitute(expression, point) for point in POINTS]


def test_bounds_hold_at_every_point():
    source, proofs = random.Random(0), 0
    for _ in range(300):
        expression = random_expression(source, source.randint(1, 3))
        exact = values(expression)
        assert not at_most(min(exact) + 1, expression), expression
        assert not at_most(expression, max(exact) - 1), expression
        assert values(simplify(expression)) == exact, expression
        proofs += at_most(min(exact), expression)
        for sign in (1, -1):
            bound = outer_bound(expression, lambda atom: not isinstance(atom, Counter), upper=sign > 0)
            assert bound is None or all(sign * (a - b) >= 0 for a, b in zip(values(bound), exact)), expression
    assert proofs > 50


def test_a_clamped_size_times_an_open_one_has_no_bound():
    clamped = index.maximum(0, 1 - index.variable(INNER))
    assert static_bound(clamped * 4) == 4
    assert static_bound(clamped * index.variable(N)) is None
