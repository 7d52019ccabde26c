"""Each NVRTC that users have makes wide loads and stores of our vectors, and names what it cannot compile for."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from backend_support import SCHEDULES, require_nvrtc
from support import require
from test_cuda_kernels import IN_WARPGROUPS, in_blocks

import tilefuse_nb as tfn

# A process can have only one NVRTC, and NVIDIA's bindings take the one that is loaded already.
COMPILE = """
import ctypes, json, sys
for library in sys.argv[1:]:
    ctypes.CDLL(library)
from tilefuse_nb import Error
from tilefuse_nb.backends.cuda import cupy_device, resources
sources = json.load(sys.stdin)
try:
    volta = resources.machine_code(sources["warpgroups"], cupy_device._architecture(70))[1:4].decode()
except Error as error:
    volta = str(error)
print(json.dumps({
    "version": resources.nvrtc_version(),
    "volta": volta,
    "ptx": {name: resources.ptx(source) for name, source in sources.items()},
    "matmul": [*resources.resources(sources["matmul f32"]).values()],
}))
"""
BYTES = {"matmul f32": 16, "chain f32": 16, "transpose f32": 16, "transpose f64": 16, "transpose f16": 8}
BYTES |= {"transpose i8": 4}


@pytest.fixture(scope="module")
def sources():
    require("c++")
    programs = {"warpgroups": in_blocks(24, 24, IN_WARPGROUPS)}
    for name in BYTES:
        schedule, element = name.split()
        programs[name] = tfn.parse((SCHEDULES / f"gpu_{schedule}.mlir").read_text().replace("f32", element)).transform()
    return {name: program.compile("cuda-sim").source for name, program in programs.items()}


@pytest.fixture(scope="module", params=["installed", "12.8", "12.9"])
def compiled(request):
    require_nvrtc()
    libraries = [*Path(sys.prefix).glob(f"nvrtc-{request.param}/nvidia/cuda_nvrtc/lib/libnvrtc.so.12")]
    if not libraries and request.param != "installed":
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"run `make .venv/nvrtc-{request.param}`")
    text = json.dumps(request.getfixturevalue("sources"))
    done = subprocess.run([sys.executable, "-c", COMPILE, *libraries], input=text, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    found = json.loads(done.stdout)
    assert request.param in ("installed", ".".join(map(str, found["version"])))
    return found


def test_every_load_and_store_is_wide(compiled):
    for name, width in BYTES.items():
        moves = re.findall(
            r"\b(?:ld|st)\.(?:global|shared|local)(?:\.nc)?(?:\.v(\d))?\.[a-z](\d+)", compiled["ptx"][name]
        )
        assert {int(lanes or 1) * int(bits) // 8 for lanes, bits in moves} == {width}, name


def test_the_matmul_keeps_its_tile_in_registers(compiled):
    ((registers, *memory),) = compiled["matmul"]
    assert registers > 64 and memory == [4 * (64 * 16 + 16 * 128), 0, 0]


def test_a_warpgroup_waits_for_128_threads(compiled):
    assert re.search(r"barrier\.sync\s+%r\d+, 128;", compiled["ptx"]["warpgroups"])


def test_a_v100_gets_code_from_cuda_12_and_is_sent_there_by_13(compiled):
    if compiled["version"][0] == 12:
        assert compiled["volta"] == "ELF"
    else:
        assert re.search(r"(?s)7\.0, is too old for NVRTC 13.*tilefuse-nb\[cuda12\]", compiled["volta"])
