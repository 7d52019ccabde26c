"""Ops on tensors, against MLIR where it can run them and against NumPy where it cannot."""

import numpy as np
import pytest
from interpreter_support import assert_like_mlir, function, numbers, run, spelt_out
from mlir_runner import dtype_for, run_with_mlir

import tilefuse_nb as tfn
from tilefuse_nb.ir.dialects.named_ops import ELEMENTWISE, NAMED_OPS

X = numbers((4, 6))
AS_FLOAT = "%n = arith.index_cast {} : index to i32\n%f = arith.sitofp %n : i32 to f32"
# An op on %x, or on %y, which is the same with `?` for its sizes; the type of its result; and the result.
TENSOR_OPS = [
    ("tensor.extract_slice %x[1, 1] [2, 3] [2, 2] : <4x6xf32> to <2x3xf32>", "<2x3xf32>", X[1::2, 1::2]),
    ("tensor.extract_slice %x[%c2, 5] [1, %c3] [1, -2] : <4x6xf32> to <?xf32>", "<?xf32>", X[2, ::-2]),
    ("tensor.extract_slice %y[9, 0] [%c0, 6] [1, 1] : <?x?xf32> to <?x6xf32>", "<?x6xf32>", X[:0]),
    ("tensor.extract_slice %x[3, 2] [1, 1] [1, 1] : <4x6xf32> to <f32>", "<f32>", X[3, 2]),
    ("tensor.extract %y[%c3, %c1] : <?x?xf32>", "f32", X[3, 1]),
    ("tensor.insert %s into %x[%c0, %c0] : <4x6xf32>", "<4x6xf32>", np.append(9, X.flat[1:]).reshape(4, 6)),
    ("tensor.insert_slice %x into %y[3, 0] [4, 6] [-1, 1] : <4x6xf32> into <?x?xf32>", "<?x?xf32>", X[::-1]),
    ("tensor.dim %y, %c1 : <?x?xf32>", "index", 6),
    ("tensor.rank %y : <?x?xf32>", "index", 2),
    ("tensor.cast %y : <?x?xf32> to <4x?xf32>", "<4x?xf32>", X),
    ("tensor.collapse_shape %y [[0, 1]] : <?x?xf32> into <?xf32>", "<?xf32>", X.ravel()),
    (
        "tensor.expand_shape %y [[0], [1, 2]] output_shape [%c4, %c2, 3] : <?x?xf32> into <?x?x3xf32>",
        "<?x?x3xf32>",
        X.reshape(4, 2, 3),
    ),
    ("tensor.expand_shape %z [] output_shape [1, 1] : <f32> into <1x1xf32>", "<1x1xf32>", [[9]]),
    ("tensor.reshape %x(%shape) : (<4x6xf32>, <2xi32>) -> <?x?xf32>", "<?x?xf32>", X.reshape(8, 3)),
    ("tensor.concat dim(1) %x, %y : (<4x6xf32>, <?x?xf32>) -> <4x?xf32>", "<4x?xf32>", np.hstack([X, X])),
    ("tensor.splat %s[%c2] : <?x3xf32>", "<?x3xf32>", np.full((2, 3), 9)),
    ("tensor.from_elements %c1, %c2, %c3, %c4 : <2x2xindex>", "<2x2xindex>", [[1, 2], [3, 4]]),
    ("tensor.from_elements %s : <f32>", "<f32>", 9),
    ("tensor.empty(%c2) : <?xf32>", "<?xf32>", [np.nan, np.nan]),
    ("bufferization.alloc_tensor() copy(%x) : <4x6xf32>", "<4x6xf32>", X),
    ("bufferization.materialize_in_destination %x in %x : (<4x6xf32>, <4x6xf32>) -> <4x6xf32>", "<4x6xf32>", X),
    (
        "tensor.generate %c6 { ^bb0(%i: index, %j: index): %e = tensor.extract %x[%j, %i] : <4x6xf32>\n"
        "tensor.yield %e : f32 } : <?x4xf32>",
        "<?x4xf32>",
        X.T,
    ),
    (
        f"tensor.pad %y low[1, %c0] high[%c2, 1] {{ ^bb0(%i: index, %j: index): {AS_FLOAT.format('%i')}\n"
        "tensor.yield %f : f32 } : <?x?xf32> to <?x?xf32>",
        "<?x?xf32>",
        np.block([[np.zeros((1, 7))], [X, np.c_[1:5]], [np.full((1, 7), 5)], [np.full((1, 7), 6)]]),
    ),
    (
        "linalg.softmax dimension(0) ins(%y : <?x?xf32>) outs(%y : <?x?xf32>) -> <?x?xf32>",
        "<?x?xf32>",
        np.exp(X) / np.exp(X).sum(0),
    ),
    (
        "linalg.pack %x padding_value(%s : f32) outer_dims_perm = [1, 0] inner_dims_pos = [1, 0] inner_tiles = [%c4, 2]"
        " into %p : <4x6xf32> -> <2x2x?x2xf32>",
        "<2x2x?x2xf32>",
        np.pad(X, [(0, 0), (0, 2)], constant_values=9).reshape(2, 2, 2, 4).transpose(2, 0, 3, 1),
    ),
    (
        "linalg.unpack %x inner_dims_pos = [0] inner_tiles = [6] into %flat : <4x6xf32> -> <21xf32>",
        "<21xf32>",
        X.flat[:21],
    ),
    ("linalg.transpose ins(%x : <4x6xf32>) outs(%t : <6x4xf32>) permutation = [1, 0]", "<6x4xf32>", X.T),
    ("linalg.broadcast ins(%z : <f32>) outs(%t : <6x4xf32>) dimensions = [0, 1]", "<6x4xf32>", np.full((6, 4), 9)),
    ("linalg.reduce { arith.addf } ins(%y : <?x?xf32>) outs(%z : <f32>) dimensions = [0, 1]", "<f32>", X.sum() + 9),
    ("linalg.reduce { arith.mulf } ins(%none : <0xf32>) outs(%z : <f32>) dimensions = [0]", "<f32>", 9),
    ("linalg.softmax dimension(0) ins(%none : <0xf32>) outs(%none : <0xf32>) -> <0xf32>", "<0xf32>", []),
    ("linalg.dot ins(%none, %none : <0xf32>, <0xf32>) outs(%z : <f32>) -> <f32>", "<f32>", 9),
    ("linalg.exp ins(%z : <f32>) outs(%z : <f32>) -> <f32>", "<f32>", np.exp(9)),
    ("linalg.map { arith.mulf } ins(%x, %x : <4x6xf32>, <4x6xf32>) outs(%x : <4x6xf32>)", "<4x6xf32>", X * X),
    ("math.erf %none : <0xf32>", "<0xf32>", []),
]
AT_HAND = """%s = arith.constant 9.0 : f32
%z = arith.constant dense<9.0> : <f32>
%shape = arith.constant dense<[8, 3]> : <2xi32>
%p = tensor.empty(%c4) : <2x2x?x2xf32>
%flat = tensor.empty() : <21xf32>
%t = tensor.empty() : <6x4xf32>
%none = tensor.empty() : <0xf32>
"""


