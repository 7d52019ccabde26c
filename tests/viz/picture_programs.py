"""Programs and schedules that the tests of the pictures share."""

import tilefuse_nb as tfn

BLOCKS = "(mapping = [#gpu.block<y>, #gpu.block<x>])"
THREADS = "(mapping = [#gpu.thread<y>, #gpu.thread<x>])"


def one_op(op, *shapes, function="f"):
    *ins, out = (f"tensor<{shape}f32>" for shape in shapes)
    names = [f"%{name}" for name in "ab"[: len(ins)]]
    arguments = ", ".join(f"{name}: {type}" for name, type in zip([*names, "%c"], [*ins, out]))
    return f"""func.func @{function}({arguments}) -> {out} {{
      %r = linalg.{op} ins({", ".join(names)} : {", ".join(ins)}) outs(%c : {out}) -> {out}
      return %r : {out}
    }}
    """


def matmul(m, n, k):
    return one_op("matmul", f"{m}x{k}x", f"{k}x{n}x", f"{m}x{n}x")


def scheduled(text, script="", force=False):
    """The script starts with `%op`, the op whose result is `%r`."""
    program = tfn.parse(text)
    return program.transform(f'%op = match value "%r" in %root\n{script}', force=force) if script else program


def stencil(size=4, window=2):
    wide, out, weights = (f"tensor<{n}x{n}xf32>" for n in (size + window - 1, size, window))
    return f"""func.func @f(%x: {wide}, %w: {weights}, %c: {out}) -> {out} {{
      %empty = tensor.empty() : {wide}
      %p = linalg.exp ins(%x : {wide}) outs(%empty : {wide}) -> {wide}
      %r = linalg.conv_2d ins(%p, %w : {wide}, {weights}) outs(%c : {out}) -> {out}
      return %r : {out}
    }}"""


def fused_stencil(tile, size=4, window=2, mapping=""):
    script = f"""%p = match value "%p" in %root
    %tile, %loop = tile_using_forall %op tile_sizes {tile} {mapping}
    %p_tile = fuse_into_containing_op %p into %loop"""
    return scheduled(stencil(size, window), script)


def layer(m, n, k):
    a, b, c = (f"tensor<{rows}x{columns}xf32>" for rows, columns in ((m, k), (k, n), (m, n)))
    return f"""func.func @layer(%a: {a}, %b: {b}) -> {c} {{
      %zero = arith.constant 0.0 : f32
      %empty = tensor.empty() : {c}
      %init = linalg.fill ins(%zero : f32) outs(%empty : {c}) -> {c}
      %product = linalg.matmul ins(%a, %b : {a}, {b}) outs(%init : {c}) -> {c}
      %r = linalg.tanh ins(%product : {c}) outs(%empty : {c}) -> {c}
      return %r : {c}
    }}"""


def gpu_script(block, step, threads):
    return f"""%mm = match value "%product" in %root
    %fill = match value "%init" in %root
    %tile, %blocks = tile_using_forall %op tile_sizes [{block}, {block}] {BLOCKS}
    %mm_tile = fuse_into_containing_op %mm into %blocks
    %fill_tile = fuse_into_containing_op %fill into %blocks
    %mm_step, %steps = tile_using_for %mm_tile tile_sizes [0, 0, {step}]
    tile_using_forall %mm_step num_threads [{threads}, {threads}] {THREADS}
    tile_using_forall %fill_tile num_threads [{threads}, {threads}] {THREADS}
    tile_using_forall %tile num_threads [{threads}, {threads}] {THREADS}"""


def gpu_layer(m, n, k, block, step, threads):
    return scheduled(layer(m, n, k), gpu_script(block, step, threads))


UNPACK = """func.func @f(%packed: tensor<4x7xf32>) -> tensor<24xf32> {
  %empty = tensor.empty() : tensor<24xf32>
  %plain = linalg.unpack %packed inner_dims_pos = [0] inner_tiles = [7] into %empty : tensor<4x7xf32> -> tensor<24xf32>
  %r = linalg.exp ins(%plain : tensor<24xf32>) outs(%empty : tensor<24xf32>) -> tensor<24xf32>
  return %r : tensor<24xf32>
}"""


def unaligned_unpack():
    script = """%unpack = match value "%plain" in %root
    %tile, %loop = tile_using_forall %op tile_sizes [8] (mapping = [#gpu.thread<x>])
    fuse_into_containing_op %unpack into %loop"""
    return scheduled(UNPACK, script)


def through_shared_memory(width):
    """A transpose of 32 x 32, by way of a shared tile whose rows hold `width` elements."""
    tile = f"tensor<32x{width}xf32>"

    def moved(name, source, source_type, at, dest, dest_type):
        return f"""%{name} = scf.forall (%y, %x) in (32, 32) shared_outs(%out = {dest}) -> ({dest_type}) {{
          %from = tensor.extract_slice {source}[{at}] [1, 1] [1, 1] : {source_type} to tensor<1x1xf32>
          %to = tensor.extract_slice %out[%y, %x] [1, 1] [1, 1] : {dest_type} to tensor<1x1xf32>
          %one = linalg.copy ins(%from : tensor<1x1xf32>) outs(%to : tensor<1x1xf32>) -> tensor<1x1xf32>
          scf.forall.in_parallel {{
            tensor.parallel_insert_slice %one into %out[%y, %x] [1, 1] [1, 1] : tensor<1x1xf32> into {dest_type}
          }}
        }} {{mapping = [#gpu.thread<y>, #gpu.thread<x>]}}"""

    square = "tensor<32x32xf32>"
    return tfn.parse(f"""func.func @f(%a: {square}, %c: {square}) -> {square} {{
      %r = scf.forall (%block) in (1) shared_outs(%whole = %c) -> ({square}) {{
        %buffer = bufferization.alloc_tensor() {{memory_space = #gpu.address_space<workgroup>}} : {tile}
        %mine = tensor.extract_slice %whole[0, 0] [32, 32] [1, 1] : {square} to {square}
        {moved("staged", "%a", square, "%y, %x", "%buffer", tile)}
        {moved("turned", "%staged", tile, "%x, %y", "%mine", square)}
        scf.forall.in_parallel {{
          tensor.parallel_insert_slice %turned into %whole[0, 0] [32, 32] [1, 1] : {square} into {square}
        }}
      }} {{mapping = [#gpu.block<x>]}}
      return %r : {square}
    }}""")


def staged_matmul(size):
    """Both operands go through shared memory, and the threads' loops are fused into one."""
    return scheduled(
        matmul(size, size, size),
        f"""%block, %blocks = tile_using_forall %op tile_sizes [16, 16] {BLOCKS}
        %step, %steps = tile_using_for %block tile_sizes [0, 0, 4]
        %operands = get_operand %step[0, 1]
        %shared = promote_tensor to #gpu.address_space<workgroup> %operands
        %copies = get_defining_op %shared
        map_copy_to_threads %copies total_num_threads = 64 desired_bit_alignment = 32
        tile_using_forall %step num_threads [8, 8] {THREADS}
        fuse_and_hoist %root {{workgroup_size = 64}}""",
    )
