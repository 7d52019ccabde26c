"""Figures that pass 32 bits on their way. A browser, where NumPy's own integers have no more, must give the same.

This imports nothing that a tab lacks, and uses no proof, as a tab has no islpy.
"""

import hashlib
import json
from dataclasses import asdict
from functools import cache, partial

import numpy as np

import tilefuse_nb as tfn
from tilefuse_nb import limits

VIEWS = ("steps", "tiles", "fusion", "threads", "memory", "cost")
ON_A_GPU = """%tanh = match value "%r" in %root
%mm = match value "%product" in %root
%fill = match value "%init" in %root
%tile, %blocks = tile_using_forall %tanh tile_sizes [2048, 2048] (mapping = [#gpu.block<y>, #gpu.block<x>])
%mm_tile = fuse_into_containing_op %mm into %blocks
%fill_tile = fuse_into_containing_op %fill into %blocks
%mm_step, %steps = tile_using_for %mm_tile tile_sizes [0, 0, 8]
tile_using_forall %mm_step num_threads [16, 16] (mapping = [#gpu.thread<y>, #gpu.thread<x>])
tile_using_forall %fill_tile num_threads [16, 16] (mapping = [#gpu.thread<y>, #gpu.thread<x>])
tile_using_forall %tile num_threads [16, 16] (mapping = [#gpu.thread<y>, #gpu.thread<x>])"""


def layer(m, n, k):
    a, b, c = (f"tensor<{rows}x{columns}xf32>" for rows, columns in ((m, k), (k, n), (m, n)))
    return tfn.parse(f"""func.func @layer(%a: {a}, %b: {b}, %c: {c}) -> {c} {{
      %zero = arith.constant 0.0 : f32
      %init = linalg.fill ins(%zero : f32) outs(%c : {c}) -> {c}
      %product = linalg.matmul ins(%a, %b : {a}, {b}) outs(%init : {c}) -> {c}
      %r = linalg.tanh ins(%product : {c}) outs(%c : {c}) -> {c}
      return %r : {c}
    }}""")


def tiled(program, line):
    return program.transform(f'%op = match value "%r" in %root\n{line}')


@cache
def a_million_threads():
    """The result has 2**34 elements, and the last tiles are short."""
    return layer(131_000, 131_000, 1001).transform(ON_A_GPU)


def rounded(part):
    """Python's versions add floats up differently in the last digit."""
    if isinstance(part, dict):
        return {key: rounded(value) for key, value in part.items()}
    if isinstance(part, list | tuple):
        return list(map(rounded, part))
    return float(f"{part:.9g}") if isinstance(part, float) else part


def picture(program, view, **options):
    explorer = tfn.explore(program, view, **options)
    scene = explorer._page.scene
    assert scene.marks or scene.words, scene.notes
    digest = hashlib.sha256(json.dumps(rounded(vars(scene))).encode()).hexdigest()
    return {"facts": explorer.facts, "words": scene.words, "scene": digest}


def view_of_a_million_threads(view):
    return picture(a_million_threads(), view, op="%product", at=[63, 62, 100, 15, 3])


def a_loop_of_ten_billion_trips():
    type = "tensor<80000000000xf32>"
    program = tfn.parse(f"""func.func @f(%x: {type}) -> {type} {{
      %r = linalg.exp ins(%x : {type}) outs(%x : {type}) -> {type}
      return %r : {type}
    }}""")
    return picture(tiled(program, "tile_using_forall %op tile_sizes [8]"), "tiles")


def cost_of_a_million_threads():
    return asdict(tfn.cost(a_million_threads()))


def cost_of_uneven_tiles():
    return asdict(tfn.cost(tiled(layer(10**6, 10**6, 10**6), "tile_using_for %op tile_sizes [7, 9]")))


def goals():
    """The answer is checked at small sizes, and measured at large ones."""
    program, side = layer("?", "?", "?"), 100_003
    figures = [tfn.Goal(name, at_most=0) for name in ("bytes_moved", "computed", "tiles", "tile_size", "threads")]
    figures.append(tfn.Goal("tiles", view="tiles", op="%r", equals=0))
    exercise = tfn.Exercise(program, *figures, sizes=side)
    return str(exercise.mark(tiled(program, "tile_using_forall %op tile_sizes [1, 2]"))).splitlines()