def with_operands(line, type):
    return function("%x: <4x6xf32>, %y: <?x?xf32>", f"{AT_HAND}%r = {line}", f"%r : {type}")


@pytest.mark.parametrize(("line", "type", "want"), TENSOR_OPS, ids=[case[0].split()[0] for case in TENSOR_OPS])
def test_tensor_ops(line, type, want):
    (found,) = run(with_operands(line, type), [X, np.asfortranarray(X)])
    assert found.shape == np.shape(want)
    np.testing.assert_allclose(found, want, rtol=1e-6)


@pytest.mark.parametrize(
    ("line", "type", "words"),
    [
        ("tensor.extract %y[%c4, %c1] : <?x?xf32>", "f32", r"reaches %y\[4, 1\]"),
        ("tensor.extract_slice %y[0, 2] [1, 3] [1, 2] : <?x?xf32> to <3xf32>", "<3xf32>", r"reaches %y\[0, 6\]"),
        ("tensor.insert_slice %y into %x[0, 0] [%c2, %c6] [1, 1] : <?x?xf32> into <4x6xf32>", "<4x6xf32>", "sizes"),
        ("tensor.cast %y : <?x?xf32> to <5x?xf32>", "<5x?xf32>", "would have the shape"),
        ("linalg.matmul ins(%y, %y : <?x?xf32>, <?x?xf32>) outs(%y : <?x?xf32>) -> <?x?xf32>", "<?x?xf32>", "`k`"),
    ],
)
def test_an_op_with_no_meaning_is_an_error_at_its_line(line, type, words):
    with pytest.raises(tfn.Error, match=words) as caught:
        run(with_operands(line, type), [X, X])
    assert caught.value.line == 18


