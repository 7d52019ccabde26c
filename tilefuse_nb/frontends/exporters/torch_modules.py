"""A PyTorch module or function, through `torch.export` and the importer that comes with IREE."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Sequence
from importlib import import_module
from typing import Any

import numpy as np

from tilefuse_nb.api import Program
from tilefuse_nb.errors import Error, stops_in_one_line
from tilefuse_nb.frontends.exporters.lowering import NotLowered, Port, framework, lowered
from tilefuse_nb.frontends.exporters.torch_decompositions import EVAL, decompositions
from tilefuse_nb.frontends.programs import argument_names
from tilefuse_nb.frontends.user_errors import at_users_line

_EXPORTABLE = "It must run on these examples, and `torch.export` allows no Python `if` on a tensor's values."


@stops_in_one_line
def from_torch(module: Callable[..., Any], *examples: Any) -> Program:
    """The program that a module or a function is, for tensors of these shapes and types.

    Parameters and buffers become constants.
    """
    torch = framework("torch")
    is_module = isinstance(module, torch.nn.Module)
    names = argument_names(module.forward if is_module else module, examples)  # type: ignore[attr-defined]
    with warnings.catch_warnings(), at_users_line("PyTorch cannot export the model", _EXPORTABLE):
        warnings.filterwarnings("ignore", module="torch|copyreg|contextlib")  # the exporter warns of its own calls
        tensors = tuple(_tensor(torch, name, example) for name, example in zip(names, examples))
        exported = torch.export.export(module if is_module else _as_module(torch, module), tensors, strict=False)
        own = decompositions(torch)
        try:
            return _imported(torch, _decomposed(exported, own), names)
        except NotLowered:  # PyTorch can say most of its ops in simpler ones, though less readably
            simpler = torch.export.default_decompositions().materialize()
            return _imported(torch, _decomposed(exported, simpler | own), names)


def _decomposed(exported: Any, table: dict[Any, Any]) -> Any:
    """By the table, and by PyTorch's own rule for each op that IREE has never heard of."""
    exported, context = exported.run_decompositions(table), _importer().module.context
    rules = import_module("torch._decomp").decomposition_table
    used = {node.target for node in exported.graph.nodes} & rules.keys()
    names = {op: f"torch.{op}".removesuffix(".default") for op in used}
    unknown = {op: rules[op] for op, name in names.items() if not context.is_registered_operation(name)}
    return exported.run_decompositions(unknown | table) if unknown else exported


def _importer() -> Any:
    return import_module("iree.compiler.extras.fx_importer").FxImporter()


def _tensor(torch: Any, name: str, example: Any) -> Any:
    """A copy, or the exporter would take one tensor that is given twice for one argument."""
    if not isinstance(example, torch.Tensor | np.ndarray):
        hint = "Pass a tensor, or call the model from a function that fixes this argument."
        raise Error(f"the example for `{name}` is a {type(example).__name__}, not a tensor", hint=hint)
    tensor = example.detach() if isinstance(example, torch.Tensor) else torch.tensor(example.copy())
    return tensor.clone(memory_format=torch.contiguous_format)


def _as_module(torch: Any, function: Callable[..., Any]) -> Any:
    return type("Function", (torch.nn.Module,), {"forward": lambda self, *tensors: function(*tensors)})()


def _imported(torch: Any, exported: Any, names: Sequence[str]) -> Program:
    _expect_pure(torch, exported, names)
    output = exported.graph.output_node()
    output.args = (tuple(node for node in output.args[0] if node is not None),)  # such as weights not asked for
    results = [getattr(node, "meta", {}).get("val") for node in output.args[0]]
    if not results or not all(isinstance(result, torch.Tensor) for result in results):
        raise Error("the model returns something other than tensors", hint="Return a tensor, or a tuple of them.")
    given = [node.meta["val"] for node in exported.graph.nodes if node.name in exported.graph_signature.user_inputs]
    importer = _importer()
    exported.state_dict.update(exported.constants)  # it looks only here for a buffer, even one that is not persistent
    try:
        importer.import_frozen_program(exported)
    except Exception as error:
        raise NotLowered(f"IREE cannot import the model: {str(error)[:300]}") from None

    def port(name: str, tensor: Any) -> Port:
        return Port(name, "uint" in str(tensor.dtype))

    ports = [port("result", result) for result in results]
    return lowered(str(importer.module_op), list(map(port, names, given)), ports)


def _expect_pure(torch: Any, exported: Any, names: Sequence[str]) -> None:
    """A program's results depend on its arguments alone, and it changes nothing."""
    signature = exported.graph_signature
    for name in signature.buffers_to_mutate.values():
        raise Error(f"the model changes its buffer `{name}`, and a program has no state", hint=EVAL)
    for written in signature.user_inputs_to_mutate.values():
        name = names[signature.user_inputs.index(written)]
        hint = "Work on a `.clone()` of it, or turn off `inplace`."
        raise Error(f"the model writes to its argument `{name}`, and a program never does", hint=hint)
    for node in exported.graph.nodes:
        if torch.Tag.nondeterministic_seeded in getattr(node.target, "tags", ()):
            raise NotLowered(f"the model draws random numbers, in `{node.target}`", hint=EVAL)  # or only may
        if any(isinstance(size, torch.SymInt) for size in getattr(node.meta.get("val"), "shape", ())):
            message = f"the size of the result of `{node.target}` depends on a tensor's values"
            raise Error(message, hint="Keep the shape, with `torch.where(mask, x, 0)`.")
