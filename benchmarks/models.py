"""A dump with 5,000 ops and 100 MB of constants should load in under 10 s and 1 GB, and show in under 1 MB.

    python benchmarks/models.py

Each load is a `%tileir` cell in a process of its own. mlir-opt-22, if it is installed, reads the same model for scale.
"""

from __future__ import annotations

import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

LAYERS, WIDTH = 1_000, 160  # five ops on tensors and 102 kB of weights in each layer
ROWS, WEIGHTS = f"tensor<8x{WIDTH}xf32>", f"tensor<{WIDTH}x{WIDTH}xf32>"
MAP = "affine_map<(d0, d1) -> (d0, d1)>"
LAYER = f"""\
  %w{{n}} = arith.constant {{weights}} : {WEIGHTS}
  %e{{n}} = tensor.empty() : {ROWS}
  %f{{n}} = linalg.fill ins(%zero : f32) outs(%e{{n}} : {ROWS}) -> {ROWS}
  %m{{n}} = linalg.matmul ins(%x{{n}}, %w{{n}} : {ROWS}, {WEIGHTS}) outs(%f{{n}} : {ROWS}) -> {ROWS}
  %x{{next}} = linalg.generic {{{{indexing_maps = [{MAP}, {MAP}], iterator_types = ["parallel", "parallel"]}}}} \
ins(%m{{n}} : {ROWS}) outs(%e{{n}} : {ROWS}) {{{{
  ^bb0(%in: f32, %out: f32):
    %0 = math.tanh %in : f32
    linalg.yield %0 : f32
  }}}} -> {ROWS}
"""
IREE = (
    "util.func public @main(%input: !hal.buffer_view) -> !hal.buffer_view {\n"
    f"  %x0 = hal.tensor.import %input : !hal.buffer_view -> {ROWS}\n",
    f"  %y = hal.tensor.export %x{LAYERS} : {ROWS} -> !hal.buffer_view\n  util.return %y : !hal.buffer_view\n}}\n",
)
PLAIN = (f"func.func @main(%x0: {ROWS}) -> {ROWS} {{\n", f"  return %x{LAYERS} : {ROWS}\n}}\n")


def write_model(path: Path, wrapper: tuple[str, str], as_blobs: bool) -> None:
    digits = np.random.default_rng(0).standard_normal((WIDTH, WIDTH), np.float32).tobytes().hex().upper()
    with path.open("w") as file:
        file.write(f"{wrapper[0]}  %zero = arith.constant 0.0 : f32\n")
        for n in range(LAYERS):
            weights = f"dense_resource<w{n}>" if as_blobs else f'dense<"0x{n:08X}{digits[8:]}">'
            file.write(LAYER.format(n=n, next=n + 1, weights=weights))
        file.write(wrapper[1])
        if as_blobs:
            file.write("{-#\n  dialect_resources: {\n    builtin: {\n")
            file.writelines(f'{"," * bool(n)}\n      w{n}: "0x04000000{n:08X}{digits[8:]}"' for n in range(LAYERS))
            file.write("\n    }\n  }\n#-}\n")


def run_cell(path: str) -> None:
    """Prints the bytes of the cell's output."""
    from IPython.core.interactiveshell import InteractiveShell
    from IPython.utils.capture import capture_output

    shell = InteractiveShell.instance()
    shell.run_line_magic("load_ext", "tilefuse_nb")
    with capture_output() as captured:
        shell.run_line_magic("tileir", f"model {path}")
    print(sum(len(json.dumps(output.data)) for output in captured.outputs))


def measure(*command: str | Path) -> tuple[str, str]:
    """What a command cost, and what it printed."""
    start = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        assert process.stdout
        printed = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    assert status == 0, f"{command} failed"
    cpu, peak = usage.ru_utime + usage.ru_stime, usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return f"{time.perf_counter() - start:5.1f} s ({cpu:4.1f} s of CPU)  {peak / 1e6:5.0f} MB at most", printed


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model.mlir")
        for as_blobs in (False, True):
            write_model(path, IREE, as_blobs)
            print(f"{'dense_resource blobs' if as_blobs else 'inline constants'}: {path.stat().st_size / 1e6:.0f} MB")
            cost, printed = measure(sys.executable, __file__, path)
            print(f"  %tileir      {cost}  {int(printed) / 1e6:.2f} MB of output   (limits: 10 s, 1000 MB, 1 MB)")
            if peer := shutil.which("mlir-opt-22"):
                write_model(path, PLAIN, as_blobs)
                print(f"  mlir-opt-22  {measure(peer, path, '--emit-bytecode', '-o', os.devnull)[0]}")


if __name__ == "__main__":
    run_cell(sys.argv[1]) if sys.argv[1:] else main()
