"""Linalg's named ops as rows: the loops, each operand's subscripts, and what one iteration does."""

from __future__ import annotations

from typing import NamedTuple


class Row(NamedTuple):
    loops: str
    # Operands are parted by commas, with the output last. `h+kh` is a sliding window, to which the op's
    # strides and dilations apply. An empty string means that the op has the output's rank, whatever that is.
    subscripts: str
    body: str  # see `named_body` in linalg_bodies.py


ELEMENTWISE = {
    **dict.fromkeys(
        ("exp", "log", "abs", "ceil", "floor", "negf", "reciprocal", "round", "sqrt", "rsqrt", "square", "tanh", "erf"),
        1,
    ),
    **dict.fromkeys(("add", "sub", "mul", "div", "div_unsigned", "powf"), 2),
    **dict.fromkeys(("max_signed", "min_signed", "max_unsigned", "min_unsigned"), 2),
    "select": 3,
}  # with how many inputs each takes

_ROWS = {
    "fill": Row("", "", "move"),
    "copy": Row("", "", "copy"),
    "max": Row("", "", "max_signed"),
    "min": Row("", "", "min_signed"),
    **{name: Row("", "", name) for name in ELEMENTWISE if not name.startswith(("max_", "min_"))},
    "contract": Row("", "", "multiply_add"),
    "dot": Row("k", "k, k, ", "multiply_add"),
    "matvec": Row("m k", "m k, k, m", "multiply_add"),
    "vecmat": Row("n k", "k, k n, n", "multiply_add"),
    "matmul": Row("m n k", "m k, k n, m n", "multiply_add"),
    "batch_matvec": Row("b m k", "b m k, b k, b m", "multiply_add"),
    "batch_vecmat": Row("b n k", "b k, b k n, b n", "multiply_add"),
    "batch_matmul": Row("b m n k", "b m k, b k n, b m n", "multiply_add"),
    "batch_reduce_matmul": Row("b m n k", "b m k, b k n, m n", "multiply_add"),
    "mmt4d": Row("m n k m0 n0 k0", "m k m0 k0, n k n0 k0, m n m0 n0", "multiply_add"),
    "batch_mmt4d": Row("b m n k m0 n0 k0", "b m k m0 k0, b n k n0 k0, b m n m0 n0", "multiply_add"),
    "quantized_matmul": Row("m n k", "m k, k n, , , m n", "quantized"),
    "quantized_batch_matmul": Row("b m n k", "b m k, b k n, , , b m n", "quantized"),
}


def _windowed(image: str, kernel: str, output: str, body: str, loops: str = "") -> Row:
    """Layouts are letters, as in the ops' names. The loops are the output's, then the kernel's other ones."""
    taps = ["k" + letter if letter in "dhw" else letter for letter in kernel]
    windows = [f"{letter}+k{letter}" if letter in "dhw" else letter for letter in image]
    zero_points = ", , " if body == "quantized" else ""
    loops = loops or " ".join([*output, *(tap for tap in taps if tap not in output)])
    return Row(loops, f"{' '.join(windows)}, {' '.join(taps)}, {zero_points}{' '.join(output)}", body)


def _spatial(layout: str) -> str:
    return "".join(letter for letter in layout if letter in "dhw")


def _convolutions() -> dict[str, Row]:
    rows = {f"conv_{len(axes)}d": _windowed(axes, axes, axes, "multiply_add") for axes in ("w", "hw", "dhw")}
    for name in (
        *("nwc_wcf", "ncw_fcw", "ndhwc_dhwcf", "ndhwc_dhwcf_q", "ncdhw_fcdhw", "ngchw_fgchw"),
        *(
            layout + suffix
            for layout in ("nhwc_hwcf", "nhwc_fhwc", "nchw_fchw", "ngchw_gfchw", "nhwgc_gfhwc")
            for suffix in ("", "_q")
        ),
    ):
        image, kernel, *quantized = name.split("_")
        body = "quantized" if quantized else "multiply_add"
        rows[f"conv_{len(_spatial(image))}d_{name}"] = _windowed(image, kernel, image.replace("c", "f"), body)
    for name, loops in {
        "nwc_wc": "n w c kw",
        "ncw_cw": "n w c kw",
        "nwc_wcm": "n w c m kw",
        "nhwc_hwc": "n h w c kh kw",
        "nhwc_hwc_q": "n h w c kh kw",
        "nchw_chw": "n h w c kh kw",
        "nhwc_hwcm": "n h w c m kh kw",
        "nhwc_hwcm_q": "n h w c m kh kw",
        "ndhwc_dhwc": "n d h w kd kh kw c",
        "ncdhw_cdhw": "n d h w kd kh kw c",
        "ndhwc_dhwcm": "n d h w m kd kh kw c",
    }.items():
        image, kernel, *quantized = name.split("_")
        output, body = image + "m" * ("m" in kernel), "quantized" if quantized else "multiply_add"
        rows[f"depthwise_conv_{len(_spatial(image))}d_{name}"] = _windowed(image, kernel, output, body, loops)
    return rows


def _poolings() -> dict[str, Row]:
    functions = {"sum": "add", "max": "max_signed", "min": "min_signed"}
    every = ("sum", "max", "min", "max_unsigned", "min_unsigned")
    return {
        f"pooling_{image}_{kind}": _windowed(image, _spatial(image), image, f"pool {functions.get(kind, kind)}")
        for image, kinds in {
            "nwc": every,
            "nhwc": every,
            "ncw": every[:2],
            "nchw": every[:2],
            "ndhwc": every[:3],
        }.items()
        for kind in kinds
    }


NAMED_OPS = {f"linalg.{name}": row for name, row in (_ROWS | _convolutions() | _poolings()).items()}