def named_case(name, source, target):
    """The op's text, and each operand's shape and element type. Loops differ in length, and windows are spaced."""
    row = NAMED_OPS[name]
    if not row.subscripts:
        ins = [((), target)] if name == "linalg.fill" else [((2, 3), target)] * ELEMENTWISE.get(row.body, 1)
        ins[0] = ((2, 3), {"select": "i1", "copy": source}[row.body]) if row.body in ("select", "copy") else ins[0]
        return name, [*ins, ((2, 3), target)]
    sizes = {loop: 2 + n % 2 for n, loop in enumerate(row.loops.split())}
    windows = row.subscripts.count("+") * (name[-2:] not in ("1d", "2d", "3d"))
    stride, dilation = (2, 3) if windows else (1, 1)

    def extent(subscript):
        loop, _, tap = subscript.partition("+")
        return (sizes[loop] - 1) * stride + (sizes[tap] - 1) * dilation + 1 if tap else sizes[loop]

    *ins, out = (tuple(map(extent, operand.split())) for operand in row.subscripts.split(","))
    spacing = f"{{strides = dense<2> : <{windows}xi64>, dilations = dense<3> : <{windows}xi64>}}" if windows else ""
    return f"{name} {spacing}", [*((shape, source) for shape in ins), (out, target)]


def named_ops_together(source, target):
    """One function with every named op that takes these types, and an argument for each type of operand."""
    arguments, lines, results = {}, [], []
    for name in [name for name in NAMED_OPS if name != "linalg.contract"]:
        head, operands = named_case(name, source, target)
        types = [f"<{''.join(f'{n}x' for n in shape)}{element}>" if shape else element for shape, element in operands]
        types[-1] = types[-1] if operands[-1][0] else f"<{target}>"
        names = [f"%v{n}_{type.strip('<>')}{'t' * ('<' in type)}" for n, type in enumerate(types)]
        line = f"{head} ins({', '.join(names[:-1])} : {', '.join(types[:-1])}) outs({names[-1]} : {types[-1]})"
        try:
            declared = ", ".join(map(": ".join, zip(names, types)))
            tfn.parse(function(declared, f"%r = {line} -> {types[-1]}", f"%r : {types[-1]}"))
        except tfn.Error:
            continue
        arguments |= dict(zip(zip(names, types), operands))
        lines.append(f"%r{len(lines)} = {line} -> {types[-1]}")
        results.append(types[-1])
    returned = f"{', '.join(f'%r{n}' for n in range(len(lines)))} : {', '.join(results)}"
    arrays = [numbers(shape, element, seed) for seed, (shape, element) in enumerate(arguments.values())]
    arrays = [array if array.dtype == bool else np.where(array == 0, array + 1, array) for array in arrays]
    return function(", ".join(map(": ".join, arguments)), "\n".join(lines), returned), arrays, lines


@pytest.mark.parametrize(("source", "target"), [("f32", "f32"), ("i8", "i32")])
@pytest.mark.slow
def test_every_named_op_as_in_mlir(source, target):
    text, arrays, lines = named_ops_together(source, target)
    assert len(lines) > 60
    for line, mine, other in zip(lines, run(text, arrays), run_with_mlir(text, arrays), strict=True):
        np.testing.assert_allclose(mine, other, rtol=1e-6, err_msg=line, strict=True)


