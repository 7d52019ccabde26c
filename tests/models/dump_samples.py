"""Dumps in the forms that IREE prints, small enough to work out on paper, and pass logs."""

import subprocess

from support import require

BOTH = BEFORE, AFTER = "--mlir-print-ir-before-all", "--mlir-print-ir-after-all"

LAYOUT = 'layout(<constants = 2, bindings = [#hal.pipeline.binding<storage_buffer, "ReadOnly|Indirect">]>)'


def bound(type, access="readonly"):
    return f"!iree_tensor_ext.dispatch.tensor<{access}:tensor<{type}>>"


def subspan(name, number, type, offset="%c0"):
    return f"{name} = hal.interface.binding.subspan {LAYOUT} binding({number}) alignment(64) offset({offset}) : {type}"


def executable(body):
    return f"""hal.executable public @dispatch {{
  hal.executable.variant public @elf target(<"llvm-cpu", "embedded-elf-x86_64", {{cpu = "generic"}}>) {{
    hal.executable.export public @kernel ordinal(0) count(%arg0: !hal.device) -> (index, index, index) {{
      %x, %y, %z = iree_tensor_ext.dispatch.workgroup_count_from_slice()
      hal.return %x, %y, %z : index, index, index
    }}
    builtin.module {{
      func.func @kernel() {{
        %c0 = arith.constant 0 : index
        %c64 = arith.constant 64 : index
        {body}
        return
      }}
    }}
  }}
}}
"""


# out[1:3] = a[0:6:3] - b, where a and b lie in one buffer.
SLICED = executable(f"""
{subspan("%a", 0, bound("6xf32"), "%c64")}
{subspan("%b", 0, bound("2xf32"))}
{subspan("%out", 1, bound("4xf32", "readwrite"))}
%0 = iree_tensor_ext.dispatch.tensor.load %a, offsets = [0], sizes = [2], strides = [3]
    : {bound("6xf32")} -> tensor<2xf32>
%1 = iree_tensor_ext.dispatch.tensor.load %b, offsets = [0], sizes = [2], strides = [1]
    : {bound("2xf32")} -> tensor<2xf32>
%2 = arith.subf %0, %1 : tensor<2xf32>
iree_tensor_ext.dispatch.tensor.store %2, %out, offsets = [1], sizes = [2], strides = [1]
    : tensor<2xf32> -> {bound("4xf32", "readwrite")}
""")

# out = x * x, in workgroups of one element, for a size that arrives in halves.
DYNAMIC = executable(f"""
%c32 = arith.constant 32 : i64
%low = hal.interface.constant.load {LAYOUT} ordinal(0) : i32
%high = hal.interface.constant.load {LAYOUT} ordinal(1) : i32
%0 = arith.extui %low : i32 to i64
%1 = arith.extui %high : i32 to i64
%2 = arith.shli %1, %c32 : i64
%3 = arith.ori %0, %2 : i64
%4 = arith.index_castui %3 : i64 to index
%5 = util.assume.int %4[<umin = 0, umax = 9007199254740991>, <umin = 1, umax = 80000>] : index
%n = iree_tensor_ext.dispatch.workload.ordinal %5, 0 : index
{subspan("%x", 0, "memref<?xf32, #hal.descriptor_type<storage_buffer>>{%n}")}
{subspan("%out", 1, "memref<?xf32, #hal.descriptor_type<storage_buffer>>{%n}")}
%cast = amdgpu.fat_raw_buffer_cast %x resetOffset
    : memref<?xf32, #hal.descriptor_type<storage_buffer>> to memref<?xf32, #amdgpu.address_space<fat_raw_buffer>>
%6 = iree_codegen.load_from_buffer %cast : memref<?xf32, #amdgpu.address_space<fat_raw_buffer>> -> tensor<?xf32>
%7 = tensor.empty(%n) : tensor<?xf32>
%8 = scf.forall (%i) in (%n) shared_outs(%shared = %7) -> (tensor<?xf32>) {{
  %tile = tensor.extract_slice %6[%i] [1] [1] : tensor<?xf32> to tensor<1xf32>
  %square = arith.mulf %tile, %tile : tensor<1xf32>
  scf.forall.in_parallel {{
    tensor.parallel_insert_slice %square into %shared[%i] [1] [1] : tensor<1xf32> into tensor<?xf32>
  }}
}} {{mapping = [#iree_codegen.workgroup_mapping<x>]}}
iree_codegen.store_to_buffer %8, %out : tensor<?xf32> into memref<?xf32, #hal.descriptor_type<storage_buffer>>
""")