def products_of_indices(first):
    """Each thread multiplies indices, whose product passes 2**32, and a `first` other than 0 changes only that."""
    return tfn.parse(f"""func.func @f(%out: tensor<70000xi64>) -> tensor<70000xi64> {{
      %c0 = arith.constant 0 : index
      %size = tensor.dim %out, %c0 : tensor<70000xi64>
      %r = scf.forall (%i) in (70000) shared_outs(%all = %out) -> (tensor<70000xi64>) {{
        %product = arith.muli %i, %size : index
        %square = affine.apply affine_map<(i)[n] -> (i * n + (i floordiv 65536) * {first * 2**16} * n)>(%i)[%size]
        %sum = arith.addi %product, %square : index
        %number = arith.index_cast %sum : index to i64
        %tile = tensor.from_elements %number : tensor<1xi64>
        scf.forall.in_parallel {{
          tensor.parallel_insert_slice %tile into %all[%i] [1] [1] : tensor<1xi64> into tensor<70000xi64>
        }}
      }}
      return %r : tensor<70000xi64>
    }}""")


def a_run_that_multiplies_indices():
    return products_of_indices(0).run(np.zeros(70_000, np.int64))[::9999].tolist()


def a_verdict_on_the_high_bits():
    """The two differ by a multiple of 2**32."""
    verdict = tfn.check(products_of_indices(0), products_of_indices(2**12))
    return [verdict.status, *map(str, verdict.findings)]


def a_run_on_a_buffer():
    """A view of all of its windows would span 2**38 bytes."""
    type = "tensor<512x512xi32>"
    program = tfn.parse(f"""func.func @f(%x: {type}, %out: {type}) -> {type} {{
      %r = linalg.transpose ins(%x : {type}) outs(%out : {type}) permutation = [1, 0]
      return %r : {type}
    }}""")
    x = np.arange(512 * 512, dtype=np.int32).reshape(512, 512)
    result = program.transform("one_shot_bufferize %root").run(x, np.zeros_like(x))
    return hashlib.sha256(result.tobytes()).hexdigest()


def a_run_with_scattered_tiles():
    """These are not evenly spaced, and a view of all the tensor's windows would span 2**36 bytes."""
    whole, tile = "tensor<1048576xi32>", "tensor<16384xi32>"
    program = tfn.parse(f"""func.func @f(%x: {whole}) -> {whole} {{
      %r = scf.forall (%i) in (64) shared_outs(%all = %x) -> ({whole}) {{
        %from = affine.apply affine_map<(i) -> ((i * 5 mod 64) * 16384)>(%i)
        %to = affine.apply affine_map<(i) -> ((i * 27 mod 64) * 16384)>(%i)
        %tile = tensor.extract_slice %x[%from] [16384] [1] : {whole} to {tile}
        scf.forall.in_parallel {{
          tensor.parallel_insert_slice %tile into %all[%to] [16384] [1] : {tile} into {whole}
        }}
      }}
      return %r : {whole}
    }}""")
    return hashlib.sha256(program.run(np.arange(2**20, dtype=np.int32)).tobytes()).hexdigest()


CASES = {f"the {view} view of a million threads": partial(view_of_a_million_threads, view) for view in VIEWS} | {
    case.__name__.replace("_", " "): case
    for case in (
        a_loop_of_ten_billion_trips,
        cost_of_a_million_threads,
        cost_of_uneven_tiles,
        goals,
        a_run_that_multiplies_indices,
        a_verdict_on_the_high_bits,
        a_run_on_a_buffer,
        a_run_with_scattered_tiles,
    )
}


def figures() -> dict:
    """By case, as they come back from JSON."""
    seconds, limits.PROOF_SECONDS = limits.PROOF_SECONDS, 0
    try:
        return json.loads(json.dumps(rounded({name: case() for name, case in CASES.items()})))
    finally:
        limits.PROOF_SECONDS = seconds
