"""Other LLVM versions' spellings print as the MLIR 22 text that means the same."""

import re

import pytest
from ir_support import assert_mlir_reads_alike, programs, read, read_short_script, reprint

from tilefuse_nb.ir.text.printer import print_op

SQUARE, CUBE = "tensor<4x4xf32>", "tensor<4x4x4xf32>"
ON_SQUARES = f"ins(%a, %a : {SQUARE}, {SQUARE}) outs(%a : {SQUARE}) -> {SQUARE}"
ON_CUBES = f"ins(%c, %c : {CUBE}, {CUBE}) outs(%c : {CUBE}) -> {CUBE}"
ON_ONE = f"ins(%a : {SQUARE}) outs(%a : {SQUARE})"
WITH_SCALAR = f"ins(%a, %x : {SQUARE}, f32) outs(%a : {SQUARE}) -> {SQUARE}"
ROW = "[%i, 0] [1, 4] [1, 1] : tensor<4xf32> into " + SQUARE
FORALL = f"""%r = scf.forall (%i) in (%n) shared_outs(%o = %a) -> ({SQUARE}) {{
    scf.forall.in_parallel {{ tensor.parallel_insert_slice %v into %o{ROW} }}
}} {{mapping = [#gpu.thread<y>]}}"""
PACK = "%v inner_dims_pos = [0] inner_tiles = [2] into %p : tensor<4xf32> -> tensor<2x2xf32>"
UNPACK = "%p inner_dims_pos = [0] inner_tiles = [2] into %v : tensor<2x2xf32> -> tensor<4xf32>"


def maps(loops, *subscripts):
    return f"indexing_maps = [{', '.join(f'affine_map<({loops}) -> ({each})>' for each in subscripts)}]"


def elementwise(kind):
    return f"linalg.elementwise kind=#linalg.elementwise_kind<{kind}>"


PAYLOADS = {
    f"""%r = scf.foreach_thread (%i) in (%n) -> {SQUARE} {{
        scf.foreach_thread.perform_concurrently {{ scf.foreach_thread.parallel_insert_slice %v into %a{ROW} }}
    }} {{thread_dim_mapping = [1]}}""": FORALL,
    f"""%r = scf.foreach_thread (%i) in (%n) shared_outs(%o = %a) -> ({SQUARE}) {{
        scf.foreach_thread.perform_concurrently {{ tensor.parallel_insert_slice %v into %o{ROW} }}
    }} {{mapping = [#gpu.thread<y>]}}""": FORALL,
    "scf.foreach_thread (%i) in (%n) {} {thread_dim_mapping = []}": "scf.forall (%i) in (%n) {}",
    "%r = linalg.init_tensor [4, %n] : tensor<4x?xf32>": "%r = tensor.empty(%n) : tensor<4x?xf32>",
    "%r = arith.maxf %x, %x : f32": "%r = arith.maximumf %x, %x : f32",
    "%r = arith.minf %x, %x : f32": "%r = arith.minimumf %x, %x : f32",
    "%r = math.abs %x : f32": "%r = math.absf %x : f32",
    "%r = tensor.expand_shape %v [[0, 1]] : tensor<4xf32> into tensor<2x2xf32>": (
        "%r = tensor.expand_shape %v [[0, 1]] output_shape [2, 2] : tensor<4xf32> into tensor<2x2xf32>"
    ),
    "%r = tensor.expand_shape %d [[0, 1]] : tensor<?xf32> into tensor<?x8xf32>": """
        %c0 = arith.constant 0 : index
        %dim = tensor.dim %d, %c0 : tensor<?xf32>
        %size = affine.apply affine_map<(d0) -> (d0 floordiv 8)>(%dim)
        %r = tensor.expand_shape %d [[0, 1]] output_shape [%size, 8] : tensor<?xf32> into tensor<?x8xf32>""",
    f"%r = tensor.pack {PACK}": f"%r = linalg.pack {PACK}",
    f"%r = tensor.unpack {UNPACK}": f"%r = linalg.unpack {UNPACK}",
    f"%r = linalg.elemwise_unary {ON_ONE} -> {SQUARE}": f"%r = {elementwise('exp')} {ON_ONE} -> {SQUARE}",
    f"%r = linalg.elemwise_unary {{fun = #linalg.unary_fn<abs>}} {ON_ONE} -> {SQUARE}": (
        f"%r = {elementwise('abs')} {ON_ONE} -> {SQUARE}"
    ),
    f"%r = linalg.elemwise_binary {ON_SQUARES}": f"%r = {elementwise('add')} {ON_SQUARES}",
    f"%r = linalg.elemwise_binary {{fun = #linalg.binary_fn<max_signed>}} {WITH_SCALAR}": (
        f"%r = {elementwise('max_signed')} {maps('i, j', 'i, j', '', 'i, j')} {WITH_SCALAR}"
    ),
    f"%r = linalg.matmul_transpose_a {ON_SQUARES}": (
        f"%r = linalg.matmul {maps('m, n, k', 'k, m', 'k, n', 'm, n')} {ON_SQUARES}"
    ),
    f"%r = linalg.matmul_transpose_b {ON_SQUARES}": (
        f"%r = linalg.matmul {maps('m, n, k', 'm, k', 'n, k', 'm, n')} {ON_SQUARES}"
    ),
    f"%r = linalg.batch_matmul_transpose_b {ON_CUBES}": (
        f"%r = linalg.batch_matmul {maps('b, m, n, k', 'b, m, k', 'b, n, k', 'b, m, n')} {ON_CUBES}"
    ),
    f"%r = linalg.map {ON_ONE} (%in: f32) {{ linalg.yield %in : f32 }}": (
        f"%r = linalg.map {ON_ONE} (%in: f32, %out: f32) {{ linalg.yield %in : f32 }}"
    ),
    f"%r = bufferization.alloc_tensor() <{{memory_space = 1}}> : {SQUARE}": (
        f"%r = bufferization.alloc_tensor() {{memory_space = 1}} : {SQUARE}"
    ),
    f"%r = linalg.elementwise <add> {ON_SQUARES}": f"%r = {elementwise('add')} {ON_SQUARES}",
}

