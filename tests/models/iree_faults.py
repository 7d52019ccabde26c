"""Plant a fault in each dump of a dense layer's kernel, and see whether the log's check names that pass.

python tests/models/iree_faults.py cpu 64 96 128     # or avx2, or cuda; then M, N and K
"""

import random
import re
import subprocess
import sys
from collections import Counter

import tilefuse_nb as tfn

CPU = "--iree-hal-target-device=local --iree-hal-local-target-device-backends=llvm-cpu --iree-llvmcpu-target-cpu="
TARGETS = {"cpu": CPU + "generic", "avx2": CPU + "haswell", "cuda": "--iree-hal-target-device=cuda"}
FLAGS = (
    "--mlir-print-ir-after-all --mlir-print-ir-after-change --mlir-disable-threading --compile-to=executable-targets"
)

# Each changes one op, whose result this layer needs.
FAULTS = {
    "sum": (r"arith\.addf", "arith.subf"),
    "start": (r"(arith\.constant (?:dense<)?)0\.000000e\+00(?=>? : (?:vector<[\dx]*)?f32)", r"\g<1>1.000000e+00"),
    "factor": (r"(\.fma %\w+(?:#\d+)?, )%\w+(?:#\d+)?, (%\w+)", r"\1\2, \2"),
    "step": (
        r"(scf\.for %\w+ = %c0\w* to (%c\d+\w*)) step (?!\2 )%\w+(?= iter_args.*(?:vector|tensor)<)",
        r"\1 step \2",
    ),
    "store": (r"(?m)^ *vector\.(?:store|transfer_write) .*memref<.*$", ""),
}


def dense_layer(m, n, k):
    x, w, b, y = (f"tensor<{shape}xf32>" for shape in (f"{m}x{k}", f"{k}x{n}", n, f"{m}x{n}"))
    return f"""func.func @main(%x: {x}, %w: {w}, %b: {b}) -> {y} {{
      %zero = arith.constant 0.0 : f32
      %empty = tensor.empty() : {y}
      %init = linalg.fill ins(%zero : f32) outs(%empty : {y}) -> {y}
      %product = linalg.matmul ins(%x, %w : {x}, {w}) outs(%init : {y}) -> {y}
      %y = linalg.generic {{iterator_types = ["parallel", "parallel"], indexing_maps = [
          affine_map<(i, j) -> (i, j)>, affine_map<(i, j) -> (j)>, affine_map<(i, j) -> (i, j)>]}}
          ins(%product, %b : {y}, {b}) outs(%empty : {y}) {{
      ^bb0(%p: f32, %bias: f32, %out: f32):
        %sum = arith.addf %p, %bias : f32
        %relu = arith.maximumf %sum, %zero : f32
        linalg.yield %relu : f32
      }} -> {y}
      return %y : {y}
    }}"""


def compiled(target, *sizes, compiler="iree-compile"):
    command = [compiler, "-", *TARGETS[target].split(), *FLAGS.split()]
    return subprocess.run(command, input=dense_layer(*sizes), capture_output=True, text=True, check=True).stderr


def kernel_changes(log):
    """Those before the LLVM dialect."""
    steps = (step for step in log.steps if step.changed and "dispatch" in step.function)
    return [step for step in steps if step.source.lstrip().startswith("func.func")][1:]


def with_fault(text, step, seed):
    """The kind of fault, and the log with it in this step's dump alone."""
    lines, choose = text.splitlines(keepends=True), random.Random(seed).choice
    start = next(n for n in range(step.line, len(lines)) if f"func.func @{step.function}(" in lines[n])
    end = lines.index(lines[start].partition("func.func")[0] + "}\n", start)
    function = "".join(lines[start:end])
    kind = choose([kind for kind, (pattern, _) in FAULTS.items() if re.search(pattern, function)])
    found = choose(list(re.finditer(FAULTS[kind][0], function)))
    function = function[: found.start()] + found.expand(FAULTS[kind][1]) + function[found.end() :]
    return kind, "".join([*lines[:start], function, *lines[end:]])


def is_blamed(text, step):
    """Only this step is checked. The steps before it are as in the log without the fault."""
    (broken,) = (
        other for other in tfn.read_log(text).steps if (other.line, other.function) == (step.line, step.function)
    )
    return broken.verdict.status == "differs" and broken.pass_name == step.pass_name


def main(target, *sizes):
    text = compiled(target, *sizes)
    log, named = tfn.read_log(text), Counter()
    print(log.verdict.headline, flush=True)
    for step in (steps := kernel_changes(log)):
        kind, broken = with_fault(text, step, step.line)
        if is_blamed(broken, step):
            named[kind] += 1
        else:
            print(f"missed: {kind} at line {step.line}, {step.pass_name}", flush=True)
    print(f"Named {named.total()} of {len(steps)} faults: {dict(named)}")
    return log.culprit is not None or named.total() < len(steps)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
