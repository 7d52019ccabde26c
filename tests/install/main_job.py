"""What a new user does first. check_wheel.sh runs this with the installed package and none of its extras."""

import subprocess
import sys
from pathlib import Path

import numpy as np

import tilefuse_nb as tfn

T = "tensor<20x20xf32>"
LAYER = f"""func.func @main(%a: {T}, %b: {T}, %c: {T}) -> {T} {{
  %mm = linalg.matmul ins(%a, %b : {T}, {T}) outs(%c : {T}) -> {T}
  %r = linalg.negf ins(%mm : {T}) outs(%c : {T}) -> {T}
  return %r : {T}
}}"""
SCRIPT = """
%neg = match ops{["linalg.negf"]} in %root
%mm = match ops{["linalg.matmul"]} in %root
%tile, %blocks = tile_using_forall %neg tile_sizes [${T}, 8] (mapping = [#gpu.block<y>, #gpu.block<x>])
fuse_into_containing_op %mm into %blocks
"""

assert Path(tfn.__file__).is_relative_to(sys.prefix), f"{tfn.__file__} is not the installed package"
for name in tfn.__all__:
    getattr(tfn, name)

layer = tfn.parse(LAYER)
tiled = layer.transform(SCRIPT.replace("${T}", "6"))
assert tfn.check(layer, tiled)
a, b, c = np.random.default_rng(0).integers(-5, 5, (3, 20, 20)).astype(np.float32)
for backend in ("numpy", "cpu", "cuda-sim"):
    assert np.array_equal(tiled.compile(backend)(a, b, c), -(a @ b + c)), backend

assert "linalg.matmul" in str(tfn.example("mlp"))
assert [row["status"] for row in tfn.sweep(layer, SCRIPT, {"T": [4, -1]}, progress=False)] == ["same", "refused"]
tfn.explore(tiled).save("tiles.png")
assert Path("tiles.png").read_bytes().startswith(b"\x89PNG")

Path("layer.mlir").write_text(tiled.export())
assert "scf.forall" in subprocess.check_output(["tilefuse", "opt", "--check", "layer.mlir"], text=True)
