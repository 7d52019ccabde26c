// The arith, math and affine dialects.
func.func @constants() {
  %0 = arith.constant 1
  %1 = arith.constant -128 : i8
  %2 = arith.constant 255 : i8
  %3 = arith.constant true
  %4 = arith.constant 0 : i1
  %5 = arith.constant -1 : i1
  %6 = arith.constant 1.5
  %7 = arith.constant 0xFF800000 : f32
  %8 = arith.constant 0x7FC0 : bf16
  %9 = arith.constant -0.000000e+00 : f16
  %10 = arith.constant {demo.tag} 0x1F : index
  %11 = arith.constant -9223372036854775808 : i64
  %12 = arith.constant 0xFFFFFFFFFFFFFFFF : i64
  %13 = arith.constant 1.0e400 : f64
  return
}
// -----
func.func @dense_constants() {
  %0 = arith.constant dense<2.0> : tensor<3x4xf32>
  %1 = arith.constant dense<[[1, 2], [3, -4]]> : tensor<2x2xi32>
  %2 = arith.constant dense<[true, false]> : tensor<2xi1>
  %3 = arith.constant dense<7> : tensor<index>
  %4 = arith.constant dense<"0x0000803F00000040"> : tensor<2xf32>
  %5 = arith.constant dense<"0x0000803F"> : tensor<5xf32>
  %6 = arith.constant dense<[0x7F800000, 1.0]> : tensor<2xf32>
  %7 = arith.constant dense<> : tensor<0x3xf32>
  %8 = arith.constant dense<[]> : tensor<0xi8>
  %9 = arith.constant dense<[[], []]> : tensor<2x0xi8>
  %10 = arith.constant dense<[(1.0, 2.0), (0.0, -1.0)]> : tensor<2xcomplex<f32>>
  %11 = arith.constant dense<[200, 3]> : tensor<2xui8>
  %12 = arith.constant dense<"0x05"> : tensor<3xi1>
  %13 = arith.constant dense< [ 1 ,
                                0 ] > : tensor<2xi1>
  return
}
// -----
func.func @floats(%x: f32, %h: f16, %n: i32, %t: tensor<4x?xf32>, %u: tensor<*xf32>) {
  %0 = arith.addf %x, %x fastmath<nnan,ninf> {demo.tag} : f32
  %1 = arith.subf %t, %t fastmath<none> : tensor<4x?xf32>
  %2 = arith.mulf %u, %u fastmath <fast> : tensor<*xf32>
  %3 = arith.divf %x, %x {fastmath = #arith.fastmath<contract>} : f32
  %4 = arith.negf %h : f16
  %5 = arith.cmpf ult, %t, %t fastmath<fast> : tensor<4x?xf32>
  %6 = arith.cmpf "true", %x, %x : f32
  %7 = arith.select %5, %t, %t : tensor<4x?xi1>, tensor<4x?xf32>
  %8 = arith.select %6, %t, %t : tensor<4x?xf32>
  %9 = math.fma %x, %x, %x : f32
  %10 = math.fpowi %x, %n fastmath<afn> : f32, i32
  %11 = math.clampf %x to [%0, %3] : f32
  %12, %13 = math.sincos %x : f32
  %14 = math.isnan %t : tensor<4x?xf32>
  return
}
// -----
func.func @integers(%n: i32, %i: index, %b: i1, %t: tensor<4xi8>) {
  %0 = arith.addi %n, %n overflow<nsw, nuw> : i32
  %1 = arith.shli %t, %t overflow<nuw> : tensor<4xi8>
  %2 = arith.divsi %i, %i exact : index
  %3 = arith.shrui %n, %n exact {demo.tag} : i32
  %4 = arith.xori %b, %b : i1
  %5 = arith.cmpi uge, %i, %i : index
  %6:2 = arith.addui_extended %n, %n : i32, i1
  %7:2 = arith.mulsi_extended %n, %n : i32
  %8 = math.ipowi %n, %n : i32
  %9 = math.ctlz %t : tensor<4xi8>
  return
}
// -----
func.func @casts(%x: f32, %n: i32, %i: index, %t: tensor<?xi8>) {
  %0 = arith.extf %x fastmath<contract> : f32 to f64
  %1 = arith.truncf %x to_nearest_even : f32 to bf16
  %2 = arith.truncf %x toward_zero fastmath<fast> : f32 to f16
  %3 = arith.trunci %n overflow<nsw> : i32 to i1
  %4 = arith.extui %t : tensor<?xi8> to tensor<?xi32>
  %5 = arith.sitofp %n : i32 to f16
  %6 = arith.fptoui %x : f32 to i8
  %7 = arith.index_cast %i : index to i32
  %8 = arith.index_castui %t : tensor<?xi8> to tensor<?xindex>
  %9 = arith.bitcast %x : f32 to i32
  %10 = arith.extf %x fastmath<none> : f32 to f64
  return
}
// -----
#tile = affine_map<(i)[n] -> (4, n - i * 4)>
func.func @affine(%i: index, %n: index) {
  %0 = affine.apply affine_map<(d0, d1) -> (d1 + d0 * 2 - 1)>(%i, %n)
  %1 = affine.apply affine_map<()[s0, s1] -> (s0 * s1 + s0 floordiv s1)>()[%i, %n] {demo.tag}
  %2 = affine.apply affine_map<() -> (0x10)>()
  %3 = affine.min #tile(%i)[%n]
  %4 = affine.max affine_map<(i)[] -> (-(i mod 3), (i + 1) ceildiv 2, --i, 2 * i-1)> (%i)[]
  %5 = affine.linearize_index disjoint [%i, %n] by (4, %n) : index
  %6 = affine.linearize_index [%i, %n, %i] by (8, 2) {demo.tag} : index
  %7:2 = affine.delinearize_index %i into (4, %n) : index, index
  %8:3 = affine.delinearize_index %i into (4, 2) : index, index, index
  %9 = affine.apply affine_map<(mode, floor) -> (mode mod 2 + floor)>(%i, %n)
  return
}
