"""Real MLIR 22 as a judge: it compiles and runs a payload, with none of this project's code.

We add a driver function that holds the arguments as constants, calls the payload, and prints the shape and
the bits of each result. `mlir-runner` runs it in a process of its own, so a crash is only a failed test.
"""

import itertools
import math
import re
import subprocess
from pathlib import Path

import ml_dtypes
import numpy as np
from support import mlir_opt, require

FLOATS = {"f16": np.float16, "bf16": ml_dtypes.bfloat16, "f32": np.float32, "f64": np.float64}

# MLIR has no direct lowering for these three ops.
_DECOMPOSE = """
module attributes {transform.with_named_sequence} {
  transform.named_sequence @__transform_main(%root: !transform.any_op {transform.readonly}) {
    %softmax = transform.structured.match ops{["linalg.softmax"]} in %root : (!transform.any_op) -> !transform.any_op
    %parts = transform.structured.decompose_interface %softmax : (!transform.any_op) -> !transform.any_op
    %pack = transform.structured.match ops{["linalg.pack"]} in %root : (!transform.any_op) -> PACK
    %p:3 = transform.structured.lower_pack %pack {lowerPadLikeWithInsertSlice = false} : (PACK)
      -> (!transform.op<"tensor.pad">, !transform.op<"tensor.expand_shape">, !transform.op<"linalg.transpose">)
    %unpack = transform.structured.match ops{["linalg.unpack"]} in %root : (!transform.any_op) -> UNDO
    %u:4 = transform.structured.lower_unpack %unpack {lowerUnpadLikeWithExtractSlice = false} : (UNDO)
      -> (!transform.op<"tensor.empty">, !transform.op<"linalg.transpose">,
          !transform.op<"tensor.collapse_shape">, !transform.op<"tensor.extract_slice">)
    transform.yield
  }
}
""".replace("PACK", '!transform.op<"linalg.pack">').replace("UNDO", '!transform.op<"linalg.unpack">')

# In MLIR's copying mode, a call on tensors sometimes crashes or hangs the bufferizer.
_PREPARING = ("--inline=default-pipeline=", "--convert-elementwise-to-linalg")
_BUFFERIZE = (
    "--one-shot-bufferize=bufferize-function-boundaries function-boundary-type-conversion=identity-layout-map"
    " allow-return-allocs-from-loops"
)
_ON_VECTORS = ("--lower-vector-mask", "--lower-vector-multi-reduction", "--convert-vector-to-scf=full-unroll")
_LOWERING = (
    "--scf-forall-to-for",
    "--convert-bufferization-to-memref",
    "--convert-linalg-to-loops",
    "--expand-strided-metadata",
    "--affine-expand-index-ops",
    "--lower-affine",
    "--arith-expand",
    "--convert-math-to-funcs",
    "--convert-scf-to-cf",
    "--convert-math-to-llvm",
    "--convert-math-to-libm",
    "--convert-vector-to-llvm=vector-contract-lowering=outerproduct",
    "--convert-to-llvm",
    "--reconcile-unrealized-casts",
)


