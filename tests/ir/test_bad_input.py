"""Bad input gets an error at the right place, with its cause and its remedy. `‸` marks the place."""

import pytest
from ir_support import assert_refused
from support import mlir_each

import tilefuse_nb as tfn

A, V, D = "tensor<4x8xf32>", "tensor<4xf32>", "tensor<?xf32>"
ROW = "affine_map<(i) -> (i)>"
BODY = "{ ^bb0(%in: f32, %out: f32): linalg.yield %in : f32 }"
SQUARES = "ins(%q, %q : tensor<4x4xf32>, tensor<4x4xf32>) outs(%q : tensor<4x4xf32>) -> tensor<4x4xf32>"


def within(body):
    arguments = f"%a: {A}, %v: {V}, %d: {D}, %q: tensor<4x4xf32>, %x: f32, %k: i32, %n: index, %c: i1"
    return f"func.func @f({arguments}) {{\n  {body}\n  return\n}}"


def generic(first=ROW, iterators='"parallel"', body=BODY):
    traits = f"{{indexing_maps = [{first}, {ROW}], iterator_types = [{iterators}]}}"
    return f"linalg.generic {traits} ins(%v : {V}) outs(%v : {V}) {body} -> {V}"


def maps(*subscripts):
    return f"indexing_maps = [{', '.join(f'affine_map<(m, n, k) -> ({each})>' for each in subscripts)}]"


