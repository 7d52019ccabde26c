"""PyTorch's ops that IREE lacks, or does not lower to linalg, in terms of those that it does."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from importlib import import_module
from typing import Any

from tilefuse_nb.errors import Error

EVAL = "Call `.eval()` on the module, to turn off dropout and freeze its statistics."


def decompositions(torch: Any) -> dict[Any, Callable[..., Any]]:
    aten = torch.ops.aten
    return {
        aten.scaled_dot_product_attention.default: _attention,
        aten._native_batch_norm_legit_no_training.default: _batch_norm,
        aten.squeeze.dims: _squeeze,
        aten.argmax.default: partial(_position, torch.max),
        aten.argmin.default: partial(_position, torch.min),
    }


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
        raise Error("the model draws random numbers, in the dropout of its attention", hint=EVAL)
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


def _batch_norm(tensor: Any, weight: Any, bias: Any, mean: Any, variance: Any, momentum: float, eps: float) -> Any:
    """The other two results are for training."""
    channels = [-1, *[1] * (tensor.dim() - 2)]
    scale = (variance + eps).rsqrt() * (1 if weight is None else weight)
    result = (tensor - mean.view(channels)) * scale.view(channels) + (0 if bias is None else bias.view(channels))
    return result.to(tensor.dtype), mean.new_zeros(0), mean.new_zeros(0)


def _squeeze(tensor: Any, axes: Sequence[int]) -> Any:
    dropped = {axis % max(tensor.dim(), 1) for axis in axes}
    return tensor.view([size for axis, size in enumerate(tensor.shape) if size != 1 or axis not in dropped])


def _position(extreme: Any, tensor: Any, dim: int | None = None, keepdim: bool = False) -> Any:
    """IREE makes an op of its own of `argmax`, but linalg of the indices that come with a `max`."""
    if dim is not None:
        return extreme(tensor, dim, keepdim).indices
    return extreme(tensor.reshape(-1), 0).indices.reshape([1] * tensor.dim() * keepdim)
