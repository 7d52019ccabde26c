"""The steps before and after One-Shot Bufferize, each beside what MLIR makes of the same script."""

import re

import pytest
from buffer_support import right
from schedule_support import RUN_SCRIPT, TIDY, apply, outline, verdict
from support import mlir_each

import tilefuse_nb as tfn

WHOLE = "one_shot_bufferize layout{IdentityLayoutMap} %root {bufferize_function_boundaries = true}"
FIND = "%op = match interface{LinalgOp} in %root; "
TILE = FIND + "%tile = tile_using_for %op tile_sizes [4, 4, 4]; "
MATMUL = """func.func @main(%a: memref<6x5xf32>, %b: memref<5x8xf32>, %c: memref<6x8xf32>) {
  linalg.matmul ins(%a, %b : memref<6x5xf32>, memref<5x8xf32>) outs(%c : memref<6x8xf32>)
  return
}"""
ROW_MAXIMA = """func.func @main(%a: memref<4x6xf32>, %m: memref<4xf32>) {
  linalg.reduce { arith.maximumf } ins(%a : memref<4x6xf32>) outs(%m : memref<4xf32>) dimensions = [1]
  return
}"""
PATCH = """!t = tensor<8xf32> !h = tensor<4xf32>
func.func @main(%x: !t, %y: !h, %v: f32) -> !t {
  %empty = tensor.empty() : !h
  %filled = linalg.fill ins(%v : f32) outs(%empty : !h) -> !h
  %sum = linalg.generic {indexing_maps = [affine_map<(i) -> (i)>, affine_map<(i) -> (i)>],
      iterator_types = ["parallel"]} ins(%y : !h) outs(%filled : !h) {
    ^bb0(%a: f32, %b: f32): %s = arith.addf %a, %b : f32 linalg.yield %s : f32 } -> !h
  %r = tensor.insert_slice %sum into %x[2] [4] [1] : !h into !t
  return %r : !t
}"""
SQUARES = """!t = tensor<?xf32>
func.func @main(%x: !t, %v: f32) -> !t {
  %c0 = arith.constant 0 : index
  %n = tensor.dim %x, %c0 : !t
  %empty = tensor.empty(%n) : !t
  %filled = linalg.fill ins(%v : f32) outs(%empty : !t) -> !t
  %r = linalg.generic {indexing_maps = [affine_map<(i) -> (i)>, affine_map<(i) -> (i)>], iterator_types = ["parallel"]}
      ins(%filled : !t) outs(%x : !t) {
    ^bb0(%a: f32, %b: f32): %s = arith.mulf %a, %a : f32 linalg.yield %s : f32 } -> !t
  return %r : !t
}"""
PADDED = """func.func @main(%x: tensor<?xindex>) -> tensor<?xindex> {
  %seven = arith.constant 7 : index
  %p = tensor.pad %x low[1] high[2] { ^bb0(%i: index): tensor.yield %i : index } : tensor<?xindex> to tensor<?xindex>
  %r = linalg.copy ins(%p : tensor<?xindex>) outs(%p : tensor<?xindex>) -> tensor<?xindex>
  return %r : tensor<?xindex>
}"""
SCRATCH = """!m = memref<4xf32> !v = vector<4xf32>
func.func @main(%x: !m, %y: !m) {
  %c0 = arith.constant 0 : index  %z = arith.constant 0.0 : f32
  %m = memref.alloc() : !m
  %a = vector.transfer_read %x[%c0], %z {in_bounds = [true]} : !m, !v
  vector.transfer_write %a, %m[%c0] {in_bounds = [true]} : !v, !m
  BETWEEN
  %b = vector.transfer_read %m[%c0], %z {in_bounds = [true]} : !m, !v
  vector.transfer_write %b, %y[%c0] {in_bounds = [true]} : !v, !m
  memref.dealloc %m : !m
  return
}"""
RESHAPED = """!s = memref<3xf32, strided<[2], offset: 13>>
func.func @main(%x: memref<4x6xf32>, %y: memref<3xf32>) {
  %flat = memref.collapse_shape %x [[0, 1]] : memref<4x6xf32> into memref<24xf32>
  %rows = memref.expand_shape %flat [[0, 1]] output_shape [2, 12] : memref<24xf32> into memref<2x12xf32>
  %odd = memref.subview %rows[1, 1] [1, 3] [1, 2] : memref<2x12xf32> to !s
  linalg.copy ins(%odd : !s) outs(%y : memref<3xf32>)
  return
}"""


def patterns(name):
    return f"apply_patterns to %root {{ transform.apply_patterns.{name} }}"


