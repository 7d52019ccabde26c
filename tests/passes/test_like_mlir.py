"""Every transform gives the nest that MLIR 22 gives for the exported script, and keeps the values."""

import re

import layout_cases
import pytest
from sample_payloads import (
    MAX,
    POSITION,
    SHAPES,
    Function,
    between,
    convolution,
    diamond,
    layer,
    mapped,
    matmul,
    rows,
    siblings,
    two_results,
)
from schedule_support import RUN_SCRIPT, TIDY, apply, details, outline, right
from support import mlir_each, mlir_opt

import tilefuse_nb as tfn
from tilefuse_nb.script.step_table import FAMILIES, TRANSFORMS

BLOCKS = "%t, %l = tile_using_forall $out tile_sizes [4, 4]"
MM_BLOCKS = "%t, %l = tile_using_forall $mm tile_sizes [4, 4]"
MM_ROWS = "%t, %l = tile_using_for $mm tile_sizes [5]"
ALL = "%all = match interface{LinalgOp} in %root"
FUNCTION = '%f = match ops{["func.func"]} in %root'
ZEROS = "padding_values = [0.0 : f32, 0.0 : f32, 0.0 : f32]"
MULTI_SIZE = (
    "%low, %high, %point = multitile_sizes $mm {dimension = 2, target_size = 3};"
    "%parts = split %mm after %point {dimension = 2}; %first, %second = split_handle %parts;"
    "tile_using_for %first tile_sizes [0, 0, %low]; tile_using_for %second tile_sizes [0, 0, %high]"
)
COPY = Function(a="8x32", c="8x32").named("out", "copy", "a", "c").returning("out")

