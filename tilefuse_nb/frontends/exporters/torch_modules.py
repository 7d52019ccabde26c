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
from tilefuse_nb.frontends.programs import argument_names
from tilefuse_nb.frontends.user_errors import at_users_line

_EXPORTABLE = "It must run on these examples, and `torch.export` allows no Python `if` on a tensor's values."
_EVAL = "Call `.eval()` on the module, to turn off dropout and freeze its statistics."


@stops_in_one_line
def from_torch(module: Callable[..., Any], *examples: Any) -> Program:
    """The program that a module or a function is, for tensors of these shapes and types.

    Parameters and buffers become constants.
    """
    torch = framework("torch")
    is_module = isinstance(module, torch.nn.Module)
    names = argument_names(module.forward if is_module else module, examples)  # type: ignore[attr-defined]
    with warnings.catch_warnings(), at_users_line("PyTorch cannot export the model", _EXPORTABLE):
        warnings.simplefilter("ignore", FutureWarning)  # PyTorch warns of its own calls
        tensors = tuple(_tensor(torch, name, example) for name, example in zip(names, examples))
        exported = torch.export.export(module if is_module else _as_module(torch, module), tensors, strict=False)
        own = {torch.ops.aten.scaled_dot_product_attention.default: _attention}
        try:
            return _imported(torch, exported.run_decompositions(own), names)
        except NotLowered:  # PyTorch can say most of its ops in simpler ones, though less readably
            simpler = torch.export.default_decompositions()
            simpler.update(own | {torch.ops.aten.squeeze.dims: _squeeze})
            return _imported(torch, exported.run_decompositions(simpler), names)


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
    _expect_pure(torch, exported)
    results = [getattr(node, "meta", {}).get("val") for node in exported.graph.output_node().args[0]]
    if not any(isinstance(result, torch.Tensor) for result in results):
        raise Error("the model returns no tensor", hint="Return a tensor, or a tuple of them.")
    given = [node.meta["val"] for node in exported.graph.nodes if node.name in exported.graph_signature.user_inputs]
    importer = import_module("iree.compiler.extras.fx_importer").FxImporter()
    try:
        importer.import_frozen_program(exported)
    except Exception as error:
        raise NotLowered(f"IREE cannot import the model: {str(error)[:300]}") from None

    def port(name: str, tensor: Any) -> Port:
        return Port(name, "uint" in str(getattr(tensor, "dtype", "")))

    ports = [port("result", result) for result in results if result is not None]
    return lowered(str(importer.module_op), list(map(port, names, given)), ports)


def _expect_pure(torch: Any, exported: Any) -> None:
    """A program's results depend on its arguments alone, and it changes nothing."""
    signature = exported.graph_signature
    for name in signature.buffers_to_mutate.values():
        raise Error(f"the model changes its buffer `{name}`, and a program has no state", hint=_EVAL)
    for name in signature.user_inputs_to_mutate.values():
        hint = "Work on a `.clone()` of it, or turn off `inplace`."
        raise Error(f"the model writes to its argument `{name}`, and a program never does", hint=hint)
    for node in exported.graph.nodes:
        if torch.Tag.nondeterministic_seeded in getattr(node.target, "tags", ()):
            raise Error(f"the model draws random numbers, in `{node.target}`", hint=_EVAL)


def _attention(
    query: Any,
    key: Any,
    value: Any,
    attn_mask: Any = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Any:
    """As the textbook has it. PyTorch's own decomposition scales twice, and searches the scores for masked rows."""
    torch, dtype = import_module("torch"), query.dtype
    if dropout_p:
        raise Error("the model draws random numbers, in the dropout of its attention", hint=_EVAL)
    query, key, value = (each.to(torch.promote_types(dtype, torch.float32)) for each in (query, key, value))
    if enable_gqa:
        key, value = (each.repeat_interleave(query.size(-3) // each.size(-3), -3) for each in (key, value))
    scores = query @ key.transpose(-2, -1) * (query.size(-1) ** -0.5 if scale is None else scale)
    if is_causal:
        rows, columns = (torch.arange(size, device=query.device) for size in scores.shape[-2:])
        scores = scores.masked_fill(rows[:, None] < columns, -torch.inf)
    if attn_mask is not None:
        scores = torch.where(attn_mask, scores, -torch.inf) if attn_mask.dtype == torch.bool else scores + attn_mask
    top = scores.amax(-1, keepdim=True)
    powers = (scores - top).exp()
    result = powers / powers.sum(-1, keepdim=True) @ value
    if attn_mask is not None:  # a row that is wholly masked gives 0, not NaN
        result = result.masked_fill(top == -torch.inf, 0)
    return result.to(dtype)


def _squeeze(tensor: Any, axes: Sequence[int]) -> Any:
    """IREE lacks this form, which the simpler ops use."""
    dropped = {axis % max(tensor.dim(), 1) for axis in axes}
    return tensor.view([size for axis, size in enumerate(tensor.shape) if size != 1 or axis not in dropped])
