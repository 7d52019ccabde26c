"""`tilefuse doctor`, and `make gpu`. check_wheel.sh runs the doctor of the installed wheel."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from support import require

from tilefuse_nb import doctor
from tilefuse_nb.backends.cuda.extras import extra_for_this_machine
from tilefuse_nb.cli import main

ROOT = Path(__file__).parents[2]


def program(path, text):
    path.write_text(f"#!/bin/sh\n{text}\n")
    path.chmod(0o755)
    return path


@pytest.fixture
def with_gpus(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    return lambda listed: program(tmp_path / "nvidia-smi", f"printf '{listed}\\n'")


def report(monkeypatch, capsys, *backends):
    monkeypatch.setattr(doctor, "BACKENDS", backends)
    return main(["doctor"]), capsys.readouterr().out


def test_a_missing_compiler_is_no_failure(monkeypatch, capsys):
    monkeypatch.setenv("CXX", "no-such-compiler")
    code, printed = report(monkeypatch, capsys, "numpy", "cpu")
    assert code == 0 and re.search(r"(?s)numpy +works +5 of 5 .*cpu +missing .*apt install g\+\+", printed)


@pytest.mark.parametrize(
    ("value", "says"),
    [("-1", "an exponential: 333 of 333 elements are wrong"), ("(__builtin_trap(), 0)", "crashed")],
)
def test_a_compiler_that_builds_wrong_code_is_one(monkeypatch, capsys, tmp_path, value, says):
    spoil = f"sed 's/= expf([^()]*)/= {value}/'"
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setenv("CXX", str(program(tmp_path / "spoiler", f'{spoil} | exec {require("c++")} "$@"')))
    code, printed = report(monkeypatch, capsys, "cuda-sim")
    assert code == 1 and re.search(r"cuda-sim +WRONG", printed) and says in printed


@pytest.mark.parametrize(
    ("listed", "extra"),
    [
        ("580.65.06, 9.0", "cuda"),
        ("595.10, 12.0", "cuda"),
        ("550.54.15, 7.5", "cuda12"),  # the driver is for CUDA 12
        ("580.65.06, 8.0\\n580.65.06, 7.0", "cuda12"),  # one is a V100
        ("No devices were found", None),
    ],
)
def test_the_extra_suits_the_driver_and_every_gpu(with_gpus, listed, extra):
    with_gpus(listed)
    assert extra_for_this_machine() == extra


@pytest.mark.slow
def test_make_gpu_fails_where_there_is_no_gpu(with_gpus, tmp_path):
    with_gpus("No devices were found")
    for target, says in (("gpu", "lists no GPU"), ("gpu-installed", "the `cuda` backend")):
        command = [require("make"), target, f"PYTHON={sys.executable}", f"VENV={tmp_path / 'env'}"]
        environment = os.environ | {"CUDA_VISIBLE_DEVICES": ""}
        done = subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True)
        assert done.returncode and says in done.stdout + done.stderr
