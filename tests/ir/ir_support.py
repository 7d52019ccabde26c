"""Reading and printing, by us and by MLIR."""

import subprocess
from pathlib import Path

from support import require

import tilefuse_nb as tfn
from tilefuse_nb import ir
from tilefuse_nb.ir.dialects.transform import ANY_OP

SEPARATOR = "// -----\n"
GENERIC = ("--mlir-print-op-generic", "--mlir-print-local-scope")


def programs(folder):
    """The pieces of every file in a folder beside this one, by file and number."""
    files = sorted((Path(__file__).parent / folder).glob("*.mlir"))
    return {f"{file.stem}-{n}": text for file in files for n, text in enumerate(file.read_text().split(SEPARATOR))}


def read(text):
    """The module itself, with any script still in it."""
    return ir.read_module(ir.source(text, "input"))


def read_short_script(text):
    return ir.read_module(ir.source(text, "input"), handles={"root": ANY_OP})


def reprint(text):
    return str(tfn.parse(text))


def mlir_each(texts, *flags):
    """What one run of MLIR prints for each text, or None where it rejects the text."""
    command = [require("mlir-opt-22"), "--split-input-file", *flags]
    done = subprocess.run(command, input=("\n" + SEPARATOR).join(texts), capture_output=True, text=True)
    printed = done.stdout.split(SEPARATOR)
    assert len(printed) == len(texts), done.stderr
    return [text.strip() or None for text in printed]


def assert_mlir_reads_alike(ours, expected):
    readings = mlir_each([*ours, *expected], *GENERIC)
    for text, reading, wanted in zip(ours, readings, readings[len(ours) :]):
        assert wanted, f"MLIR rejects what was expected for:\n{text}"
        assert reading == wanted, text