INVALID_OPS = [
    # Syntax
    ("%r = arith.addf %x ‸%x : f32", "expected `:`"),
    ("%r = arith.addf %x, ‸%y : f32", "%y is not defined"),
    ("%r = arith.addf %x, %x : ‸float", "expected a type"),
    ("%r = ‸arith.adf %x, %x : f32", "`arith.adf`", "Did you mean `arith.addf`?"),
    (f"%r = ‸linalg.matmull {SQUARES}", "Did you mean `linalg.matmul`?"),
    ("‸%x = arith.negf %x : f32", "defined twice", "another name"),
    ("%r, %s = ‸arith.negf %x : f32", "1 result here, but 2 names"),
    ("%r = tensor.empty() : ‸tensor<4x8>", "element type", "tensor<4x?xf32>"),
    ("%r = tensor.empty() : ‸tensor<4xf32", "never closed", "`>`"),
    ("%r = tensor.empty(‸] : tensor<4xf32>", "expected `)`", "line 2, column 20"),
    (f"%r = tensor.extract %a[%n ‸%n] : {A}", "expected `,` or `]`"),
    ('cf.assert %c, ‸"oops', "string is never closed"),
    ('cf.assert %c, ‸"\\q"', "not an escape"),
    ("%r = arith.negf %x {a, ‸a} : f32", "given twice"),
    ("%r = affine.apply ‸#map(%n)", "#map is not defined", "Paste the line"),
    ("%r = affine.apply ‸affine_map<(i) -> (j)>(%n)", "`j` is not an input"),
    ("%r = affine.apply ‸affine_map<(i) -> (i * i)>(%n)", "not affine", "constants and symbols"),
    ("%r = affine.apply ‸affine_map<(i) -> (i / 2)>(%n)", "floordiv"),
    (f"%r = ‸affine.apply {ROW}()[%n]", "1 dimension in `(…)`"),
    ('%r = ‸"arith.addf"(%x) : (f32) -> f32', "2 operands"),
    # Scalars
    ("%r = arith.addf %x, %k : ‸f32", "%k has the type i32, but is used here as f32"),
    ("%r = ‸arith.addf %k, %k : i32", "works on floats", "arith.addi"),
    ("%r = arith.addi %k, %k ‸fastmath<fast> : i32", "expected `:`"),
    ("%r = ‸arith.addf %x, %x fastmath<quick> : f32", "quick", "nnan"),
    ("%r = arith.cmpi ‸olt, %k, %k : i32", "one of eq, ne, slt"),
    ("%r = ‸arith.extf %x : f32 to f16", "cannot convert f32 to f16", "wider"),
    ("%r = ‸arith.sitofp %n : index to f32", "not an index"),
    ("%r = arith.constant ‸1 : f32", "Write `1.0`"),
    ("%r = arith.constant ‸1.5 : i32", "is a float"),
    ("%r = arith.constant ‸256 : i8", "does not fit in i8"),
    ("%r = ‸arith.constant 1 : ui8", "write `i8`"),
    (f"%r = arith.constant ‸dense<[1.0, 2.0]> : {V}", "2 elements", V),
    (f"%r = arith.constant ‸dense<1.0> : {D}", "static shape"),
    (f'%r = arith.constant ‸dense<"0x0000"> : {V}', "2 bytes", "takes 16"),
    ("%r:3 = ‸affine.delinearize_index %n into (4) : index, index, index", "basis element"),
    # Tensors
    (f"%r = ‸tensor.empty() : {D}", "1 index value", "each `?`"),
    (f"%r = ‸tensor.cast %v : {V} to tensor<5xf32>", "only turns sizes into `?`"),
    (f"%r = ‸tensor.extract %a[%n] : {A}", "2 index values"),
    (f"%r = ‸tensor.extract %v[%k] : {V}", "arith.index_cast"),
    (f"%r = ‸tensor.extract_slice %v[2] [3] [1] : {V} to tensor<3xf32>", "index 4", "outside"),
    (f"%r = ‸tensor.extract_slice %v[4] [%n] [1] : {V} to {D}", "index 4", "outside"),
    (f"%r = ‸tensor.extract_slice %d[-1] [4] [1] : {D} to {V}", "negative"),
    (f"%r = ‸tensor.extract_slice %a[0] [4] [1] : {A} to {V}", "2 dimensions"),
    (f"%r = ‸tensor.insert_slice %v into %a[0, 0] [2, 4] [1, 1] : {V} into {A}", "tensor<2x4xf32>", "size 1"),
    (f"%r = ‸tensor.pad %v low[1] high[1] {{ ^bb0(%i: index): tensor.yield %x : f32 }} : {V} to {D}", "tensor<6xf32>"),
    (f"%r = ‸tensor.collapse_shape %a [[1, 0]] : {A} into tensor<32xf32>", "in order"),
    (f"%r = ‸tensor.collapse_shape %a [[0, 1]] : {A} into tensor<30xf32>", "tensor<32xf32>"),
    (f"%r = ‸tensor.concat dim(0) %v, %v : ({V}, {V}) -> tensor<9xf32>", "tensor<8xf32>"),
    (f"%r = ‸tensor.from_elements %x : {V}", "1 element"),
    (f"‸tensor.parallel_insert_slice %v into %v[0] [4] [1] : {V} into {V}", "inside scf.forall.in_parallel"),
    # Linalg
    (f"%r = ‸linalg.matmul ins(%a, %a : {A}, {A}) outs(%a : {A}) -> {A}", "loop `k`", "8 is not 4"),
    (f"%r = ‸linalg.matmul ins(%v, %a : {V}, {A}) outs(%a : {A}) -> {A}", "2 subscripts"),
    (f"%r = ‸linalg.matmul {maps('m, n', 'k, n', 'm, n')} {SQUARES}", "(m, k)", "linalg.contract"),
    (f"%r = ‸linalg.contract {maps('m, k', 'm, n', 'm, n')} {SQUARES}", "only one input"),
    (f"%r = ‸linalg.fill ins(%k : i32) outs(%v : {V}) -> {V}", "from i32 to f32", "Convert first"),
    (f"%r = linalg.fill ins(%x : f32) outs(%v : {V})‸", "expected `->`", "types of its `outs`"),
    (f"%r = ‸linalg.transpose ins(%a : {A}) outs(%a : {A}) permutation = [0, 0]", "permutation"),
    (f"%r = ‸linalg.map {{ math.exp }} ins(%v : {V}) outs(%d : {D})", "same sizes", "tensor.cast"),
    (f"%r = ‸linalg.reduce {{ arith.addf }} ins(%a : {A}) outs(%v : {V}) dimensions = [2]", "below 2"),
    (f"%r = ‸linalg.conv_1d ins(%v, %v : {V}, {V}) outs(%v : {V}) -> {V}", "index 6", "w + kw"),
    (f"%r = ‸linalg.softmax dimension(1) ins(%v : {V}) outs(%v : {V}) -> {V}", "no dimension 1"),
    (f"%r = ‸linalg.pack %v inner_dims_pos = [0] inner_tiles = [3] into %a : {V} -> {A}", "padding_value"),
    (f"%r = ‸linalg.unpack %a inner_dims_pos = [0] inner_tiles = [2] into %v : {A} -> {V}", "tensor<2x2xf32>"),
    ("%r = ‸" + generic(first="affine_map<(i) -> (i + 1)>"), "index 4"),
    ("%r = ‸" + generic(first="affine_map<(i, j) -> (i)>"), "1 loop"),
    ("%r = ‸" + generic(iterators='"window"'), '"parallel" or "reduction"'),
    ("%r = ‸" + generic(body="{ ^bb0(%in: f32): linalg.yield %in : f32 }"), "block arguments of type (f32, f32)"),
    ("%r = " + generic(body="{ ^bb0(%in: f32, %out: f32): ‸linalg.yield %k : i32 }"), "type (f32), but has (i32)"),
    ("%r = ‸" + generic(body="{ ^bb0(%in: f32, %out: f32): }"), "linalg.yield"),
    ("%r = ‸linalg.index 0 : index", "body of a linalg op"),
    # Control flow
    ("%r = ‸scf.if %c -> f32 { scf.yield %x : f32 }", "`else`"),
    ("‸scf.if %k {}", "i1"),
    ("%r = scf.for %i = %n to %n step %n iter_args(%s = %x) -> f32 { ‸scf.yield %i : index }", "(f32)"),
    ("scf.for %i = %n to %n step %n {}\n  %r = arith.addi ‸%i, %n : index", "%i is not defined"),
    ("‸scf.forall (%i, %j) in (4, 4) {} {mapping = [#gpu.block<x>]}", "2 induction variables"),
    ("‸scf.forall (%i) in (4) {} {mapping = [#gpu.block<w>]}", "#gpu.block<x>"),
    ("‸return\n  %r = arith.negf %x : f32", "last op"),
    ("‸call @g() : () -> ()", "@g", "func.func private"),
    ("‸call @f() : () -> ()", "has the type () -> ()"),
]
INVALID = [(within(body), *words) for body, *words in INVALID_OPS] + [
    ("func.func @f() {\n  return‸", "line 1, column 16 is never closed", "Add the missing `}`"),
    ("func.func @f() { return }\n‸}", "closes nothing"),
    ("func.func @f() -> f32 {\n  ‸return\n}", "(f32)"),
    ("‸func.func @f(%x: f32) {\n  %r = arith.negf %x : f32\n}", "func.return"),
    ("‸func.func @f(f32)", "func.func private"),
    ("‸func.func @f(%x: f32 {plain}) { return }", "dialect's prefix"),
    ("func.func private @f()\n‸func.func private @f()", "a second time"),
    ("‸!a = 1", "must stand for a type"),
    ("‸{-# dialect_resources: {}\nfunc.func private @f()", "never closed"),
    ("#a = 1\n‸#a = 2", "defined twice"),
]

