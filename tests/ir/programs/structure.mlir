// Modules, functions, attributes and types. Each piece between the dashes is a program of its own.
// -----
module {}
// -----
module @outer attributes {demo.owner = "me", demo.flag} {
  module @inner {
    func.func @same() { return }
  }
  module {
    func.func @same() {
      func.call @same() : () -> ()
      func.return
    }
  }
  builtin.module @"with space" {}
}
// -----
func.func private @external(tensor<4xf32>, i32 {demo.note = 1 : i8}) -> (f32 {demo.unit}, i1)
func.func private @named_parameters(%x: f32) -> f32 attributes {demo.pure}
func.func nested @nothing()
func.func public @"odd name"(%a: tensor<4xf32> {bufferization.writable = true}, %n: i32) -> (f32) {
  %both:2 = call @external(%a, %n) {demo.tag, no_inline} : (tensor<4xf32>, i32) -> (f32, i1)
  %x, %flag = func.call @external(%a, %n) : (tensor<4xf32>, i32) -> (f32, i1)
  %one:1 = call @named_parameters(%both#0) : (f32) -> f32
  call @nothing() : () -> ()
  cf.assert %flag, "a \"quoted\" // message\n"
  return %one#0 : f32
}
func.func @no_results() -> () { return }
// -----
func.func private @three() -> (f32, f32, i1)
func.func @names(%a.b: f32, %$c: f32, %-d: f32, %7: f32) -> f32 {
  %pair:2, %last = call @three() : () -> (f32, f32, i1)
  %pair_1 = arith.select %last, %pair#1, %pair : f32
  %sum = arith.addf %a.b, %$c : f32
  %0 = arith.addf %-d, %7 : f32
  return %pair_1 : f32
}
// -----
!element = f32
!row = tensor<4x!element>
!same = !row
#size = 4 : index
#text = "hello"
#yes = true
#ones = dense<1.0> : !row
#map = affine_map<(i) -> (i)>
#maps = [#map, #map]
#traits = {indexing_maps = #maps, iterator_types = ["parallel"], doc = #text}
#thread = #gpu.thread<x>
#set = affine_set<(i)[n] : (i >= 0, n - i - 1 >= 0, i mod 2 == 0)>
func.func @aliases(%x: !same) -> !row attributes {a = #set, b = #yes, c = [#thread, !row]} {
  %four = arith.constant #size
  %ones = arith.constant #ones
  %r = linalg.generic #traits ins(%x : !row) outs(%ones : !row) {
  ^bb0(%in: !element, %out: !element):
    linalg.yield %in : !element
  } -> !row
  return %r : !row
}
// -----
func.func @attributes() attributes {
  integers = [1, -2 : i8, 0x10, 255 : ui8, -3 : si16, 7 : index, 1 : i1, 18446744073709551615 : ui64, 5 : i128],
  floats = [1.0, -2.5e-3 : f32, 0x7F800000 : f32, 1. : f16, 1.0E+2 : bf16, 1.5 : f8E4M3FN, 2.0 : f80],
  strings = ["", "tab\t", "\00\FF", "é", "typed" : i32], "quoted key" = unit, bare, f32 = 1,
  arrays = [array<i64>, array<i64: 1, -2>, array<i32: 3>, array<f32: 1.5>, array<i1: true, false>, []],
  nested = {inner = {}, list = [{a}, [[1], [2]]]},
  symbols = [@attributes, @outer::@inner::@"le af"],
  types = [f32, tensor<?x2xi8>, (f32) -> f32, () -> (), (i1, i1) -> (i1, i1), tuple<i1, f32>, none],
  other = [strided<[4, 1], offset: ?>, sparse<[[0, 1]], [2.0]> : tensor<2x2xf32>, distinct[0]<1 : i32>],
  elements = [dense<["a b", "c"]> : tensor<2x!llvm.ptr>, dense<[1, 2]> : vector<2xi64>],
  layout = memref<4xf32>
} {
  return
}
// -----
#sparse = #sparse_tensor.encoding<{ map = (i, j) -> (i : dense, j : compressed) }>
func.func private @types(
  tensor<*xf32>, tensor<f32>, tensor<0x4xf32>, tensor<0xf32>, tensor<2 x ? x bf16>, tensor<4xcomplex<f32>>, complex<f64>,
  tensor<4xui8>, tensor<4xsi32>, tensor<3xi4>, tensor<2xf8E5M2>, tensor<2xindex>, tensor<4x4xf32, #sparse>,
  tensor<4xf32, "tag">, tensor<4xf32, 1 : i32>, tensor<4xf32, {a = [1, 2]}>, tensor<2x!llvm.ptr<1>>, !llvm.ptr,
  tensor<4x!quant.uniform<i8:f32, 0.5:-3>>, tensor<4xcomplex<f32>, #gpu.thread<x>>, tuple<>, i0, tf32, f128)
// -----
#here = loc("model.py":3:7)
func.func @locations(%x: f32 loc("x"), %y: f32 {demo.a} loc(#here)) -> f32 {
  %0 = arith.addf %x, %y : f32 loc(callsite("inner"("a (b).py":1:1 to 2:4) at fused<"why">[#here, unknown]))
  return %0 : f32 loc(#later)
} loc(unknown)
#later = loc("model.py":4:1)
// -----
func.func @after_metadata() { return }
{-# external_resources: { mlir_reproducer: { pipeline: "builtin.module(cse)", disable_threading: true } } #-}
// -----
func.func @labelled() {
^entry:
  return
}