def run_with_mlir(payload_text, arrays, function="main"):
    """The function's results as arrays; a scalar has rank 0. Undefined elements hold anything.

    A forall runs in order. MLIR cannot lower a pack or an unpack whose tile sizes are dynamic.
    """
    runner = require("mlir-runner-22")
    text = payload_text
    if re.search(r"linalg\.(softmax|pack|unpack)", text):
        text = mlir_opt(text + _DECOMPOSE, "--transform-interpreter", "--test-transform-dialect-erase-schedule")
    generic = mlir_opt(text, "--mlir-print-op-generic", "--mlir-print-local-scope").rstrip()
    generic = generic.replace("#gpu.address_space<workgroup>", "3")  # a CPU's lowering knows only numbers
    generic = re.sub(r'"memref.dealloc".*, \d+>\) -> \(\)', "", generic)  # MLIR frees only in the default memory space
    inputs, outputs = _signature(generic, function)
    assert len(inputs) == len(arrays), f"@{function} takes {inputs}"
    body, _, closing = generic.rpartition("\n")
    # MLIR updates in place wrongly in a few programs, but its copying mode can crash or hang on a forall.
    bufferize = _BUFFERIZE + " copy-before-write" * ("scf.forall" not in text)
    driven = "\n".join([body, *_driver(function, inputs, outputs, arrays), closing])
    vectors = _ON_VECTORS if "vector<" in text else ()
    lowered = mlir_opt(driven, *vectors[:2], *_PREPARING, bufferize, *vectors[2:], *_LOWERING)
    library = min(Path(runner).resolve().parents[1].glob("lib/libmlir_c_runner_utils.so*"))
    command = [runner, "-e", "test_driver", "--entry-point-result=void", f"--shared-libs={library}"]
    done = subprocess.run(command, input=lowered, capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, f"mlir-runner failed with {done.returncode}: {done.stderr[:2000]}"
    numbers = map(int, done.stdout.split())
    return [_read_result(type, numbers) for type in outputs]


def dtype_for(element):
    if element in FLOATS:
        return np.dtype(FLOATS[element])
    bits = _bits(element)
    return np.dtype(bool if bits == 1 else f"int{max(8, 2 ** math.ceil(math.log2(bits)))}")


def _bits(element):
    return 64 if element == "index" else int(re.search(r"\d+", element)[0])


def _parts(type):
    """The rank and the element type."""
    tensor = re.fullmatch(r"(?:tensor|memref)<((?:(?:\d+|\?)x)*)(\w+)(?:,.*)?>", type)
    return (tensor[1].count("x"), tensor[2]) if tensor else (0, type)


def _signature(generic, function):
    found = re.search(rf'function_type = \((.*?)\) -> (.*?), (?:res_attrs.*)?sym_name = "{function}"', generic)
    assert found, f"there is no function @{function}"
    return [re.findall(r"(?:tensor|memref)<(?:[^<>]|<[^>]*>)*>|\w+", types) for types in found.groups()]


def _literal(array, element):
    if not array.size:
        return ""
    if element in FLOATS or _bits(element) in (8, 16, 32, 64):
        return f'"0x{array.astype(dtype_for(element)).tobytes().hex()}"'
    return str(array.astype(dtype_for(element)).tolist()).lower()


def _driver(function, inputs, outputs, arrays):
    yield "func.func @test_driver() {"
    for n, (type, array) in enumerate(zip(inputs, map(np.asarray, arrays))):
        element = _parts(type)[1]
        static = f"tensor<{''.join(f'{size}x' for size in array.shape)}{element}>"
        yield f"%given{n} = arith.constant dense<{_literal(array, element)}> : {static}"
        if type == element:
            yield f"%in{n} = tensor.extract %given{n}[] : {static}"
        elif type.startswith("memref"):
            plain = static.replace("tensor", "memref")
            yield f"%constant{n} = bufferization.to_buffer %given{n} read_only : {static} to {plain}"
            yield f"%buffer{n} = memref.alloc() : {plain}"
            yield f"memref.copy %constant{n}, %buffer{n} : {plain} to {plain}"
            yield f"%in{n} = memref.cast %buffer{n} : {plain} to {type}"
        else:
            yield f"%in{n} = tensor.cast %given{n} : {static} to {type}"
    arguments = ", ".join(f"%in{n}" for n in range(len(inputs)))
    yield f"%out:{len(outputs)} = func.call @{function}({arguments}) : ({', '.join(inputs)}) -> ({', '.join(outputs)})"
    yield "%zero = arith.constant 0 : index\n%one = arith.constant 1 : index"
    for n, type in enumerate(outputs):
        yield "scf.execute_region {"
        yield from _print_result(f"%out#{n}", type)
        yield "scf.yield }"
    yield "return }"


def _print_result(value, type):
    rank, element = _parts(type)
    dim, read = ("memref.dim", "memref.load") if type.startswith("memref") else ("tensor.dim", "tensor.extract")
    for axis in range(rank):
        yield f"%axis{axis} = arith.constant {axis} : index"
        yield f"%size{axis} = {dim} {value}, %axis{axis} : {type}"
        yield f"vector.print %size{axis} : index"
    for axis in range(rank):
        yield f"scf.for %at{axis} = %zero to %size{axis} step %one {{"
    if type != element:
        yield f"%element = {read} {value}[{', '.join(f'%at{axis}' for axis in range(rank))}] : {type}"
        value = "%element"
    integer = f"i{_bits(element)}"
    cast = "index_cast" if element == "index" else "bitcast"
    yield f"%bits = arith.{cast} {value} : {element} to {integer}"
    yield f"%wide = arith.{'bitcast' if integer == 'i64' else 'extsi'} %bits : {integer} to i64"
    yield "vector.print %wide : i64" + "}" * rank


def _read_result(type, numbers):
    rank, element = _parts(type)
    shape, dtype = list(itertools.islice(numbers, rank)), dtype_for(element)
    bits = np.fromiter(numbers, np.int64, math.prod(shape)).reshape(shape)
    return bits.astype(f"i{dtype.itemsize}").view(dtype) if element in FLOATS else bits.astype(dtype)