@pytest.mark.parametrize("element", ["i1", "i5", "i8", "i64", "f16", "bf16", "f64"])
def test_a_matmul_in_each_type(element):
    line = f"%r = linalg.matmul ins(%a, %a : <3x3x{element}>, <3x3x{element}>) outs(%a : <3x3x{element}>)"
    text = function(f"%a: <3x3x{element}>", f"{line} -> <3x3x{element}>", f"%r : <3x3x{element}>")
    bits = int(element[1:]) if element[0] == "i" else 0
    a = numbers((3, 3), "i64").astype(object) * (2 ** max(0, bits - 4) + 1 if bits else 1)
    a = (a > 0).astype(int) if bits == 1 else a
    want = (a @ a + a + 2 ** (bits - 1)) % 2**bits - 2 ** (bits - 1) if bits > 1 else a @ a + a
    (found,) = run(text, [a.astype(np.int64 if bits else float).astype(dtype_for(element))])
    assert found.tolist() == (want.astype(bool) if bits == 1 else want).tolist()


def test_bodies_that_go_step_by_step_as_in_mlir():
    def generic(maps, out, body, second="reduction"):
        maps = ", ".join(f"@(i, j) -> ({map})@" for map in maps)
        return f"""linalg.generic {{indexing_maps = [{maps}], iterator_types = ["parallel", "{second}"]}}
          ins(%x : <4x6xf32>) outs({out}) {{ ^bb0(%in: f32, %out: f32): {body}
          linalg.yield %v : f32 }} -> {out.partition(":")[2]}"""

    column = f"%j = linalg.index 1 : index\n{AS_FLOAT.format('%j')}\n%v = arith.mulf %f, %in : f32"
    lines = [
        generic(["i, j", "i"], "%a : <4xf32>", "%v = arith.subf %in, %out : f32"),
        generic(["i, j", "i"], "%a : <4xf32>", column),
        generic(["i, j", "i + j"], "%b : <9xf32>", "%v = arith.addf %in, %out : f32"),
        generic(["i, j", "3 - i, (j * 5) mod 6"], "%x : <4x6xf32>", column, "parallel"),
    ]
    body = "\n".join(f"%r{n} = {line}" for n, line in enumerate(lines))
    results = "%r0, %r1, %r2, %r3 : <4xf32>, <4xf32>, <9xf32>, <4x6xf32>"
    assert_like_mlir(function("%x: <4x6xf32>, %a: <4xf32>, %b: <9xf32>", body, results), [X, numbers(4), numbers(9)])


@pytest.mark.parametrize(
    "text",
    [
        function("%x: complex<f32>", "%r = complex.mul %x, %x : complex<f32>", "%r : complex<f32>"),
        *(function(f"%x: {t}", "", f"%x : {t}") for t in ("<2xcomplex<f32>>", "f8E5M2", "<?xi128>", "<*xf32>", "!a.b")),
        function("%x: f32", "%r = arith.truncf %x : f32 to f8E5M2", "%r : f8E5M2"),
        function("%x: f32", "%r = arith.fptosi %x : f32 to i65", "%r : i65"),
        function("%x: f32", "%r = arith.constant dense<1.0> : <2xf80>", "%r : <2xf80>"),
        function("%x: f32", "%r = tensor.empty() : <2xcomplex<f32>>", "%r : <2xcomplex<f32>>"),
        function("%x: <f32>", "%r = tensor.cast %x : <f32> to <*xf32>", "%r : <*xf32>"),
        function("%x: f32", "%r = func.call @f() : () -> complex<f32>", "%r : complex<f32>")
        + spelt_out("func.func private @f() -> complex<f32>"),
    ],
    ids=range(12),
)
@pytest.mark.usefixtures("no_proofs")
def test_types_that_do_not_run_are_refused(text):
    program = tfn.parse(text)
    with pytest.raises(tfn.Error, match="cannot run"):
        program.run(1.0)
    verdict = tfn.check(program, program)
    assert verdict.status == "cannot tell" and "cannot run" in verdict.headline


@pytest.mark.parametrize(
    ("given", "words"),
    [
        ([], "takes 1 argument"),
        ([[1, 2, 3]], "shape"),
        ([[1.5, 2]], "integers"),
        ([[1, 256]], "fit"),
        (["x"], "numbers"),
    ],
)
def test_arguments_that_do_not_fit(given, words):
    with pytest.raises(tfn.Error, match=words):
        tfn.parse(function("%x: <2xi8>", "", "%x : <2xi8>")).run(*given)
