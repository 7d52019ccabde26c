"""Each named op has the maps, iterators and body that MLIR gives it."""

import re
from functools import cache

from ir_support import GENERIC, assert_mlir_reads_alike, read, reprint
from support import mlir_each

from tilefuse_nb.errors import Error
from tilefuse_nb.ir.dialects import OPS
from tilefuse_nb.ir.dialects.linalg import GenericOp
from tilefuse_nb.ir.dialects.named_ops import ELEMENTWISE, NAMED_OPS
from tilefuse_nb.ir.structured import LinalgOp
from tilefuse_nb.ir.text.printer import print_op

ELEMENTS = [("f32", "f32"), ("i32", "i32"), ("i8", "i32"), ("i32", "f16"), ("f32", "i8"), ("f16", "f32")]
RARER_ELEMENTS = [("i1", "i1"), ("f64", "f32"), ("i64", "i8"), ("index", "i32"), ("index", "index"), ("f16", "bf16")]
CONTRACTION = "indexing_maps = [{0}(k, i)>, {0}(j, k)>, {0}(j, i)>]".format("affine_map<(i, j, k) -> ")
UNSIGNED = "{cast = #linalg.type_fn<cast_unsigned>}"


def tensor(rank, element):
    return f"tensor<{'?x' * rank}{element}>"


def function(head, ins, out, tail=None):
    names = [f"%in{n}" for n in range(len(ins))]
    arguments = ", ".join(f"{name}: {type}" for name, type in zip(names, ins))
    return f"""func.func @f({arguments}, %init: {out}) -> {out} {{
      %r = {head} ins({", ".join(names)} : {", ".join(ins)}) outs(%init : {out}) {tail or f"-> {out}"}
      return %r : {out}
    }}"""


def pointwise(head, kind, source, target):
    ins = [tensor(2, source)] * ELEMENTWISE.get(kind, 1)
    return function(head, [tensor(2, "i1"), *ins[1:]] if kind == "select" else ins, tensor(2, target))


def named(name, source, target, extra=""):
    row = NAMED_OPS[name]
    if name == "linalg.fill":
        return function(name, [source], tensor(2, target))
    if name == "linalg.contract":
        return function(f"{name} {CONTRACTION} {extra}", [tensor(2, source)] * 2, tensor(2, target))
    if not row.subscripts:
        return pointwise(f"{name} {extra}", row.body, source, target)
    *ranks, out = (len(operand.split()) for operand in row.subscripts.split(","))
    return function(
        f"{name} {extra}", [tensor(rank, source) if rank else source for rank in ranks], tensor(out, target)
    )


def cases():
    for name, row in NAMED_OPS.items():
        windows = row.subscripts.count("+")
        for elements in ELEMENTS[:4] if windows else ELEMENTS + RARER_ELEMENTS:
            yield named(name, *elements)
        if windows:
            spacing = [f"dense<{numbers[:windows]}> : tensor<{windows}xi64>" for numbers in ([2, 3, 4], [5, 6, 7])]
            yield named(name, "f32", "f32", "{{strides = {}, dilations = {}}}".format(*spacing))
        yield named(name, "i8", "f32", UNSIGNED)
    for kind in ELEMENTWISE:
        for element in ("f32", "i32", "i1"):
            yield pointwise(f"linalg.elementwise kind=#linalg.elementwise_kind<{kind}>", kind, element, element)
    cube = tensor(3, "f32")
    yield named("linalg.matmul", "complex<f32>", "complex<f32>")
    yield function("linalg.mul", ["tensor<f32>", "f32"], cube)
    yield function("linalg.transpose", [cube], cube, "permutation = [1, 2, 0]")
    yield function("linalg.broadcast", [tensor(1, "f32")], cube, "dimensions = [2, 0]")
    yield function("linalg.reduce { arith.subf }", [cube], tensor(1, "f32"), "dimensions = [0, 2]")
    yield function("linalg.map { arith.divf }", [cube, cube], cube, " ")


def generalized(text):
    """The program with its op spelt out as a linalg.generic, or None if we refuse it."""
    try:
        module = read(text)
    except Error:
        return None
    op = module.find(LinalgOp)[0]
    structure = op.structure
    op.become(GenericOp).regions = []
    op.attributes = {"indexing_maps": structure.maps, "iterator_types": structure.iterators}
    op.add_region(structure.body.clone({}))
    return print_op(module)


@cache
def accepted():
    """MLIR crashes on some of the element types that we refuse, so it sees only the cases that we take."""
    return {text: ours for text in cases() if (ours := generalized(text))}


def test_every_named_op_is_among_the_cases():
    names = {re.search(r"linalg\.\w+", text)[0] for text in accepted()}
    assert names == {name for name, kind in OPS.items() if issubclass(kind, LinalgOp)} - {"linalg.generic"}


def test_named_ops_mean_what_mlir_generalizes_them_to():
    texts, ours = list(accepted()), list(accepted().values())
    # The same pass runs on both, since it also folds and moves constants.
    passes = ("--linalg-generalize-named-ops", *GENERIC)
    for text, mine, theirs in zip(texts, mlir_each(ours, *passes), mlir_each(texts, *passes)):
        assert theirs and mine == theirs, text


def test_named_ops_in_generic_form():
    texts = mlir_each(list(accepted()), *GENERIC)
    assert_mlir_reads_alike([reprint(text) for text in texts], texts)
