"""NVIDIA's compiler as a library, NVRTC. It needs no GPU, and tells what each kernel would use on one."""

from __future__ import annotations

import re
from typing import Any, NamedTuple

from tilefuse_nb import tab
from tilefuse_nb.backends.cuda.extras import extra_for_this_machine, has_cuda_12
from tilefuse_nb.errors import Error, count

ARCHITECTURE = "sm_80"  # an A100, where no GPU says otherwise


class Resources(NamedTuple):
    registers: int  # of one thread
    shared_bytes: int  # of one block, without any whose size depends on a `?`
    spill_bytes: int  # that a thread stores in memory for lack of registers
    stack_bytes: int  # of one thread: its spills, and its arrays that could not stay in registers

    def __str__(self) -> str:
        spills = f"{count(self.spill_bytes, 'byte')} of spills" if self.spill_bytes else "no spills"
        stack = f", {count(self.stack_bytes, 'byte')} of stack" if self.stack_bytes else ""
        return (
            f"{count(self.registers, 'register')}, {count(self.shared_bytes, 'byte')} of shared memory, {spills}{stack}"
        )


def resources(source: str) -> dict[str, Resources]:
    """By kernel, as the assembler reports them."""
    afresh = ["--no-cache"] if nvrtc_version() >= (12, 9) else []  # a cached build says nothing
    _, log = _compile(source, "CUBIN", ARCHITECTURE, "--ptxas-options=-v", *afresh)
    parts = re.split(r"Compiling entry function '(\w+)'", log)
    units = ("registers", "bytes smem", "bytes spill stores", "bytes stack frame")
    found = {name: Resources(*(_number(text, unit) for unit in units)) for name, text in zip(parts[1::2], parts[2::2])}
    return {name: found[name] for name in sorted(found, key=lambda name: source.find(f" {name}("))}


def ptx(source: str) -> str:
    return _compile(source, "PTX", ARCHITECTURE.replace("sm", "compute"))[0].rstrip(b"\0").decode()


def machine_code(source: str, architecture: str) -> bytes:
    return _compile(source, "CUBIN", architecture)[0]


def nvrtc_version() -> tuple[int, int]:
    _, major, minor = _nvrtc().nvrtcVersion()
    return major, minor


def architectures() -> list[int]:
    """That it compiles for: 80 is compute capability 8.0."""
    return sorted(_nvrtc().nvrtcGetSupportedArchs()[1])


def _number(report: str, unit: str) -> int:
    return int(found[1]) if (found := re.search(rf"(\d+) {unit}", report)) else 0


def _nvrtc() -> Any:
    tab.expect_computer("A count of registers", "NVRTC")
    try:
        from cuda.bindings import nvrtc

        nvrtc.nvrtcVersion()  # loads the library itself
    except (ImportError, RuntimeError) as error:
        if isinstance(error, RuntimeError) and has_cuda_12():
            missing = "nvidia-cuda-nvrtc-cu12"
        else:
            missing = f"'tilefuse-nb[{extra_for_this_machine() or 'nvrtc'}]'"
        hint = f"Run `pip install {missing}`. NVRTC needs no GPU, and the `cuda-sim` backend runs without it."
        raise Error("NVRTC, NVIDIA's compiler for CUDA, is not installed", hint=hint) from None
    return nvrtc


def _compile(source: str, product: str, architecture: str, *flags: str) -> tuple[bytes, str]:
    """The PTX or the CUBIN, and the compiler's log."""
    nvrtc = _nvrtc()
    _, program = nvrtc.nvrtcCreateProgram(source.encode(), b"kernel.cu", 0, [], [])

    def fetch(part: str) -> bytes:
        buffer = bytearray(getattr(nvrtc, f"nvrtcGet{part}Size")(program)[1])
        getattr(nvrtc, f"nvrtcGet{part}")(program, buffer)
        return bytes(buffer)

    try:
        options = [flag.encode() for flag in ("--std=c++17", f"--gpu-architecture={architecture}", *flags)]
        (status,) = nvrtc.nvrtcCompileProgram(program, len(options), options)
        log = fetch("ProgramLog").rstrip(b"\0").decode(errors="replace")
        if status != nvrtc.nvrtcResult.NVRTC_SUCCESS:
            errors = [line[:200] for line in log.splitlines() if "error" in line] or [status.name]
            message = "\n".join([f"NVRTC cannot compile the kernel for {architecture}:", *errors[:8]])
            raise Error(message, hint="The `cuda-sim` or the `numpy` backend may run it.")
        return fetch(product), log
    finally:
        nvrtc.nvrtcDestroyProgram(program)
