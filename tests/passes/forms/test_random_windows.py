"""Random convolutions and poolings in each of their other forms, against NumPy."""

import random

import numpy as np
import pytest
from form_payloads import on_all, windowed
from schedule_support import apply, outline

import tilefuse_nb as tfn
from tilefuse_nb.ir.dialects.linalg import WINDOWED

# For each op: the image's layout, and the einsum of its windows with the kernel. The taps are i and j.
LAYOUTS = {
    "conv_2d_nhwc_hwcf": ("nhwc", "nhwcij,ijcf->nhwf"),
    "conv_2d_nhwc_fhwc": ("nhwc", "nhwcij,fijc->nhwf"),
    "conv_2d_nchw_fchw": ("nchw", "nchwij,fcij->nfhw"),
    "depthwise_conv_2d_nhwc_hwc": ("nhwc", "nhwcij,ijc->nhwc"),
}


def convolve(name, image, kernel, out, sizes, strides, dilations):
    layout, einsum = LAYOUTS[name]
    row = layout.index("h")
    taps = [
        image.take(np.arange(sizes["h"]) * strides[0] + i * dilations[0], row).take(
            np.arange(sizes["w"]) * strides[1] + j * dilations[1], row + 1
        )
        for i in range(sizes["kh"])
        for j in range(sizes["kw"])
    ]
    return out + np.einsum(einsum, np.stack(taps, -1).reshape(*taps[0].shape, sizes["kh"], sizes["kw"]), kernel)


@pytest.mark.parametrize("seed", range(80))
def test_a_convolution_keeps_its_values(seed):
    source, name = random.Random(seed), list(LAYOUTS)[seed % 4]
    sizes = {loop: source.randint(1, 3) for loop in ("n", "h", "w", "c", "f", "kh", "kw")}
    strides, dilations = ([source.randint(1, 2) for _ in "hw"] for _ in range(2))
    step = "convert_conv2d_to_img2col"
    if seed % 3 == 0:
        step, axis = "transpose_conv2d" if name.endswith("fhwc") else "decompose", source.choice("hw")
        sizes |= {axis: 1, f"k{axis}": 1}
    hidden = " ".join(source.sample(["n", "f"] + ["h"] * (seed % 3 > 0), source.randint(0, 2)))
    payload, shapes = windowed(name, sizes, strides, dilations, source.randint(0, 1), "i32", hidden=hidden)
    arrays = [np.random.default_rng(seed).integers(-9, 9, shape, np.int32) for shape in shapes]
    program = tfn.parse(str(apply(payload, on_all(step))))
    assert name not in outline(program)
    assert np.array_equal(program.run(*arrays), convolve(name, *arrays, sizes, strides, dilations))


def test_specialize_undoes_generalize():
    source = random.Random(0)
    for kind in WINDOWED:
        name = kind.name.removeprefix("linalg.")
        windows = 0 if name in ("conv_1d", "conv_2d", "conv_3d") else kind.definition.subscripts.count("+")
        payload, _ = windowed(
            name, {}, *([source.randint(2, 3) for _ in range(windows)] for _ in range(2)), element="i32"
        )
        assert str(apply(payload, on_all("%g = generalize @; specialize %g"))) == str(tfn.parse(payload))