# MLIR reads these, given the dialect.
UNSUPPORTED = [
    (
        "func.func @f(%v: vector<[4]xf32>) {\n  %r = ‸arith.negf %v : vector<[4]xf32>\n  return\n}",
        "arith.negf on `vector<[4]xf32>`",
        "scalable",
    ),
    ("‸func.func private @f(memref<*xf32>)", "func.func on `memref<*xf32>`", "needs a rank"),
    (within("%r = ‸vector.vscale"), "`vector.vscale`", "scalable"),
    (within("%m = ‸memref.realloc %b : memref<4xf32> to memref<8xf32>"), "`memref.realloc`"),
    (within(f"%r = ‸stablehlo.slice %v [0:2] : ({V}) -> tensor<2xf32>"), "`stablehlo.slice`", "--compile-to=input"),
    (
        within('%r = ‸"tosa.abs"(%v) <{mode = <fast>}> : (tensor<4xf32>) -> tensor<4xf32>'),
        "`tosa.abs`",
        "lowered to linalg",
    ),
    (within("return\n‸^next:"), "several blocks", "scf.if"),
    ("%r = ‸arith.constant 1 : index", "inside a function", "func.func @main"),
    (
        within(
            f'%r = ‸"linalg.copy"(%v, %v) ({{ ^bb0(%i: f32, %o: f32): linalg.yield %o : f32 }}) : ({V}, {V}) -> {V}'
        ),
        "not the one its name gives",
    ),
]
SCRIPTS = [
    ("%t = ‸tile_usng_for %root tile_sizes [4]", "Did you mean `tile_using_for`?"),
    ("tile_using_for ‸%rot tile_sizes [4]", "Did you mean `%root`?"),
    ("tile_using_for %root tile_sizes [‸[4]]", "scalable"),
    ("tile_using_for %root tile_sizes [‸1.5]", "an integer or a value"),
    ("fuse_into_containing_op %root ‸%root", "expected `into`"),
]


@pytest.mark.parametrize("case", INVALID + UNSUPPORTED, ids=lambda case: case[1])
def test_payload(case):
    assert_refused(tfn.parse, case[0], case[1:])


@pytest.mark.parametrize("case", SCRIPTS, ids=lambda case: case[1])
def test_script(case):
    assert_refused(tfn.parse(within("")).transform, case[0], case[1:])


def test_mlir_finds_them_invalid_too():
    texts = [case[0].replace("‸", "") for case in INVALID]
    assert [text for text, printed in zip(texts, mlir_each(texts)) if printed] == []
