"""Reading and printing, by us and by MLIR."""

from pathlib import Path

import pytest
from support import SEPARATOR, mlir_each

import tilefuse_nb as tfn
from tilefuse_nb import ir
from tilefuse_nb.ir.dialects.transform import ANY_OP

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


def assert_refused(reader, marked, words):
    before = marked.partition("‸")[0].split("\n")
    with pytest.raises(tfn.Error) as caught:
        reader(marked.replace("‸", ""))
    error = caught.value
    assert (error.line, error.column) == (len(before), len(before[-1]) + 1), str(error)
    assert [word for word in words if word not in f"{error.message} {error.hint}"] == [], str(error)


def reprint(text):
    return str(tfn.parse(text))


def assert_mlir_reads_alike(ours, expected):
    readings = mlir_each([*ours, *expected], *GENERIC)
    for text, reading, wanted in zip(ours, readings, readings[len(ours) :]):
        assert wanted, f"MLIR rejects what was expected for:\n{text}"
        assert reading == wanted, text
