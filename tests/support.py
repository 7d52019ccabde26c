"""Helpers that all tests share."""

import os
import shutil
import subprocess

import pytest


def require(program):
    """The program's path. Without it a test is skipped, except under CI, where everything must run."""
    path = shutil.which(program)
    if not path:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{program} is not installed")
    return path


def mlir_opt(text, *flags):
    done = subprocess.run([require("mlir-opt-22"), *flags], input=text, capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, f"{done.stderr[:3000]}\n{text[:6000]}"
    return done.stdout
