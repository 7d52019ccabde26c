"""Which of the two CUDA extras suits this machine. The Makefile runs this before anything is installed."""

from __future__ import annotations

import re
import subprocess
import sys
from importlib import metadata

_FIRST_DRIVER, _FIRST_GPU = 580, (7, 5)  # that CUDA 13 works with


def extra_for_this_machine() -> str | None:
    """`cuda` or `cuda12`; None if `nvidia-smi` lists no GPU."""
    command = ["nvidia-smi", "--query-gpu=driver_version,compute_cap", "--format=csv,noheader"]
    try:
        listed = subprocess.run(command, capture_output=True, text=True, timeout=60).stdout
    except (OSError, subprocess.TimeoutExpired):
        return None
    gpus = [[*map(int, gpu)] for gpu in re.findall(r"^(\d+)[\d.]*, *(\d+)\.(\d+)", listed, re.MULTILINE)]
    is_new = all(driver >= _FIRST_DRIVER and (major, minor) >= _FIRST_GPU for driver, major, minor in gpus)
    return None if not gpus else "cuda" if is_new else "cuda12"


def has_cuda_12() -> bool:
    """Whether its bindings are installed, as on Colab. The `cuda` and `nvrtc` extras would replace them."""
    return any(bindings.version.startswith("12.") for bindings in metadata.distributions(name="cuda-bindings"))


if __name__ == "__main__":
    print(extra_for_this_machine() or sys.exit("`nvidia-smi` lists no GPU here. Install NVIDIA's driver first."))