# Scripts are in short form here, and so are their expected twins; `%h` is a handle.
SCRIPTS = {
    "tile_using_forall %h num_threads [%h : !transform.any_op, 2]": "tile_using_forall %h num_threads [%h, 2]",
    "tile_using_forall %h tile_sizes *(%h : !transform.any_op)": "tile_using_forall %h tile_sizes *(%h)",
    'test_print_param %h, "size"': 'emit_param_as_remark %h, "size"',
    "%t, %l = tile %h [4]": "%t, %l = tile_using_for %h tile_sizes [4]",
    "%t, %l = tile_using_for %h [4]": "%t, %l = tile_using_for %h tile_sizes [4]",
    "%t, %l:2 = tile %h [4, 2] {interchange = [1, 0]}": (
        "%t, %l:2 = tile_using_for %h tile_sizes [4, 2] interchange = [1, 0]"
    ),
    "%l, %t = tile_to_foreach_thread_op %h num_threads [2, 4] (mapped to dims [1, 0])": (
        "%t, %l = tile_using_forall %h num_threads [2, 4] (mapping = [#gpu.thread<y>, #gpu.thread<x>])"
    ),
    "%l, %t = tile_to_forall_op %h tile_sizes [8] (mapping = [#gpu.block<x>])": (
        "%t, %l = tile_using_forall %h tile_sizes [8] (mapping = [#gpu.block<x>])"
    ),
    "%l, %fill, %part, %merge = tile_reduction_using_scf %h by tile_sizes = [0, 4]": (
        "%fill, %part, %merge, %l = tile_reduction_using_for %h by tile_sizes = [0, 4]"
    ),
    "%u, %v = tile %h [4]\n%l, %f, %p, %m = tile_reduction_using_forall %u by num_threads = [0, 4], tile_sizes = []": (
        "%u, %v = tile_using_for %h tile_sizes [4]\n"
        "%f, %p, %m, %l = tile_reduction_using_forall %u by num_threads = [0, 4] tile_sizes = []"
    ),
    "%t, %l = fuse %h {tile_sizes = [4], tile_interchange = [0]}": "%t, %l = fuse %h tile_sizes [4] interchange [0]",
    "%t, %l = fuse %h [4]": "%t, %l = fuse %h tile_sizes [4]",
    "%a, %b = split_handles %h in [2]": "%a, %b = split_handle %h",
    "%p = get_closest_isolated_parent %h": "%p = get_parent_op %h {isolated_from_above, deduplicate}",
}

WITH_PDL = """
transform.with_pdl_patterns {
^bb0(%top: !pdl.operation):
  pdl.pattern @products : benefit(1) {
    %operands = operands
    %results = types
    %op = operation "linalg.matmul"(%operands : !pdl.range<value>) -> (%results : !pdl.range<type>)
    rewrite %op with "transform.dialect"
  }
  transform.sequence %top {
  ^bb1(%root: !pdl.operation):
    %products = pdl_match @products in %root
    %fills = transform.structured.match ops{["linalg.fill"]} in %root
    %loop, %tile = transform.structured.tile_to_foreach_thread_op %products num_threads [2]
    %fused = transform.structured.fuse_into_containing_op %fills into %loop
    %low, %high = transform.structured.split %tile after 3 {dimension = 0}
  }
}
"""


def function(body):
    arguments = f"%a: {SQUARE}, %c: {CUBE}, %v: tensor<4xf32>, %d: tensor<?xf32>, %p: tensor<2x2xf32>, %x: f32"
    return f"func.func @f({arguments}, %n: index) {{\n{body}\nreturn\n}}"


def script(body):
    return f'%h = match ops{{["linalg.matmul"]}} in %root\n{body}'


def test_old_payloads():
    assert_mlir_reads_alike([reprint(function(old)) for old in PAYLOADS], [function(new) for new in PAYLOADS.values()])


@pytest.mark.parametrize("old", SCRIPTS)
def test_old_scripts(old):
    assert print_op(read_short_script(script(old))) == print_op(read_short_script(script(SCRIPTS[old])))


def test_without_other_old_spellings_the_reduction_loop_comes_last():
    module = read_short_script(script("%f, %p, %m, %l = tile_reduction_using_forall %h by num_threads = [0, 4]"))
    assert [result.name for result in module.body.last.results] == ["f", "p", "m", "l"]


def test_a_pdl_pattern_may_stand_below_its_use():
    pattern = re.search(r"  pdl\.pattern.*?}\n", WITH_PDL, re.DOTALL)[0]
    above, _, below = WITH_PDL.replace(pattern, "").rpartition("}")
    assert 'match ops{["linalg.matmul"]}' in print_op(read(above + pattern + "}" + below))


def test_an_untyped_script_with_pdl_patterns():
    assert re.findall(r"(%.*) = transform\.structured\.(\w+) (\S+)", print_op(read(WITH_PDL))) == [
        ("%products", "match", 'ops{["linalg.matmul"]}'),
        ("%fills", "match", 'ops{["linalg.fill"]}'),
        ("%tile, %loop", "tile_using_forall", "%products"),
        ("%fused", "fuse_into_containing_op", "%fills"),
        ("%low, %high", "split", "%tile"),
    ]


def test_scripts_of_mlir_22_stay_as_they_are():
    scripts = list(programs("scripts").values())
    assert_mlir_reads_alike([print_op(read(text)) for text in scripts], scripts)
