"""Text from a terminal, PowerShell or a CI job reads as the clean text does."""

import re
import textwrap

import pytest
from dump_samples import BOTH, MATMUL, fused_matmul, real_log

import tilefuse_nb as tfn

RECORD = """At line:1 char:1
+ mlir-opt matmul.mlir --transform-interpreter --mlir-print-ir-before-a ...
+ ~~~~~~~~~~~~~~~~~~~~~~~~~~~~~~~~~~~~~~~~~~~~~~~~~~~~~~~~~~~~~~~~~~~~~
    + CategoryInfo          : NotSpecified: (// -----// IR D...ter) //----- //:String) [], RemoteException
    + FullyQualifiedErrorId : NativeCommandError
\x20
"""
TYPO = MATMUL.replace("linalg.fill", "linalg.fil")


def coloured(text):
    return re.sub(r"\w+", "\x1b[1;38;5;208m\\g<0>\x1b(B\x1b[m", text)


def stamped(stamp):
    return lambda text: "".join(stamp + line for line in text.splitlines(keepends=True))


def from_powershell(text, width=1000, record=RECORD):
    def wrapped(line):
        return textwrap.wrap(line, width, drop_whitespace=False, break_on_hyphens=False) or [""]

    first, *rest = [wrapped(line) for line in f".\\mlir-opt.exe : {text}".splitlines()]
    return "\r\n".join([*first, *record.splitlines(), *(piece for line in rest for piece in line), ""])


@pytest.fixture(scope="module")
def clean():
    return real_log(fused_matmul(4, 3, 4), "--transform-interpreter", "--canonicalize", *BOTH, output=False)


@pytest.mark.parametrize(
    "capture",
    [
        pytest.param(coloured, id="colours"),
        pytest.param(lambda text: text.replace("\n", "\r\r\n"), id="two terminals"),
        pytest.param(lambda text: f"mlir-opt : {text}", id="prefix"),
        pytest.param(lambda text: text.replace(" ", "\N{NO-BREAK SPACE}"), id="web page"),
        pytest.param(from_powershell, id="PowerShell"),
        pytest.param(lambda text: from_powershell(text, 119), id="wrapped"),
        pytest.param(lambda text: from_powershell(text, 61), id="wrapped headings"),
        pytest.param(
            lambda text: from_powershell(text, record=RECORD.replace("At line:1 char", "In Zeile:1 Zeichen")),
            id="German",
        ),
        pytest.param(stamped("2025-03-04T05:06:07.1234567Z "), id="GitHub"),
        pytest.param(stamped("2025-03-04T05:06:07.123456Z 01E "), id="GitLab"),
        pytest.param(stamped("[05:06:07] "), id="Jenkins"),
    ],
)
def test_a_captured_log_gives_the_same_result(clean, capture):
    text = capture(clean)
    log, expected = tfn.read_log(text), tfn.read_log(clean)
    assert re.sub(r"line \d+", "", str(log)) == re.sub(r"line \d+", "", str(expected))
    headings = [number for number, line in enumerate(text.split("\n"), 1) if "Dump" in line]
    assert [step.line for step in log.steps] == headings and log.culprit is log.steps[1]


@pytest.mark.parametrize(
    ("capture", "line", "column"),
    [(coloured, 4, 11), (from_powershell, 10, 11), (stamped("[05:06:07] "), 4, 22)],
)
def test_an_error_points_where_the_user_sees_it(capture, line, column):
    assert str(tfn.parse(capture(MATMUL))) == MATMUL
    with pytest.raises(tfn.Error, match="Did you mean") as caught:
        tfn.parse(capture(TYPO))
    assert (caught.value.line, caught.value.column) == (line, column)


def test_a_coloured_script():
    script = '%mm = match ops{["linalg.matmul"]} in %root\ntile_using_forall %mm tile_sizes [4, 3]'
    program = tfn.parse(MATMUL)
    assert str(program.transform(coloured(script))) == str(program.transform(script)) != MATMUL