ON_EVERY_SHAPE = {
    "for": (matmul, "tile_using_for $mm tile_sizes [4, 4, 8]"),
    "for interchanged": (matmul, "tile_using_for $mm tile_sizes [4, 0, 8] interchange = [2, 1, 0]"),
    "forall": (matmul, "tile_using_forall $mm tile_sizes [4, 2] (mapping = [#gpu.block<y>, #gpu.block<x>])"),
    "threads": (matmul, "tile_using_forall $mm num_threads [6, 4]"),
    "fuse": (layer, "fuse $out tile_sizes [4, 4]"),
    "fuse parallel": (layer, "fuse $out tile_sizes [4, 4] {use_forall}"),
    "fuse into": (layer, BLOCKS + "; fuse_into_containing_op $mm into %l; fuse_into_containing_op $fill into %l"),
    "consumer": (layer, MM_BLOCKS + "; transform.test.fuse_consumer $out into (%l)"),
    "two results": (two_results, "tile_using_for $out tile_sizes [4, 2]"),
    "split": (matmul, "split $mm after 5 {dimension = 0}"),
    "split k": (matmul, "split $mm after 3 {dimension = 2}"),
    "multi-size": (matmul, MULTI_SIZE),
    "reduction for": (matmul, "tile_reduction_using_for $mm by tile_sizes = [0, 0, 4]"),
    "reduction forall": (matmul, "tile_reduction_using_forall $mm by num_threads = [0, 0, 4]"),
    "scalarize": (matmul, "scalarize $mm"),
    "peel": (matmul, MM_ROWS + "; peel %l"),
    "unroll": (matmul, "%t, %l = tile_using_for $mm tile_sizes [1]; unroll %l {factor = 3}"),
}
CASES = {
    **{
        f"{name}, {kind}": (payload(*shape), script)
        for name, (payload, script) in ON_EVERY_SHAPE.items()
        for kind, shape in SHAPES.items()
    },
    **{f"tile {op}": (between(op), "tile_using_for $mid tile_sizes [2]") for op in ("pack", "unpack", "softmax")},
    **{f"fuse {op}": (between(op), "fuse $out tile_sizes [2]") for op in ("pack", "unpack")},
    "consumer pack": (between("pack"), "%t, %l = tile_using_forall $first tile_sizes [4]; fuse_consumer $mid into %l"),
    "tile a fused consumer": (layer(), MM_BLOCKS + "; %c, %m = fuse_consumer $out into %l; tile_using_for %c [2]"),
    "convolution": (convolution(), "tile_using_for $out tile_sizes [0, 3, 2, 2]"),
    "index": (mapped(body=POSITION), "tile_using_forall $out tile_sizes [5, 4]"),
    "more threads than rows": (matmul(5), "tile_using_forall $mm num_threads [4]"),
    "two levels": (matmul(), MM_BLOCKS + "; tile_using_forall %t num_threads [2, 2]"),
    "fuse interchanged": (layer(), "fuse $out tile_sizes [4, 2] interchange [1, 0]"),
    "fuse parallel, interchanged": (layer(), "fuse $out tile_sizes [4, 2] interchange [1, 0] {use_forall}"),
    "yield two results": (two_results(), "fuse_and_yield $last [0, 4]"),
    "one tile spans the loop": (matmul(), "tile_using_for $mm tile_sizes [64, 3]"),
    "promote": (matmul(), MM_ROWS + "; %v = get_operand %t[1]; promote_tensor to 1 %v"),
    "hoist subsets": (
        matmul(),
        "%t, %l:2 = tile_using_for $mm [4, 0, 4]; apply_cse to %root; hoist_loop_invariant_subsets %l#1",
    ),
    "fuse and yield": (layer(returning="out mm"), "fuse_and_yield $out [4]"),
    "fuse into, also used later": (diamond(), BLOCKS + "; fuse_into_containing_op $left into %l"),
    "consumer by slice": (
        layer(),
        MM_BLOCKS + '; %i = match ops{["tensor.parallel_insert_slice"]} in %l; fuse_consumer_using_slice %i in (%l)',
    ),
    "consumer in for": (layer(), "%t, %l:2 = tile_using_for $mm [4, 4]; test.fuse_consumer $out into (%l#0, %l#1)"),
    "continuous": (
        matmul(25),
        "%sizes, %chunks = continuous_tile_sizes $mm {dimension = 0, target_size = 9};"
        "%parts = split %mm after %chunks {dimension = 0, multiway};"
        "foreach %parts, %sizes { ^bb0(%part, %size):; tile_using_for %part tile_sizes [%size] }",
    ),
    **{
        f"split_reduction {option}": (matmul(), f"split_reduction $mm {{split_factor = 4, {option}}}")
        for option in ("insert_split_dimension = 2", "inner_parallel", "use_alloc = true")
    },
    "split_reduction by scaling": (
        matmul(),
        "split_reduction $mm {split_factor = 4, insert_split_dimension = 2, use_scaling_algorithm}",
    ),
    "split_reduction of max": (rows(MAX), "split_reduction $out {split_factor = 2}"),
    "reduction forall by sizes": (rows(), "tile_reduction_using_forall $out by tile_sizes = [0, 4]"),
    "reduction forall by both": (
        rows(),
        "tile_reduction_using_forall $out by num_threads = [0, 2] tile_sizes = [0, 4]",
    ),
    "interchange": (matmul(), "%g = generalize $mm; interchange %g iterator_interchange = [2, 0, 1]"),
    "generalize": (convolution(), "generalize $out"),
    "pad a tile": (matmul(13), MM_ROWS + f"; pad %t {{{ZEROS}, padding_dimensions = [0]}}"),
    "pad to multiples": (
        matmul(13, 7, 10),
        f"pad $mm pad_to_multiple_of [4, 8] {{{ZEROS}, padding_dimensions = [0, 2], nofold_flags = [1, 1, 0],"
        ' copy_back_op = "linalg.copy"}',
    ),
    "copy": (COPY, "map_copy_to_threads $out total_num_threads = 32 desired_bit_alignment = 128"),
    "peel front": (matmul(13), MM_ROWS + "; peel %l {peel_front}"),
    **{
        f"sibling {loop}": (
            siblings(),
            f"%a, %p = tile_using_{loop} $left tile_sizes [4]; %b, %q = tile_using_{loop} $right tile_sizes [4];"
            "apply_cse to %root; fuse_sibling %p into %q",
        )
        for loop in ("for", "forall")
    },
    "canonicalize": (matmul(5), MM_ROWS + "; apply_patterns to %root { transform.apply_patterns.canonicalization }"),
    "cse, dce, licm": (matmul(), MM_ROWS + "; apply_licm to %l; apply_cse to %root; apply_dce to %root"),
    "pass": (
        matmul(),
        '%r = apply_registered_pass "cse" to %root; %m = match interface{LinalgOp} in %r; generalize %m',
    ),
    "parameters": (matmul(), "%p = param.constant 4 : i64; tile_using_for $mm tile_sizes [%p, 2]"),
    "packed sizes": (
        matmul(),
        "%p = param.constant 4; %q = merge_handles %p, %p; tile_using_forall $mm tile_sizes *(%q)",
    ),
    "replicate": (layer(), ALL + "; %p = param.constant 4; %s = replicate num(%all) %p; tile_using_for %all [%s]"),
    "count": (layer(), ALL + "; %n = num_associations %all; emit_param_as_remark %n; tile_using_for $mm [%n]"),
    "select": (layer(), ALL + '; %m = select "linalg.matmul" in %all; emit_remark_at %m, "it"; generalize %m'),
    "annotate": (layer(), 'annotate $fill "mine"; %m = match attributes {mine} in %root; tile_using_for %m [4]'),
    "match by type": (siblings(), "%m = match filter_result_type = tensor<12x8xf32> in %root; generalize %m"),
    "overflow": (layer(), ALL + "; %first, %rest = split_handle %all {overflow_result = 1}; tile_using_for %rest [4]"),
    "producer": (layer(), "%p = get_producer_of_operand $mm[2]; verify %p; tile_using_for %p [4]"),
    "consumers": (diamond(), "%c = get_consumers_of_result $top[0]; %x, %y = split_handle %c; tile_using_for %x [4]"),
    "operand": (layer(), "%v = get_operand $out[0]; %p = get_defining_op %v; tile_using_for %p [4]"),
    "result": (layer(), "%v = get_result $fill[0]; %p = get_defining_op %v; tile_using_for %p [4]"),
    "parent": (
        matmul(),
        '%t, %l:2 = tile_using_for $mm [2, 2]; %p = get_parent_op %t {op_name = "scf.for", nth_parent = 2};'
        '%c = transform.cast %p : !transform.any_op to !transform.op<"scf.for">; unroll %c {factor = 2}',
    ),
    "include": (
        layer(),
        "named_sequence @rows(%op) { %t, %l = tile_using_for %op [4]; yield %t };"
        "%t = include @rows failures(propagate) ($mm); generalize %t",
    ),
    "suppress": (
        layer(),
        "sequence %root failures(suppress) { ^bb0(%all):; %m = match interface{LinalgOp} in %all;"
        "split_handle %m; get_producer_of_operand $mm[0]; generalize $mm }",
    ),
    "alternatives": (
        matmul(),
        FUNCTION + "; alternatives %f { ^bb0(%g):; %m = match interface{LinalgOp} in %g;"
        "%t, %l = tile_using_for %m [2]; peel %l; }, { ^bb0(%g):; %m = match interface{LinalgOp} in %g;"
        "tile_using_for %m [4]; }, { ^bb0(%g):; %m = match interface{LinalgOp} in %g; tile_using_for %m [2, 2] }",
    ),
    "LLVM 15": (
        layer(),
        "%l, %t = tile_to_foreach_thread_op $out num_threads [3, 2] (mapped to dims [1, 0]);"
        "%m = fuse_into_containing_op $mm into %l; %u, %k = tile %m {sizes = [0, 0, 4]}",
    ),
    "LLVM 16": (
        rows(),
        "%l, %fill, %t, %m = tile_reduction_using_scf $out {tile_sizes = [0, 4]}; unroll %l {factor = 2}",
    ),
    "LLVM 16 pad": (
        matmul(13),
        MM_ROWS + f"; %p = pad %t {{{ZEROS}, padding_dimensions = [0]}} : (!pdl.operation) -> !pdl.operation",
    ),
    "LLVM 17 peel": (
        matmul(),
        MM_ROWS + "; %main = peel %l : (!pdl.operation) -> !pdl.operation; unroll %main {factor = 2}",
    ),
    "LLVM 18 split": (
        matmul(),
        "%x, %y = split $mm after 4 {dimension = 0} : !transform.any_op; tile_using_for %y [2]",
    ),
    "LLVM 20 elemwise": (
        Function(a="12x8", c="12x8")
        .named("first", "elemwise_unary", "a", "c")
        .named("out", "elemwise_binary", "first a", "c")
        .returning("out"),
        '%b = match ops{["linalg.elemwise_binary"]} in %root; fuse %b {tile_sizes = [4, 4]}',
    ),
    "LLVM 20 pack": (between("pack"), '%p = match ops{["tensor.pack"]} in %root; tile_using_for %p [2]'),
    "LLVM 21 consumer": (
        layer(),
        MM_BLOCKS + '; %i = match ops{["tensor.parallel_insert_slice"]} in %l;'
        "%old, %new = transform.test.fuse_consumer %i in (%l)",
    ),
}
CASES |= layout_cases.CASES
LOOP_STEPS = """loop.outline loop.coalesce loop.coalesce_nested loop.unroll_and_jam loop.forall_to_for
loop.forall_to_parallel loop.parallel_for_to_nested_fors loop.promote_if_one_iteration scf.take_assumed_branch"""
VECTOR_STEPS = """vectorize vectorize_children_and_apply_patterns hoist_redundant_vector_transfers
    hoist_redundant_vector_broadcasts"""
