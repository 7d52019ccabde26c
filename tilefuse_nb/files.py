"""Reading a user's file, for the command and for the magics."""

from __future__ import annotations

from pathlib import Path

from tilefuse_nb.errors import Error

_MODELS = (".pt", ".pt2", ".pth", ".safetensors", ".tflite", ".pb", ".keras", ".h5")
_BYTECODE = b"ML\xefR"


def file_text(path: str) -> str:
    _refuse_model(path)
    try:
        return decoded(Path(path).expanduser().read_bytes(), path)
    except (OSError, RuntimeError) as error:  # RuntimeError is for `~name` with no such user
        cause = getattr(error, "strerror", None) or error
        raise Error(f"cannot read {path}: {cause}", hint=f"Paths are relative to {Path.cwd()}.") from None


def _refuse_model(path: str) -> None:
    suffix = Path(path).suffix.lower()
    if suffix == ".onnx":
        hint = (
            "`tfn.from_onnx(path)` and `%tileir NAME FILE` read it. For the command, convert it to model.mlir:\n"
            "iree-import-onnx FILE -o imported.mlir\n"
            "iree-compile --compile-to=input imported.mlir -o model.mlir"
        )
        raise Error(f"{path} is an ONNX model, not MLIR", hint=hint)
    if suffix in _MODELS:
        hint = "Load it in Python, for `tfn.from_torch` or `tfn.from_jax`, or export it to ONNX."
        raise Error(f"{path} is a saved model, not MLIR", hint=hint)


def decoded(data: bytes, name: str) -> str:
    if data.startswith(_BYTECODE):
        raise Error(f"{name} is MLIR bytecode, not text", hint="`mlir-opt FILE` prints it as text.")
    try:
        text = data.decode("utf-8-sig")
    except UnicodeDecodeError:
        hint = (
            "Save it as UTF-8. Windows PowerShell's `>` writes UTF-16, which\n"
            "`(Get-Content FILE) | Set-Content -Encoding utf8 FILE` converts."
        )
        raise Error(f"{name} is not UTF-8 text", hint=hint) from None
    if not text or text.isspace():
        hint = "If a command wrote it, that may have failed. mlir-opt prints IR to `>`, and a pass log to `2>`."
        raise Error(f"{name} is empty", hint=hint)
    return text
