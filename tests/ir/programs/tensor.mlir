// The tensor dialect.
func.func @making(%n: index, %x: f32, %z: complex<f32>) {
  %0 = tensor.empty(%n, %n) {demo.tag} : tensor<?x2x?xf32>
  %1 = tensor.empty() : tensor<f32>
  %2 = tensor.splat %x[%n] : tensor<?x3xf32>
  %3 = tensor.splat %z : tensor<3xcomplex<f32>>
  %4 = tensor.from_elements %x, %x : tensor<1x2xf32>
  %5 = tensor.from_elements %n : tensor<index>
  %6 = tensor.from_elements : tensor<0xf32>
  %7 = tensor.generate %n {
  ^bb0(%i: index, %j: index):
    tensor.yield %j : index
  } {demo.tag} : tensor<?x2xindex>
  %8 = tensor.generate { tensor.yield %x : f32 } : tensor<f32>
  %9 = bufferization.alloc_tensor(%n) : tensor<?xf32>
  %10 = bufferization.alloc_tensor() copy(%9) {memory_space = 1 : i64} : tensor<?xf32>
  %11 = bufferization.materialize_in_destination %9 in %10 : (tensor<?xf32>, tensor<?xf32>) -> tensor<?xf32>
  return
}
// -----
func.func @elements(%t: tensor<4x?xf32>, %s: tensor<f32>, %u: tensor<*xf32>, %i: index) {
  %c1 = arith.constant 1 : index
  %0 = tensor.dim %t, %c1 : tensor<4x?xf32>
  %1 = tensor.dim {demo.tag} %u, %i : tensor<*xf32>
  %2 = tensor.rank %u : tensor<*xf32>
  %3 = tensor.extract %t[%i, %c1] : tensor<4x?xf32>
  %4 = tensor.extract %s[] : tensor<f32>
  %5 = tensor.insert %3 into %s[] : tensor<f32>
  %6 = tensor.insert %4 into %t[%i, %i] {demo.tag} : tensor<4x?xf32>
  %7 = tensor.cast %t : tensor<4x?xf32> to tensor<?x5xf32>
  %8 = tensor.cast %u : tensor<*xf32> to tensor<2xf32, "tag">
  return
}
// -----
func.func @slices(%t: tensor<6x1x8xf32>, %d: tensor<?x?xf32, "tag">, %s: tensor<f32>, %i: index) {
  %0 = tensor.extract_slice %t[1, 0, %i] [2, 1, %i] [3, 1, %i] : tensor<6x1x8xf32> to tensor<2x1x?xf32>
  %1 = tensor.extract_slice %t[5, 0, 7][1, 1, 1][1, 1, 1] : tensor<6x1x8xf32> to tensor<f32>
  %2 = tensor.extract_slice %t[5, 0, 7] [1, 1, 8] [1, 1, -1] {demo.tag} : tensor<6x1x8xf32> to tensor<1x8xf32>
  %3 = tensor.extract_slice %d[0, 0] [0, 4] [1, 0] : tensor<?x?xf32, "tag"> to tensor<0x4xf32, "tag">
  %4 = tensor.extract_slice %s[] [] [] : tensor<f32> to tensor<f32>
  %5 = tensor.insert_slice %0 into %t[1, 0, %i] [2, 1, %i] [3, 1, %i] : tensor<2x1x?xf32> into tensor<6x1x8xf32>
  %6 = tensor.insert_slice %s into %t[0, 0, 0] [1, 1, 1] [1, 1, 1] : tensor<f32> into tensor<6x1x8xf32>
  return
}
// -----
func.func @padding(%t: tensor<3x?xf32>, %s: tensor<f32>, %n: index, %x: f32) {
  %0 = tensor.pad %t nofold low[1, %n] high[0, 2] {
  ^bb0(%i: index, %j: index):
    tensor.yield %x : f32
  } {demo.tag} : tensor<3x?xf32> to tensor<4x?xf32>
  %1 = tensor.pad %t low[%n, 0] high[0, %n] {
  ^bb0(%i: index, %j: index):
    %k = arith.index_cast %i : index to i32
    %y = arith.sitofp %k : i32 to f32
    tensor.yield %y : f32
  } : tensor<3x?xf32> to tensor<8x8xf32>
  %2 = tensor.pad %s low[] high[] { tensor.yield %x : f32 } : tensor<f32> to tensor<f32>
  return
}
// -----
func.func @shapes(%t: tensor<6x?xf32>, %one: tensor<1xf32>, %u: tensor<*xf32>, %shape: tensor<3xindex>, %n: index) {
  %0 = tensor.expand_shape %t [[0, 1], [2, 3]] output_shape [2, 3, %n, 4] : tensor<6x?xf32> into tensor<2x3x?x4xf32>
  %1 = tensor.collapse_shape %0 [[0], [1, 2, 3]] {demo.tag} : tensor<2x3x?x4xf32> into tensor<2x?xf32>
  %2 = tensor.collapse_shape %one [] : tensor<1xf32> into tensor<f32>
  %3 = tensor.expand_shape %2 [] output_shape [1, 1, 1] : tensor<f32> into tensor<1x1x1xf32>
  %4 = tensor.reshape %u(%shape) : (tensor<*xf32>, tensor<3xindex>) -> tensor<?x2x?xf32>
  %5 = tensor.reshape %t(%shape) : (tensor<6x?xf32>, tensor<3xindex>) -> tensor<*xf32>
  %6 = tensor.concat dim(0) %t, %1, %t : (tensor<6x?xf32>, tensor<2x?xf32>, tensor<6x?xf32>) -> tensor<14x?xf32>
  %7 = tensor.concat dim(1) %t, %t {demo.tag} : (tensor<6x?xf32>, tensor<6x?xf32>) -> tensor<?x10xf32>
  return
}