TESTED_ELSEWHERE = {
    **{f"transform.structured.{name}": "vectorization/test_vectorize.py" for name in VECTOR_STEPS.split()},
    "transform.fuse_and_hoist": "MLIR lacks it: test_five_fixes.py",
    "transform.online_reduction": "MLIR lacks it: test_online.py",
    "transform.print": "MLIR prints into the output that we compare: test_handles.py",
    **{kind.name: "test_matchers.py" for step in FAMILIES["Matchers"] for kind in step.kinds},
    **dict.fromkeys((f"transform.{name}" for name in LOOP_STEPS.split()), "test_loop_steps.py"),
    **{kind.name: "test_buffer_steps.py" for step in FAMILIES["Buffers"] for kind in step.kinds},
    **{kind.name: "test_forms.py" for step in FAMILIES["Other forms of one op"] for kind in step.kinds},
}


@pytest.fixture(scope="module")
def tidied():
    """For each case, our result and MLIR's, both after canonicalize and CSE."""
    ours, exported = {}, {}
    for name, case in CASES.items():
        try:
            program = apply(*case)
            ours[name], exported[name] = str(program), program.export()
        except tfn.Error:
            ours.pop(name, None)  # the case's own test shows the error
    results = mlir_each([*ours.values()], *TIDY), mlir_each([*exported.values()], *RUN_SCRIPT, *TIDY)
    return dict(zip(ours, zip(*results)))


