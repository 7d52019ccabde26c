"""The automatic schedules of five layers, beside `jax.jit` and PyTorch. Needs the `jax` and `torch` extras.

python benchmarks/autoschedule.py [--seconds 60] [--folder FOLDER] [LAYER ...]

Each layer comes through `from_jax`, or from LAYER.mlir in the folder. All three compute in f32 on every core.
"""

from __future__ import annotations

import argparse
import statistics
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import torch
from torch.nn import functional

import tilefuse_nb as tfn

ROUNDS, CALLS = 9, 4
PAUSE = 0.15  # seconds, for the others' threads to stop spinning


class Layer(NamedTuple):
    shapes: Sequence[tuple[int, ...]]
    in_jax: Callable[..., Any]
    in_torch: Callable[..., Any]


def layernorm(x: Any, scale: Any, shift: Any) -> Any:
    centred = x - x.mean(-1, keepdims=True)
    return centred * jax.lax.rsqrt((centred * centred).mean(-1, keepdims=True) + 1e-5) * scale + shift


def conv(x: Any, filter: Any, bias: Any) -> Any:
    sums = jax.lax.conv_general_dilated(x, filter, (1, 1), "SAME", dimension_numbers=("NHWC", "HWIO", "NHWC"))
    return jax.nn.relu(sums + bias)


def conv_in_torch(x: Any, filter: Any, bias: Any) -> Any:
    sums = functional.conv2d(x.permute(0, 3, 1, 2), filter.permute(3, 2, 0, 1), bias, padding=1)
    return sums.relu_().permute(0, 2, 3, 1)


LAYERS = {
    "attention": Layer(
        [(8, 2048, 64)] * 3,
        lambda q, k, v: jax.nn.softmax(q @ k.swapaxes(1, 2) / 8) @ v,
        lambda q, k, v: functional.scaled_dot_product_attention(q[None], k[None], v[None])[0],  # fused only in 4-D
    ),
    "softmax": Layer([(4096, 2048)], jax.nn.softmax, lambda x: x.softmax(-1)),
    "layernorm": Layer([(8192, 1024), (1024,), (1024,)], layernorm, lambda x, *w: functional.layer_norm(x, [1024], *w)),
    "conv": Layer([(4, 56, 56, 64), (3, 3, 64, 64), (64,)], conv, conv_in_torch),
    "mlp": Layer(
        [(512, 768), (768, 3072), (3072, 768)],
        lambda x, up, down: jax.nn.gelu(x @ up) @ down,
        lambda x, up, down: functional.gelu(x @ up, approximate="tanh") @ down,
    ),
}


def medians(calls: Sequence[Callable[[], Any]]) -> list[float]:
    """In alternating rounds, each call timed from Python."""
    times: list[list[float]] = [[] for _ in calls]
    for _ in range(ROUNDS):
        for call, own in zip(calls, times):
            time.sleep(PAUSE)
            call()
            for _ in range(CALLS):
                start = time.perf_counter()
                call()
                own.append(time.perf_counter() - start)
    return [statistics.median(own) for own in times]


def measure(name: str, seconds: float, folder: Path | None) -> float:
    """Prints a row, and returns our speed over XLA's."""
    layer, random = LAYERS[name], np.random.default_rng(0)
    arrays = [random.standard_normal(shape, np.float32) / 4 for shape in layer.shapes]
    program = tfn.parse((folder / f"{name}.mlir").read_text()) if folder else tfn.from_jax(layer.in_jax, *arrays)
    start = time.perf_counter()
    kernel = tfn.autoschedule(program, seconds=seconds).compile("cpu")
    searching = time.perf_counter() - start
    jitted, on_jax, on_torch = jax.jit(layer.in_jax), [*map(jnp.asarray, arrays)], [*map(torch.from_numpy, arrays)]
    calls: list[Callable[[], Any]] = [
        lambda: kernel(*arrays),
        lambda: jitted(*on_jax).block_until_ready(),
        lambda: layer.in_torch(*on_torch),
    ]
    for peer in calls[1:]:
        np.testing.assert_allclose(calls[0](), peer(), rtol=1e-3, atol=1e-3)
    ours, xla, pytorch = medians(calls)
    print(
        f"{name:10} {ours * 1e3:7.1f} {xla * 1e3:7.1f} {pytorch * 1e3:8.1f} {xla / ours:7.2f} {pytorch / ours:10.2f}"
        f" {searching:10.0f}",
        flush=True,
    )
    return xla / ours


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("layers", nargs="*", default=[*LAYERS])
    parser.add_argument("--seconds", type=float, default=60)
    parser.add_argument("--folder", type=Path)
    options = parser.parse_args()
    print("ms:           ours     XLA  PyTorch   x XLA  x PyTorch  search, s")
    ratios = [measure(name, options.seconds, options.folder) for name in options.layers]
    print(f"x XLA: geometric mean {statistics.geometric_mean(ratios):.2f}, least {min(ratios):.2f}")


if __name__ == "__main__":
    main()
