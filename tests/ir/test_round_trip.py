"""MLIR reads what we print as the program that we read."""

import pytest
from ir_support import GENERIC, assert_mlir_reads_alike, programs, read, reprint
from support import mlir_each

from tilefuse_nb.ir.text.printer import print_op

PROGRAMS = list(programs("programs").values())
FORMS = {
    "custom": (),
    "generic": ("--mlir-print-op-generic",),
    "with locations": ("--mlir-print-debuginfo",),
    "generic, with locations in place": (*GENERIC, "--mlir-print-debuginfo"),
    "with hex constants": ("--mlir-print-elementsattrs-with-hex-if-larger=1",),
}


def test_programs_as_people_write_them():
    assert_mlir_reads_alike([reprint(text) for text in PROGRAMS], PROGRAMS)


@pytest.mark.parametrize("form", FORMS)
def test_programs_as_mlir_prints_them(form):
    printed = mlir_each(PROGRAMS, *FORMS[form])
    assert_mlir_reads_alike([reprint(text) for text in printed], printed)


def test_printing_again_changes_nothing():
    for text in map(reprint, PROGRAMS):
        assert reprint(text) == text


@pytest.mark.parametrize(
    "save",
    [
        lambda text: text.replace("\n", "\r\n"),
        lambda text: text.replace("\n", "\r"),
        lambda text: "\ufeff" + text,
        lambda text: text.replace("  ", "\t"),
        lambda text: text.replace("  ", "\xa0\xa0"),
        lambda text: text.replace("\n", ' // a "remark> with {brackets\n'),
    ],
    ids=["CRLF", "CR", "BOM", "tabs", "no-break spaces", "comments"],
)
def test_what_editors_add_makes_no_difference(save):
    for text in PROGRAMS:
        assert reprint(save(text)).split() == reprint(text).split()


def test_names_are_kept():
    text = (
        "func.func @double(%price: f32) -> f32 {\n"
        "  %total = arith.addf %price, %price : f32\n"
        "  %7:2 = math.sincos %total : f32\n"
        "  return %7#1 : f32\n"
        "}\n"
    )
    assert reprint(text) == text


def test_values_that_come_to_share_a_name_are_told_apart():
    for text in PROGRAMS:
        module = read(text)
        for op in module.walk():
            for value in op.results + [argument for region in op.regions for argument in region.arguments]:
                value.name = "5"
        renamed = read(print_op(module))
        assert [op.name for op in renamed.walk()] == [op.name for op in module.walk()]


def test_resources_become_hex_constants():
    function = (
        "func.func @f() {{ %w = arith.constant {} : tensor<2xf32> %m = arith.constant {} : tensor<3xi1> return }}"
    )
    blobs = '{-# dialect_resources: { builtin: { w: "0x040000000000803F00000040", mask: "0x01000000010100" } } #-}'
    ours = reprint(function.format("dense_resource<w>", "dense_resource<mask>") + blobs)
    assert_mlir_reads_alike([ours], [function.format("dense<[1.0, 2.0]>", "dense<[true, true, false]>")])