@pytest.mark.parametrize("name", CASES)
def test_the_nest_is_mlirs(name, tidied):
    ours, theirs = tidied.get(name, (None, None))
    ours = ours or mlir_opt(str(apply(*CASES[name])), *TIDY)
    theirs = theirs or mlir_opt(apply(*CASES[name]).export(), *RUN_SCRIPT, *TIDY)
    assert outline(ours) == outline(theirs)
    assert details(ours) == details(theirs)


@pytest.mark.parametrize("name", CASES)
def test_the_values_are_kept(name):
    right(*CASES[name])


def test_every_transform_has_a_case():
    used = set()
    for payload, script in CASES.values():
        used.update(op.name for line in apply(payload, script)._record.script.lines for op in line.walk())
    assert {kind.name for kind in TRANSFORMS} - used == set(TESTED_ELSEWHERE)


def test_the_comparison_sees_sizes_order_and_mappings():
    scripts = [
        "tile_using_for $mm [4, 2]",
        "tile_using_for $mm [4, 4]",
        "tile_using_for $mm [4, 2] interchange = [1, 0]",
        "tile_using_forall $mm tile_sizes [4, 2]",
        "tile_using_forall $mm tile_sizes [4, 2] (mapping = [#gpu.block<y>, #gpu.block<x>])",
    ]
    texts = mlir_each([str(apply(matmul(), script)) for script in scripts], *TIDY)
    assert len({tuple(details(text)) for text in texts}) == len(scripts)


@pytest.mark.parametrize("name", [name for name in CASES if name.endswith(", even") and "peel" not in name])
def test_tiles_that_divide_need_no_clamp_and_have_static_types(name):
    assert not re.search(r"affine\.(min|max)|\?", str(apply(*CASES[name])))


@pytest.mark.parametrize("name", CASES)
def test_nothing_dead_is_left(name):
    payload, script = CASES[name]
    text = str(apply(payload, script))
    plumbing = re.findall(r"(%\w+) = (?:affine\.|arith\.constant|tensor\.(?:dim|empty|extract_slice|cast))", text)
    assert [name for name in plumbing if len(re.findall(rf"{name}\b", text)) == 1 and f"{name} " not in payload] == []


def test_a_ragged_tile_has_one_clamp_as_a_person_would_write_it():
    text = str(apply(matmul(13), "tile_using_for $mm tile_sizes [4, 4]"))
    assert re.findall(r"affine\.\w+", text) == ["affine.min"]
    assert "-> (4, 13 - d0)>" in text
