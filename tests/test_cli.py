"""The `tilefuse` command: what it prints, where, and with which exit code."""

import io
import re
import subprocess
import sys
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest

import tilefuse_nb as tfn
from tilefuse_nb.cli import main

T = "tensor<4x4xf32>"
LAYER = f"""func.func @main(%a: {T}, %b: {T}) -> {T} {{
  %zero = arith.constant 0.0 : f32
  %init = linalg.fill ins(%zero : f32) outs(%a : {T}) -> {T}
  %c = linalg.matmul ins(%a, %b : {T}, {T}) outs(%init : {T}) -> {T}
  return %c : {T}
}}
"""
TYPO = LAYER.replace("linalg.fill", "linalg.fil")
SWAPPED = LAYER.replace("ins(%a, %b", "ins(%b, %a")


def scripted(step):
    return f"""{LAYER}transform.named_sequence @__transform_main(%root: !transform.any_op) {{
  %mm = match ops{{["linalg.matmul"]}} in %root
  {step}
}}
"""


TILED = scripted("tile_using_forall %mm tile_sizes [2, 2]")
RACY = scripted("tile_using_forall %mm tile_sizes [0, 0, 2]")


def log_of(*dumps):
    """The input, and what each pass makes of it."""
    heading = "// -----// IR Dump {} Pass{} //----- //\n".format
    sides = enumerate(pairwise(dumps), 1)
    return "".join(f"{heading('Before', n)}{before}\n{heading('After', n)}{after}\n" for n, (before, after) in sides)


class Done(NamedTuple):
    code: int
    out: str
    err: str


@pytest.fixture
def tilefuse(tmp_path, monkeypatch, capsys):
    """Runs a command line. Each keyword is a file to write first."""
    monkeypatch.chdir(tmp_path)

    def run(line, **files):
        for name, text in files.items():
            Path(name).write_bytes(text.encode() if isinstance(text, str) else text)
        try:
            code = main(line.split())
        except SystemExit as exit:
            code = exit.code
        return Done(code, *capsys.readouterr())

    return run


def test_opt_runs_the_script_and_prints_only_the_payload(tilefuse):
    code, out, err = tilefuse("opt file", file=TILED)
    assert (code, err) == (0, "") and "scf.forall" in out and "transform." not in out
    a, b = np.arange(32, dtype=np.float32).reshape(2, 4, 4)
    assert np.array_equal(tfn.parse(out).run(a, b), a @ b)


def test_opt_without_a_script_prints_the_same_program(tilefuse):
    assert tilefuse("opt file", file=LAYER) == (0, LAYER, "")


def test_opt_reads_standard_input(tilefuse, monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(TYPO.encode())))
    assert tilefuse("opt -").err.startswith("<stdin>:3:11: error: ")


def test_an_error_has_a_place_a_caret_and_a_remedy(tilefuse):
    code, out, err = tilefuse("opt file", file=TYPO)
    place, excerpt, caret, hint = err.splitlines()
    assert (code, out) == (1, "") and place.startswith("file:3:11: error: ")
    assert excerpt[caret.index("^") :].startswith("linalg.fil ") and "Did you mean `linalg.fill`?" in hint


def test_force_applies_what_is_refused(tilefuse):
    refused, forced = tilefuse("opt file", file=RACY), tilefuse("opt --force file")
    assert refused[:2] == (1, "") and refused.err.startswith("file:9:3: error: ")
    assert forced.code == 0 and "scf.forall" in forced.out and forced.err.startswith("file:9:3: warning: ")


def test_opt_check_exits_as_check_does(tilefuse):
    right, wrong = tilefuse("opt --check file", file=TILED), tilefuse("opt --check --force file", file=RACY)
    assert right.code == 0 and right.err.startswith("Proved") and right.out == tilefuse("opt a", a=TILED).out
    assert wrong.code == 1 and "race" in wrong.err and "line 9" in wrong.err
    assert tilefuse("opt --check file", file="func.func @main() {\n  return\n}").code == 2


def test_a_pass_runs_after_the_script(tilefuse):
    plain, fused = tilefuse("opt file", file=TILED).out, tilefuse("opt --pass fuse-and-hoist --check file")
    assert plain.index("linalg.fill") < plain.index("scf.forall")
    assert fused.code == 0 and fused.out.index("linalg.fill") > fused.out.index("scf.forall")


@pytest.mark.parametrize("end", ["\n", "\r\n"])
def test_split_input_file_goes_on_after_an_error(tilefuse, end):
    text = "// -----\n".join([LAYER, TYPO, TILED]).replace("\n", end)
    code, out, err = tilefuse("opt --split-input-file file", file=text)
    first, second, third = out.split("// -----\n")
    assert (code, first, second) == (1, LAYER, "") and "scf.forall" in third
    assert err.startswith("file:10:11: error: ")


def test_opt_says_what_it_unwrapped(tilefuse):
    code, out, err = tilefuse("opt file", file=LAYER.replace("func.func", "util.func").replace("return", "util.return"))
    assert (code, out) == (0, LAYER) and err.startswith("note: unwrapped")


@pytest.mark.parametrize(
    ("line", "text"),
    [("opt file", TILED), ("opt file", TYPO), ("check file file", LAYER), ("check file", log_of(LAYER, SWAPPED))],
)
def test_a_file_as_an_editor_saves_it(tilefuse, line, text):
    assert tilefuse(line, file="\ufeff" + text.replace("\n", "\r\n")) == tilefuse(line, file=text)


