"""Random steps that put one op in another form. Each takes a Scene of random_steps.py."""

from tilefuse_nb.ir.dialects.linalg import DENSE_CONVOLUTIONS, WITH_ONE_WINDOW

PATTERNS = (
    "linalg.fold_add_into_dest",
    "linalg.erase_unnecessary_inputs",
    "linalg.fold_unit_extent_dims_via_slices",
    "tensor.drop_redundant_insert_slice_rank_expansion",
    "tensor.reassociative_reshape_folding",
)


def named(s, *names):
    return s.choose([op for op in s.ops if op.name in names])


def specialize(s):
    if s.chance(0.5):
        s.lines.append('apply_registered_pass "linalg-generalize-named-ops" to %root')
        return 'apply_registered_pass "linalg-specialize-generic-ops" to %root'
    if op := s.target(s.structured):
        return f"specialize {s.define(f'generalize {s.handle(op)}')[0]}"


def decompose_interface(s):
    if op := named(s, "linalg.softmax"):
        return f"decompose_interface {s.handle(op)}"


def decompose(s):
    """A window of size 1 is rare by chance, so this tiles one first."""
    if op := s.choose([op for op in s.structured if type(op) in WITH_ONE_WINDOW]):
        axis = s.choose("hw")
        sizes = [int(loop in (axis, f"k{axis}")) for loop in op.structure.loop_names]
        return f"decompose {s.define(f'tile_using_for {s.handle(op)} tile_sizes {sizes}')[0]}"


def img2col(s):
    if op := s.choose([op for op in s.structured if isinstance(op, DENSE_CONVOLUTIONS)]):
        return f"convert_conv2d_to_img2col {s.handle(op)}"


def transpose_matmul(s):
    if op := named(s, "linalg.matmul", "linalg.batch_matmul"):
        return f"transpose_matmul {s.handle(op)} {s.choose(['', '<lhs>', '<rhs>'])}"


def flatten_elementwise(s):
    if op := s.target([op for op in s.structured if op not in s.reductions]):
        return f"flatten_elementwise {s.handle(op)}"


def with_destination(s):
    if op := named(s, "tensor.pad", "tensor.generate", "tensor.from_elements"):
        return f"rewrite_in_destination_passing_style {s.handle(op)}"


def insert_slice_to_copy(s):
    inserts = '["tensor.insert_slice", "tensor.parallel_insert_slice"]'
    return s.loops and f"insert_slice_to_copy {s.define(f'match ops{{{inserts}}} in %root')[0]}"


def form_patterns(s):
    names = s.random.sample(PATTERNS, s.random.randint(1, 3))
    return "\n".join(["apply_patterns to %root {", *(f"transform.apply_patterns.{name}" for name in names), "}"])


WRITERS = {
    specialize: 2,
    decompose_interface: 8,
    decompose: 8,
    img2col: 8,
    transpose_matmul: 3,
    flatten_elementwise: 2,
    with_destination: 4,
    insert_slice_to_copy: 2,
    form_patterns: 2,
}
