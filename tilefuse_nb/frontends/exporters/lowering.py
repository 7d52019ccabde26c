"""StableHLO or the torch dialect into linalg, which IREE's compiler does."""

from __future__ import annotations

import re
import subprocess
from collections.abc import Sequence
from importlib import import_module
from importlib.util import find_spec
from typing import Any, NamedTuple

from tilefuse_nb import ir, limits, tab
from tilefuse_nb.api import Program
from tilefuse_nb.errors import Error, count
from tilefuse_nb.frontends.exporters.accumulators import widen_accumulators
from tilefuse_nb.frontends.programs import identifier, program_of
from tilefuse_nb.frontends.tensors import with_sign
from tilefuse_nb.ir.dialects.func import FuncOp, ModuleOp
from tilefuse_nb.ir.types import FunctionType, IntegerType
from tilefuse_nb.ir.verifier import types_of
from tilefuse_nb.passes.rewriter import Rewriter, set_yielded

_FLAGS = (
    "--compile-to=input",
    "--iree-input-demote-f64-to-f32=false",
    "--iree-input-demote-i64-to-i32=false",
    "--iree-torch-emit-async-entry-points=false",  # so that an unused argument keeps its type
)
_WITHOUT_IT = "Leave that part out of the model, or write it with simpler operations."
_IN_PARTS = "Take one layer at a time."


class NotLowered(Error):
    """The model has an op that does not become linalg."""


class Port(NamedTuple):
    """An argument or a result, with what IREE forgets of it."""

    name: str
    is_unsigned: bool


def framework(name: str) -> Any:
    """The package, once it and IREE are known to be there. Its extra has the same name."""
    tab.expect_computer(f"from_{name}", "IREE's compiler")
    missing = [name] * (not find_spec(name)) + ["iree-base-compiler"] * (not _has_iree())
    if missing:
        message = f"from_{name} needs {' and '.join(missing)}, which {'are' if missing[1:] else 'is'} not installed"
        raise Error(message, hint=f"Run `pip install {' '.join(missing)}`, or install the extra `tilefuse-nb[{name}]`.")
    return import_module(name)


def _has_iree() -> bool:
    return bool(find_spec("iree") and find_spec("iree.compiler"))


def lowered(text: str, arguments: Sequence[Port], results: Sequence[Port]) -> Program:
    if len(text) > limits.TEXT_CHARACTERS:
        message = f"with its weights, the model is longer than the limit of {limits.TEXT_CHARACTERS:,} characters"
        raise Error(message, hint=_IN_PARTS)
    dump = _input_stage(text)
    try:
        module = ir.read_module(ir.source(dump, "<IREE's output>"))
    except Error as error:
        if own := re.search(r"\b(?:iree_linalg_ext|tm_tensor)\.(\w+)", error.message):
            raise NotLowered(
                f"the model needs `{own[1]}`, which IREE does not lower to linalg", hint=_WITHOUT_IT
            ) from None
        raise NotLowered(f"IREE's output cannot be read: {error.message}", error._location, _WITHOUT_IT) from None
    module = module.find(ModuleOp)[-1].detach()
    module.attributes, module.location = {}, None
    (function,) = (op for op in module.find(FuncOp) if op.sym_visibility == "public")
    _restore_signature(function, arguments, results)
    widen_accumulators(Rewriter(), module)
    return program_of(module)


def _input_stage(text: str) -> str:
    """In a process of its own, which can be interrupted, and whose crash is only an error."""
    compiler = import_module("iree.compiler.tools.binaries").find_tool("iree-compile")
    command, seconds = [compiler, *_FLAGS, "-"], limits.COMPILE_SECONDS
    try:
        done = subprocess.run(command, input=text, capture_output=True, encoding="utf-8", timeout=seconds)
    except subprocess.TimeoutExpired:
        raise Error(f"IREE did not lower the model in the limit of {seconds} seconds", hint=_IN_PARTS) from None
    if not done.returncode:
        return done.stdout
    said = re.search(r"error: (.*)", done.stderr)
    cause = said[1] if said else "its compiler crashed"
    if op := re.search(r'name = "([\w.]+)"', cause) or re.search(r"legalize operation '([\w.]+)'", cause):
        raise NotLowered(f"IREE cannot lower the model's `{op[1]}` to linalg", hint=_WITHOUT_IT)
    raise NotLowered(f"IREE cannot lower the model to linalg: {cause[:300]}", hint=_WITHOUT_IT)


def _restore_signature(function: FuncOp, arguments: Sequence[Port], results: Sequence[Port]) -> None:
    body, rewriter = function.body, Rewriter()
    if (len(body.arguments), len(body.yielded)) != (len(arguments), len(results)):
        found = f"{count(len(body.arguments), 'argument')} and {count(len(body.yielded), 'result')}"
        hint = "Let it take and return only tensors, and change none of them in place."
        raise Error(f"IREE gave the model {found}, not {len(arguments)} and {len(results)}", hint=hint)
    for argument, port in zip(body.arguments, arguments):
        rewriter.after(argument)
        argument.name = identifier(port.name)
        if port.is_unsigned and argument.type.element.is_integer:
            users, unsigned = set(argument.users), IntegerType(argument.type.element.bits, "u")
            argument.type = argument.type.with_element(unsigned)
            argument.replace_with(with_sign(rewriter, argument, ""), users.__contains__)
    rewriter.before(body.terminator)
    is_signless = [port.is_unsigned and value.type.element.is_integer for value, port in zip(body.yielded, results)]
    set_yielded(body, [with_sign(rewriter, v, "u") if casts else v for v, casts in zip(body.yielded, is_signless)])
    function.attributes = {"sym_name": "main"}
    function.function_type = FunctionType(tuple(types_of(body.arguments)), tuple(types_of(body.yielded)))
