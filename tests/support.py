"""What all tests share: finding outside programs, and running MLIR."""

import importlib
import os
import shutil
import subprocess

import pytest

SEPARATOR = "// -----\n"


def require(program):
    """The program's path. Without it a test is skipped, except under CI, where everything must run."""
    path = shutil.which(program)
    if not path:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{program} is not installed")
    return path


def require_package(name):
    """The package, imported. As with `require`, only CI insists on it."""
    return importlib.import_module(name) if os.environ.get("CI") else pytest.importorskip(name)


def mlir_opt(text, *flags):
    done = subprocess.run([require("mlir-opt-22"), *flags], input=text, capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, f"{done.stderr[:3000]}\n{text[:6000]}"
    return done.stdout


def mlir_each(texts, *flags):
    """What MLIR prints for each text, or None where it fails. Starting it is slow, so one run takes them all."""
    command = [require("mlir-opt-22"), "--split-input-file", *flags]
    done = subprocess.run(command, input=f"\n{SEPARATOR}".join(texts), capture_output=True, text=True, timeout=120)
    if done.returncode < 0:  # a crash takes the other texts with it
        half = len(texts) // 2
        return mlir_each(texts[:half], *flags) + mlir_each(texts[half:], *flags) if half else [None]
    printed = [text.strip() or None for text in done.stdout.split(SEPARATOR)]
    assert len(printed) == len(texts), done.stderr
    return printed