# out = x, through buffers that are reshaped in each direction.
RESHAPED = executable(f"""
{subspan("%x", 0, "memref<6xf32>")}
{subspan("%out", 1, "memref<3x2xf32>")}
%rows = memref.expand_shape %x [[0, 1]] output_shape [2, 3] : memref<6xf32> into memref<2x3xf32>
%flat = memref.collapse_shape %out [[0, 1]] : memref<3x2xf32> into memref<6xf32>
%view = memref.expand_shape %flat [[0, 1]] output_shape [2, 3] : memref<6xf32> into memref<2x3xf32>
%0 = iree_codegen.load_from_buffer %rows : memref<2x3xf32> -> tensor<2x3xf32>
iree_codegen.store_to_buffer %0, %view : tensor<2x3xf32> into memref<2x3xf32>
""")


def model(weights, before="", after=""):
    """y = x - w, where the op `weights` makes w."""
    return f"""module {{
  {before}
  util.func public @main(%x: !hal.buffer_view) -> !hal.buffer_view attributes {{iree.abi.stub}} {{
    %w = {weights}
    %0 = hal.tensor.import %x "input0" : !hal.buffer_view -> tensor<2xf32>
    %1 = util.optimization_barrier %0 : tensor<2xf32>
    %2 = arith.subf %1, %w : tensor<2xf32>
    %3 = hal.tensor.export %2 "output0" : tensor<2xf32> -> !hal.buffer_view
    util.return %3 : !hal.buffer_view
  }}
}}
{after}"""


BLOB = '{-#\n  dialect_resources: {\n    builtin: {\n      w: "0x040000000000803F00000040"\n    }\n  }\n#-}\n'  # 1, 2

MATMUL = """func.func @main(%a: tensor<8x12xf32>, %b: tensor<12x6xf32>) -> tensor<8x6xf32> {
  %zero = arith.constant 0.0 : f32
  %empty = tensor.empty() : tensor<8x6xf32>
  %init = linalg.fill ins(%zero : f32) outs(%empty : tensor<8x6xf32>) -> tensor<8x6xf32>
  %c = linalg.matmul ins(%a, %b : tensor<8x12xf32>, tensor<12x6xf32>) outs(%init : tensor<8x6xf32>) -> tensor<8x6xf32>
  return %c : tensor<8x6xf32>
}
"""


def fused_matmul(*sizes):
    """With a third size, MLIR pulls the fill into the K loop."""
    op = "!transform.any_op"
    results = ", ".join([op] * (len(sizes) + 1))
    return f"""module attributes {{transform.with_named_sequence}} {{
{MATMUL}
transform.named_sequence @__transform_main(%root: {op}) {{
  %mm = transform.structured.match ops{{["linalg.matmul"]}} in %root : ({op}) -> {op}
  %r:{len(sizes) + 1} = transform.structured.fuse %mm tile_sizes {list(sizes)} : ({op}) -> ({results})
  transform.yield
}}
}}
"""


def real_log(text, *flags, output=True):
    """What `2>&1` gives, or without `output` what `2>` does."""
    command = [require("mlir-opt-22"), *flags]
    errors = subprocess.STDOUT if output else subprocess.PIPE
    done = subprocess.run(command, input=text, stdout=subprocess.PIPE, stderr=errors, text=True, timeout=120)
    return done.stdout if output else done.stderr


def log_of(*dumps, when="After"):
    return "".join(f"// -----// IR Dump {when} Pass{n} //----- //\n{dump}\n" for n, dump in enumerate(dumps))
