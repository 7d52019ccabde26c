"""Small real models, as IREE's compiler dumps them. scripts/make_examples.py writes the files."""

from __future__ import annotations

from pathlib import Path

from tilefuse_nb.api import Program, parse
from tilefuse_nb.errors import Error, did_you_mean


def example(name: str) -> Program:
    """One of `attention`, `conv_block`, `embedding`, `layernorm`, `mlp` and `quantized_matmul`."""
    files = {path.stem: path for path in sorted(Path(__file__).parent.glob("*.mlir"))}
    if not isinstance(name, str) or name not in files:
        hint = f"{did_you_mean(str(name), files)} The examples are {', '.join(files)}."
        raise Error(f"there is no example `{name}`", hint=hint.strip())
    return parse(files[name].read_text(encoding="utf-8"), name=files[name].name)
