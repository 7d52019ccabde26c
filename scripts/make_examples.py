"""Write tilefuse_nb/examples/*.mlir: each model as IREE's compiler dumps it, with its arguments named.

pip install iree-base-compiler onnx jax
python scripts/make_examples.py
"""

from __future__ import annotations

import inspect
import re
import subprocess
import tempfile
from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path

import jax
import onnx
from onnx_models import onnx_models

EXAMPLES = Path(__file__).resolve().parents[1] / "tilefuse_nb" / "examples"


def embedding(table: jax.Array, tokens: jax.Array, positions: jax.Array) -> jax.Array:
    return jax.nn.gelu(table[tokens] + positions)


def _output(*command: str | Path, text: str = "") -> str:
    return subprocess.run(command, input=text, stdout=subprocess.PIPE, text=True, check=True).stdout


def _import_onnx(model: onnx.ModelProto) -> str:
    with tempfile.TemporaryDirectory() as folder:
        onnx.save(model, path := Path(folder, "model.onnx"))
        return _output("iree-import-onnx", path)


def _write(name: str, imported: str, arguments: Sequence[str]) -> None:
    dump = _output("iree-compile", "--compile-to=input", "-", text=imported)
    for number, argument in enumerate(arguments):
        dump = re.sub(rf"%arg{number}\b", f"%{argument}", dump)
    heading = f"// Written by scripts/make_examples.py, with IREE {version('iree-base-compiler')}.\n"
    (EXAMPLES / f"{name}.mlir").write_text(heading + dump.rstrip() + "\n")


def main() -> None:
    for name, model in onnx_models().items():
        _write(name, _import_onnx(model), [argument.name for argument in model.graph.input])
    arguments = [((100, 32), "float32"), ((4, 12), "int32"), ((12, 32), "float32")]
    lowered = jax.jit(embedding).lower(*(jax.ShapeDtypeStruct(*argument) for argument in arguments))
    _write("embedding", lowered.as_text(), list(inspect.signature(embedding).parameters))


if __name__ == "__main__":
    main()
