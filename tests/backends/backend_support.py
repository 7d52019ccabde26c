"""What the tests of compiled code share."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from support import require

import tilefuse_nb as tfn
from tilefuse_nb.backends.cuda import resources
from tilefuse_nb.backends.cuda.cupy_device import Gpu

SCHEDULES = Path(__file__).parents[2] / "benchmarks" / "schedules"
ON_A_GPU = pytest.param("cuda", marks=pytest.mark.gpu)


def require_nvrtc():
    try:
        resources.ptx("")
    except tfn.Error as error:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(error.message)


def require_gpu():
    try:
        Gpu("")
    except tfn.Error as error:
        if os.environ.get("REQUIRE_GPU"):
            pytest.exit(str(error), returncode=1)
        pytest.skip(error.message)


def shipped(name, **sizes):
    """A schedule of the benchmarks, and its payload. `n4096=256` puts 256 in place of 4096."""
    text = (SCHEDULES / f"{name}.mlir").read_text()
    for old, new in sizes.items():
        text = text.replace(old[1:], str(new))
    return tfn.parse(text).transform()


def under_address_sanitizer(script):
    """Python must start with the sanitizer loaded, but the compiler that it starts need not."""
    names = ("libasan.so", "libstdc++.so")
    libraries = [subprocess.check_output([require("g++"), f"-print-file-name={name}"], text=True) for name in names]
    environment = os.environ | {
        "LD_PRELOAD": " ".join(map(str.strip, libraries)),
        "ASAN_OPTIONS": "detect_leaks=0",
        "CXX": "g++",
        "CXXFLAGS": "-fsanitize=address",
        "PYTHONPATH": os.pathsep.join(sys.path),
    }
    command = [sys.executable, "-c", f"import os; del os.environ['LD_PRELOAD']\n{script}"]
    return subprocess.run(command, env=environment, capture_output=True, text=True, timeout=600)


def use_compiler(monkeypatch, folder, first_line):
    """The real one, behind a line of shell."""
    require("c++")
    (folder / "compiler").write_text(f'{first_line}\nexec c++ "$@"\n')
    monkeypatch.setenv("CXX", f"sh '{folder}/compiler'")


def whole(*shape, dtype=np.float32):
    return np.random.default_rng(shape).integers(-3, 4, shape).astype(dtype)