SCRIPTS = [
    (MATMUL, TILE + "promote %tile"),
    (MATMUL, TILE + "promote %tile {use_full_tiles_by_default, alignment = 32}"),
    (MATMUL, TILE + "promote %tile {operands_to_promote = [1], use_alloca, use_original_subview_size}"),
    (MATMUL, TILE + "promote %tile {operands_to_promote = [0, 1], mapping = [#gpu.memory_space<workgroup>]}"),
    (MATMUL, TILE + "promote %tile {use_alloca}; buffer_loop_hoisting %root"),
    (MATMUL, TILE + "%loops = convert_to_loops %tile; " + patterns("memref.fold_memref_alias_ops")),
    (MATMUL, TILE + patterns("memref.expand_strided_metadata")),
    (RESHAPED, FIND + "convert_to_loops %op; " + patterns("memref.fold_memref_alias_ops")),
    (RESHAPED, patterns("memref.expand_strided_metadata")),
    (PATCH, WHOLE + '; apply_registered_pass "buffer-deallocation-pipeline" to %root'),
    (PATCH, "eliminate_empty_tensors %root; " + WHOLE),
    (PATCH, "empty_tensor_to_alloc_tensor $empty; " + WHOLE),
    (PATCH, "bufferize_to_allocation $sum {memory_space = 3, emit_dealloc}; " + WHOLE),
    (PATCH, "bufferize_to_allocation $r {bufferize_destination_only}; " + WHOLE),
    (SQUARES, "structured.eliminate_empty_tensors %root; " + WHOLE),
    (PADDED.replace("yield %i", "yield %seven"), "bufferize_to_allocation $p; " + WHOLE),
    (SCRATCH.replace("BETWEEN", ""), "erase_dead_alloc_and_stores %root"),
    (SCRATCH.replace("BETWEEN", "memref.store %z, %m[%c0] : !m"), "erase_dead_alloc_and_stores %root"),
    (SCRATCH.replace("BETWEEN", ""), patterns("memref.alloc_to_alloca")),
    (SCRATCH.replace("BETWEEN", ""), patterns("memref.alloc_to_alloca size_limit(8)")),
]


def memory_ops(text):
    """Each with its depth. A linalg op has the type of its output too."""
    ops = re.findall(
        r"(?m)^( *)(?:%\S+ = )?(memref.(?:alloca?|dealloc|copy|load|store)|scf.for|linalg.\w+|gpu.\w+)\b(.*)", text
    )
    return sorted((len(depth), name, re.findall(r"outs\(\S+ : (.*?)\)", rest)) for depth, name, rest in ops)


def test_the_steps_do_what_mlir_does():
    programs = [right(*pair) for pair in SCRIPTS]
    theirs = mlir_each([program.export() for program in programs], *RUN_SCRIPT, *TIDY)
    ours = mlir_each([str(program) for program in programs], *TIDY)
    for (_, script), own, other in zip(SCRIPTS, ours, theirs):
        assert own, script
        assert other, script
        assert memory_ops(own) == memory_ops(other), script


def test_padding_that_depends_on_the_position():
    assert outline(right(PADDED, "bufferize_to_allocation $p; " + WHOLE)) == "generic copy"


def test_an_offset_moves_up_to_let_an_empty_tensor_go():
    late = PATCH.replace(
        "  %r = tensor.insert_slice %sum into %x[2]",
        "  %two = arith.constant 2 : index\n  %r = tensor.insert_slice %sum into %x[%two]",
    )
    assert "alloc" not in str(right(late, "eliminate_empty_tensors %root; " + WHOLE))


def test_zeros_stay_out_of_a_maximum():
    script = FIND + "%tile = tile_using_for %op tile_sizes [0, 4]; promote %tile {use_full_tiles_by_default}"
    assert "take part in the reduction" in right(ROW_MAXIMA, script).notes[0].message
    assert verdict(ROW_MAXIMA, apply(ROW_MAXIMA, script, force=True)).status == "differs"


def test_one_full_tile_would_run_past_the_other_operands():
    program = right(MATMUL, TILE + "promote %tile {operands_to_promote = [0], use_full_tiles_by_default}")
    assert "may then run past" in program.notes[0].message


def test_a_hoisted_buffer_is_freed_after_the_loops():
    lines = str(right(MATMUL, TILE + "promote %tile; buffer_loop_hoisting %root")).splitlines()
    assert {len(line) - len(line.lstrip()) for line in lines if "alloc" in line} == {2}


def test_a_buffer_that_is_returned_is_not_freed():
    program = right(PATCH, "bufferize_to_allocation $r {emit_dealloc}")
    assert "dealloc" not in str(program)
    assert "after its buffer is freed" in program.notes[0].message


def test_canonicalization_tidies_what_mlir_bufferizes():
    tiled = str(apply(PATCH, "eliminate_empty_tensors %root; tile_using_for $sum tile_sizes [2]"))
    (bufferized,) = mlir_each([tiled], "--one-shot-bufferize=bufferize-function-boundaries")
    tidy = right(bufferized, patterns("canonicalization"))
    assert [word in text for text in (bufferized, str(tidy)) for word in ("copy", "iter_args")] == [1, 1, 0, 0]
    assert outline(tidy) == "fill for { generic }"


@pytest.mark.parametrize(
    ("payload", "script", "message"),
    [
        (PATCH, "promote $sum", "Bufferize first"),
        (MATMUL, FIND + "promote %op", "Tile it first"),
        (PATCH, "convert_to_loops $sum", "one_shot_bufferize"),
        (PATCH, "bufferize_to_allocation $empty", "has no destination"),
        (PATCH, 'one_shot_bufferize %root {memcpy_op = "copy"}', "It is one of"),
        (PATCH, "one_shot_bufferize layout{Identity} %root", "IdentityLayoutMap"),
        (PATCH, "one_shot_bufferize $sum", "not a function or a module"),
    ],
)
def test_what_does_not_apply_says_why(payload, script, message):
    with pytest.raises(tfn.Error, match=message):
        apply(payload, script)