@pytest.mark.parametrize(
    ("line", "text"),
    [
        ("opt file", TILED),
        ("opt file", TYPO),
        ("opt --split-input-file file", f"{LAYER}// -----\n{TYPO}"),
        ("check file file", LAYER),
        ("check --steps file", log_of(LAYER, SWAPPED, TYPO)),
    ],
)
def test_colour_codes_change_nothing(tilefuse, line, text):
    coloured = re.sub(r"[\w/-]+", "\x1b[0;1;32m\\g<0>\x1b[m\x1b[K", text)
    assert tilefuse(line, file=coloured) == tilefuse(line, file=text)


@pytest.mark.parametrize(
    ("after", "code", "words"),
    [
        (LAYER.replace("%c", "%product"), 0, "Proved"),
        (SWAPPED, 1, "Wrong: the values differ"),
        (LAYER.replace("f32", "f64"), 2, "Cannot tell"),
    ],
)
def test_check_of_two_files(tilefuse, after, code, words):
    done = tilefuse("check a b", a=LAYER, b=after)
    assert done.code == code and done.out.startswith(words) and not done.err


def test_check_takes_a_function_sizes_and_a_seed(tilefuse):
    dynamic = LAYER.replace("4x4", "?x?").replace("@main", "@open")
    assert tilefuse("check a b", a=LAYER + dynamic, b=SWAPPED + dynamic).code == 1
    code, out, _ = tilefuse("check a b --function open --size 7 --seed 5")
    assert code == 0 and "seed 5" in out and "%a 7x7" in out


def test_check_of_a_log(tilefuse):
    wrong = tilefuse("check log", log=log_of(LAYER, LAYER, SWAPPED, SWAPPED))
    assert wrong.code == 1 and re.findall(r"Pass\d", wrong.out) == ["Pass2"]
    right = tilefuse("check log", log=log_of(LAYER, LAYER.replace("%c", "%d")))
    assert right.code == 0 and "Checked 1 of 1 change." in right.out.splitlines()[0]
    unread = tilefuse("check --steps log", log=log_of(LAYER, LAYER.replace("tensor<", "memref<")))
    assert unread.code == 2 and unread.out.splitlines()[-1].startswith("line 9, @main, After Pass1: Cannot tell")


@pytest.mark.parametrize(
    ("line", "code", "words"),
    [
        ("opt missing", 1, "cannot read missing"),
        ("opt .", 1, "cannot read ."),
        ("opt bytecode", 1, "is MLIR bytecode"),
        ("check powershell", 2, "Set-Content -Encoding utf8"),
        ("check good missing", 2, "cannot read missing"),
        ("check good typo", 2, "typo:3:11: error: "),
        ("check good", 2, "not a pass log"),
        ("check good good --function other", 2, "no function @other"),
        ("check good good --size -1", 2, "whole numbers"),
        ("opt --pass unknown good", 2, "fuse-and-hoist"),
        ("", 2, "usage: tilefuse"),
    ],
)
def test_bad_input_is_one_message(tilefuse, line, code, words):
    done = tilefuse(line, good=LAYER, typo=TYPO, bytecode=b"ML\xefR\x0d", powershell=LAYER.encode("utf-16"))
    assert done[:2] == (code, "") and words in done.err


def test_the_installed_command_ends_quietly_when_its_reader_does(tmp_path):
    (file := tmp_path / "many.mlir").write_text(LAYER)
    command = [Path(sys.executable).with_name("tilefuse"), "opt", file]
    assert subprocess.run(command, capture_output=True, text=True).stdout == LAYER
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.close()
        assert process.stderr.read() == b""


@pytest.mark.parametrize("command", ["opt", "check", "check good"])
@pytest.mark.parametrize(
    "name, content, words",
    [
        ("empty.mlir", b"", "empty.mlir is empty"),
        ("blank.log", b"\xef\xbb\xbf\r\n", "blank.log is empty"),
        ("net.onnx", b"\x08\x08\x12\x07pytorch\xff", "iree-import-onnx"),
        ("code.mlirbc", b"ML\xefR\x0d", "is MLIR bytecode"),
        ("failed.log", b"a.mlir:3:5: error: use of undeclared SSA value name\n  %r = f(%x\n  ^\n", "an error message"),
        ("typo.log", b"mlir-opt: Unknown command line argument '--cze'.  Try: 'mlir-opt --help'\n", "an error message"),
        ("absent.log", b"sh: 1: mlir-opt: not found\n", "an error message"),
    ],
)
def test_a_file_that_holds_no_ir_is_told_what_it_is(tilefuse, command, name, content, words):
    Path(name).write_bytes(content)
    Path("good").write_text(LAYER)
    done = tilefuse(f"{command} {name}")
    assert done.code and words in done.err and not done.out


@pytest.mark.parametrize("line", ["check layer {} layer", "opt {} tiled --check", "check passes {}"])
@pytest.mark.usefixtures("no_proofs")
def test_the_hint_for_a_limit_is_a_flag_that_lifts_it(tilefuse, line):
    tiled = str(tfn.parse(TILED).transform())
    for name, text in {"layer": LAYER, "tiled": TILED, "passes": log_of(LAYER, tiled)}.items():
        Path(name).write_text(text)
    refused = tilefuse(line.format("--work 10"))
    assert refused.code == 2
    assert tilefuse(line.format(re.search(r"`(--work \w+)`", refused.out + refused.err)[1])).code == 0
