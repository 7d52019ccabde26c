"""Random steps that vectorize, hoist and lower. See random_steps.py."""

import math

from tilefuse_nb.analysis.bounds import static_bound
from tilefuse_nb.analysis.indices import domain_of
from tilefuse_nb.ir.dialects.transform.vector_ops import VECTOR_PATTERN_SET_OPS

MOST_LANES = 512


def pattern_line(random, name):
    """With random options."""
    kind, options = VECTOR_PATTERN_SET_OPS[name], ""
    if strategies := getattr(kind, "strategies", None):
        options += f" lowering_strategy = {random.choice(strategies)}"
    if "max_transfer_rank" in kind.attribute_kinds:
        options += f" max_transfer_rank = {random.choice([1, 1, 2])}"
    if "full_unroll" in kind.attribute_kinds:
        options += f" full_unroll = {random.choice(['true', 'false'])}"
    return f"transform.apply_patterns.{name}{options}"


def apply_vector_patterns(random, most=4):
    names = random.sample(list(VECTOR_PATTERN_SET_OPS), random.randint(1, most))
    return "apply_patterns to %root { " + "\n".join(pattern_line(random, name) for name in names) + " }"


def _lanes(op):
    return [static_bound(size) or 4 for size in domain_of(op)]


def vectorize(s):
    if op := s.target([op for op in s.structured if math.prod(_lanes(op)) <= MOST_LANES]):
        sizes = f" vector_sizes {[size + s.chance(0.2) for size in _lanes(op)]}" * s.chance(0.7)
        flags = s.flag("vectorize_nd_extract", 0.8) + s.flag("create_named_contraction", 0.3)
        flags += s.flag("assume_dynamic_dims_match_vec_sizes", 0.05)
        return f"vectorize {s.handle(op)}{sizes} {{{', '.join(flags)}}}"


def vectorize_children(s):
    if s.structured and all(math.prod(_lanes(op)) <= MOST_LANES for op in s.structured):
        flags = s.flag("vectorize_padding", 0.5) + s.flag("vectorize_nd_extract", 0.5)
        flags += s.flag("fold_type_extensions_into_contract", 0.3)
        return f"vectorize_children_and_apply_patterns %root {{{', '.join(flags)}}}"


def _has_vectors(s):
    return any(op.name.startswith("vector.") for op in s.ops)


def hoist_vector_transfers(s):
    return "hoist_redundant_vector_transfers %root" * _has_vectors(s)


def lower_vectors(s):
    return apply_vector_patterns(s.random) * _has_vectors(s)


WRITERS = {vectorize: 4, vectorize_children: 2, hoist_vector_transfers: 8, lower_vectors: 12}
