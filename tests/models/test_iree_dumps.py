"""IREE's wrappers come off, and what is left computes what the dump did."""

import numpy as np
import pytest
from dump_samples import BLOB, DYNAMIC, RESHAPED, SLICED, bound, executable, model, subspan
from support import mlir_opt

import tilefuse_nb as tfn


def floats(*numbers):
    return np.array(numbers, np.float32)


def test_loads_and_stores_are_slices_of_the_bindings_in_order():
    program = tfn.parse(SLICED)
    assert program.run(floats(10, 11, 12, 13, 14, 15), floats(1, 2), floats(5, 6, 7, 8)).tolist() == [5, 9, 11, 8]
    assert list(map(str, program.notes)) == [
        "note: unwrapped the compiler's dump: 3 bindings became arguments; 1 written binding became a result; "
        "dropped the executable's shell"
    ]


def test_a_size_in_halves_is_the_size_of_its_tensor():
    program = tfn.parse(DYNAMIC)
    assert program.run(floats(1, 2, 3), floats(0, 0, 0)).tolist() == [1, 4, 9]
    assert "mapping = [#gpu.block<x>]" in str(program)


def test_reshaped_buffers_keep_their_elements_in_order():
    assert tfn.parse(RESHAPED).run(floats(1, 2, 3, 4, 5, 6), np.zeros((3, 2), "f")).tolist() == [[1, 2], [3, 4], [5, 6]]


def test_other_push_constants_are_the_first_arguments_but_a_log_drops_those_that_only_place_a_binding():
    pushed = "%at = hal.interface.constant.load ordinal(0) : i32\n%offset = arith.index_castui %at : i32 to index\n%a ="
    placed = SLICED.replace("%a =", pushed).replace("offset(%c64)", "offset(%offset)")
    assert "@kernel(%at: i32, %a: tensor<6xf32>, %b: tensor<2xf32>, %out: tensor<4xf32>)" in str(tfn.parse(placed))
    (step,) = tfn.read_log(f"// -----// IR Dump Before CSE (cse) //----- //\n{placed}\n").steps
    assert "@kernel(%a: tensor<6xf32>, %b: tensor<2xf32>, %out: tensor<4xf32>)" in str(step.program)
    program = tfn.parse(SLICED.replace("%a =", pushed).replace("offsets = [1]", "offsets = [%offset]"))
    assert "@kernel(%at: i32, %a: tensor<6xf32>, %b: tensor<2xf32>, %out: tensor<4xf32>)" in str(program)


def test_a_load_sees_an_earlier_store_through_another_name():
    type, box = bound("2xf32", "readwrite"), "offsets = [0], sizes = [2], strides = [1]"
    text = executable(f"""
        {subspan("%a", 0, type)}
        {subspan("%b", 0, type)}
        %0 = flow.dispatch.tensor.load %a, {box} : {type} -> tensor<2xf32>
        %1 = arith.addf %0, %0 : tensor<2xf32>
        flow.dispatch.tensor.store %1, %a, {box} : tensor<2xf32> -> {type}
        %2 = flow.dispatch.tensor.load %b, {box} : {type} -> tensor<2xf32>
        %3 = arith.mulf %2, %0 : tensor<2xf32>
        flow.dispatch.tensor.store %3, %b, {box} : tensor<2xf32> -> {type}""")
    assert tfn.parse(text).run(floats(1, 3)).tolist() == [2, 18]


@pytest.mark.parametrize(
    "text",
    [
        model("arith.constant dense_resource<w> : tensor<2xf32>", after=BLOB),
        model("util.global.load @w : tensor<2xf32>", "util.global private @w = dense<[1.0, 2.0]> : tensor<2xf32>"),
    ],
    ids=["blob", "global"],
)
def test_weights_in_the_text_stay_constants(text):
    assert tfn.parse(text).run(floats(10, 20)).tolist() == [9, 18]


@pytest.mark.parametrize("name", ["__elided__", "torch_tensor_2"])
def test_weights_that_are_left_out_become_arguments(name):
    program = tfn.parse(model(f"arith.constant dense_resource<{name}> : tensor<2xf32>"))
    assert program.run(floats(10, 20), floats(3, 4)).tolist() == [7, 16]
    assert "1 elided constant" in str(program.notes[0])


def test_a_large_constant_is_cut_on_screen_and_whole_in_the_program():
    weights = np.arange(4096, dtype=np.float32)
    constant = f'arith.constant dense<"0x{weights.tobytes().hex()}"> : tensor<2xf32>'
    program = tfn.parse(model(constant).replace("<2xf32>", "<4096xf32>"))
    assert len(program._repr_mimebundle_()["text/plain"]) < 1000 > len(program.summary())
    assert np.array_equal(tfn.parse(str(program)).run(weights * 3), weights * 2)


def test_mlir_reads_what_is_left():
    for program in (tfn.parse(SLICED), tfn.parse(DYNAMIC), tfn.example("attention")):
        assert mlir_opt(str(program)).count("func.func") == 1


def test_a_dump_as_an_editor_saves_it():
    saved = "\ufeff" + DYNAMIC.replace("  ", "\t").replace("\n", " // note\r\n")
    assert str(tfn.parse(saved)) == str(tfn.parse(DYNAMIC))


def test_plain_mlir_has_no_note():
    assert tfn.parse(str(tfn.parse(SLICED))).notes == ()


@pytest.mark.parametrize(
    ("op", "words"),
    [
        ("iree_linalg_ext.sort dimension(0) outs(%x : tensor<2xf32>)", "`iree_linalg_ext.sort`.*IREE's own compute"),
        ("iree_linalg_ext.attention {a = [<b>]} ins(%x)", "`iree_linalg_ext.attention`.*decompose-attention"),
        ("iree_codegen.inner_tiled ins(%x) outs(%x)", "`iree_codegen.inner_tiled`.*matrix instruction"),
        ("flow.dispatch @a::@b(%x) : (tensor<2xf32>) -> tensor<2xf32>", "`flow.dispatch`.*Paste one dispatch"),
        ("stream.cmd.fill %x[%x for %x] : i32", "`stream.cmd.fill`.*Paste one dispatch"),
        ("hal.element_type<f32> : i32", "`hal.element_type.*Paste one dispatch"),
        ("torch.aten.relu %x : !torch.vtensor<[2],f32>", "`torch.aten.relu`.*--compile-to=input"),
        ("util.global.load @state : tensor<2xf32>", "@state may change between calls"),
        ("tensor.empty(] : tensor<2xf32>", r"expected `\)`"),
    ],
)
def test_refusals_name_the_cause(op, words):
    with pytest.raises(tfn.Error, match="(?s)" + words) as caught:
        tfn.parse(model(op, "util.global private mutable @state : tensor<2xf32>"))
    assert caught.value.line == 4


@pytest.mark.parametrize(
    "text", [SLICED, DYNAMIC, RESHAPED, model("arith.constant dense_resource<w> : tensor<2xf32>", after=BLOB)]
)
def test_a_dump_with_a_word_missing_is_read_or_refused(text):
    words, refused = text.replace("\n", " \n").split(" "), 0
    present = [number for number, word in enumerate(words) if word.strip()]
    for number in present:
        try:
            tfn.parse(" ".join(words[:number] + words[number + 1 :]))
        except tfn.Error:
            refused += 1
    assert refused > len(present) / 2
