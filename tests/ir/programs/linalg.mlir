// The linalg dialect. test_named_ops.py covers each named op once more.
func.func @generic(%a: tensor<4x?xf32>, %x: f32, %row: tensor<4xf32>, %at: tensor<?x4xindex>) {
  %0:2 = linalg.generic {
      indexing_maps = [affine_map<(i, j) -> (i, j)>, affine_map<(i, j) -> ()>, affine_map<(i, j) -> (i)>,
                       affine_map<(i, j) -> (j, i)>],
      iterator_types = ["parallel", "reduction"], doc = "sums", library_call = "sum_rows", demo.first}
      ins(%a, %x : tensor<4x?xf32>, f32) outs(%row, %at : tensor<4xf32>, tensor<?x4xindex>) attrs = {demo.second} {
  ^bb0(%in: f32, %scale: f32, %sum: f32, %place: index):
    %j = linalg.index 1 {demo.tag} : index
    %other = tensor.extract %row[%j] : tensor<4xf32>
    %next = arith.addf %other, %sum : f32
    linalg.yield %next, %j {demo.tag} : f32, index
  } -> (tensor<4xf32>, tensor<?x4xindex>)
  %1 = linalg.generic {indexing_maps = [affine_map<(i) -> (i)>], iterator_types = ["parallel"]}
      outs(%row : tensor<4xf32>) {
  ^bb0(%out: f32):
    linalg.yield %x : f32
  } -> tensor<4xf32>
  %2 = linalg.generic {indexing_maps = [affine_map<(i) -> (3 - i, 0)>, affine_map<(i) -> (i)>],
                       iterator_types = ["parallel"]} ins(%a : tensor<4x?xf32>) outs(%row : tensor<4xf32>) {
  ^bb0(%in: f32, %out: f32):
    linalg.yield %in : f32
  } -> tensor<4xf32>
  return
}
// -----
func.func @rank_zero(%s: tensor<f32>, %x: f32) {
  %0 = linalg.generic {indexing_maps = [affine_map<() -> ()>], iterator_types = []} outs(%s : tensor<f32>) {
  ^bb0(%out: f32):
    linalg.yield %x : f32
  } -> tensor<f32>
  %1 = linalg.fill ins(%x : f32) outs(%s : tensor<f32>) -> tensor<f32>
  %3 = linalg.broadcast ins(%s : tensor<f32>) outs(%s : tensor<f32>) dimensions = []
  %4 = linalg.add ins(%x, %s : f32, tensor<f32>) outs(%s : tensor<f32>) -> tensor<f32>
  return
}
// -----
func.func @moves(%a: tensor<2x3xf32>, %h: tensor<2x3xf16>, %n: tensor<2x3xi8>, %t: tensor<3x2xf32>,
                 %wide: tensor<2x?x3xf32>, %x: f32, %z: complex<f32>, %c: tensor<2xcomplex<f32>>) {
  %0 = linalg.fill {demo.tag} ins(%x : f32) outs(%a : tensor<2x3xf32>) -> (tensor<2x3xf32>)
  %1 = linalg.fill ins(%z : complex<f32>) outs(%c : tensor<2xcomplex<f32>>) -> tensor<2xcomplex<f32>>
  %2 = linalg.copy ins(%a : tensor<2x3xf32>) outs(%h : tensor<2x3xf16>) {demo.tag} -> tensor<2x3xf16>
  %3 = linalg.copy {cast = #linalg.type_fn<cast_unsigned>} ins(%n : tensor<2x3xi8>) outs(%a : tensor<2x3xf32>) -> tensor<2x3xf32>
  %4 = linalg.transpose ins(%a : tensor<2x3xf32>) outs(%t : tensor<3x2xf32>) permutation = [1, 0] {demo.tag}
  %5 = linalg.broadcast ins(%a : tensor<2x3xf32>) outs(%wide : tensor<2x?x3xf32>) dimensions = [1]
  %6 = linalg.softmax {demo.tag} dimension(1) ins(%a : tensor<2x3xf32>) outs(%a : tensor<2x3xf32>) -> tensor<2x3xf32>
  return
}
// -----
func.func @attributes_first(%a: tensor<2x3xf32>, %t: tensor<3x2xf32>) {
  %0 = linalg.transpose {demo.tag} ins(%a : tensor<2x3xf32>) outs(%t : tensor<3x2xf32>) permutation = [1, 0]
  return
}
// -----
func.func @short_bodies(%a: tensor<4x8xf32>, %c: tensor<4x8xi1>, %h: tensor<4x8xf16>, %row: tensor<4xf32>, %s: tensor<f32>) {
  %0 = linalg.map { arith.subf } ins(%a, %a : tensor<4x8xf32>, tensor<4x8xf32>) outs(%a : tensor<4x8xf32>)
  %1 = linalg.map { math.exp {fastmath = #arith.fastmath<fast>} } ins(%a : tensor<4x8xf32>) outs(%a : tensor<4x8xf32>) {demo.tag}
  %2 = linalg.map { arith.cmpf {predicate = 2 : i64} } ins(%a, %a : tensor<4x8xf32>, tensor<4x8xf32>) outs(%c : tensor<4x8xi1>)
  %3 = linalg.map { arith.select } ins(%c, %a, %a : tensor<4x8xi1>, tensor<4x8xf32>, tensor<4x8xf32>) outs(%a : tensor<4x8xf32>)
  %4 = linalg.map { arith.truncf } ins(%a : tensor<4x8xf32>) outs(%h : tensor<4x8xf16>)
  %5 = linalg.reduce { arith.subf } ins(%a : tensor<4x8xf32>) outs(%row : tensor<4xf32>) dimensions = [1]
  %6 = linalg.reduce { arith.maximumf {fastmath = #arith.fastmath<nnan>} } ins(%a : tensor<4x8xf32>)
      outs(%s : tensor<f32>) dimensions = [0, 1] {demo.tag}
  return
}
// -----
func.func private @scale(f32) -> f32
func.func @long_bodies(%a: tensor<4x8xf32>, %n: tensor<4x8xi32>, %row: tensor<4xf32>, %at: tensor<4xi32>, %x: f32) {
  %0 = linalg.map outs(%a : tensor<4x8xf32>) (%out: f32) {
    linalg.yield %x : f32
  }
  %1 = linalg.map ins(%a : tensor<4x8xf32>) outs(%a : tensor<4x8xf32>) {demo.tag} (%in: f32, %out: f32) {
    %i = linalg.index 0 : index
    %y = func.call @scale(%in) : (f32) -> f32
    linalg.yield %y : f32
  }
  %2 = linalg.map ins(%a : tensor<4x8xf32>) outs(%a : tensor<4x8xf32>) (%in: f32, %out: f32) {
    %y = func.call @scale(%in) : (f32) -> f32
    linalg.yield %y : f32
  }
  %3:2 = linalg.reduce ins(%a, %n : tensor<4x8xf32>, tensor<4x8xi32>) outs(%row, %at : tensor<4xf32>, tensor<4xi32>)
      dimensions = [1] (%v: f32, %i: i32, %best: f32, %where: i32) {
    %more = arith.cmpf ogt, %v, %best : f32
    %b = arith.select %more, %v, %best : f32
    %w = arith.select %more, %i, %where : i32
    linalg.yield %b, %w : f32, i32
  }
  return
}
// -----
#all = affine_map<(d0, d1) -> (d0, d1)>
func.func @elementwise(%a: tensor<4x8xf32>, %t: tensor<8x4xf32>, %row: tensor<8xf32>, %c: tensor<4x8xi1>, %x: f32) {
  %0 = linalg.elementwise kind=#linalg.elementwise_kind<tanh> ins(%a : tensor<4x8xf32>) outs(%a : tensor<4x8xf32>) -> tensor<4x8xf32>
  %1 = linalg.elementwise kind = #linalg.elementwise_kind<div>
      indexing_maps = [affine_map<(d0, d1) -> (d1, d0)>, affine_map<(d0, d1) -> (d1)>, #all] {demo.tag}
      ins(%t, %row : tensor<8x4xf32>, tensor<8xf32>) outs(%a : tensor<4x8xf32>) -> tensor<4x8xf32>
  %2 = linalg.elementwise kind=#linalg.elementwise_kind<select> indexing_maps = [#all, #all, affine_map<(d0, d1) -> ()>, #all]
      ins(%c, %a, %x : tensor<4x8xi1>, tensor<4x8xf32>, f32) outs(%a : tensor<4x8xf32>) {demo.tag} -> tensor<4x8xf32>
  %3 = linalg.select ins(%c, %a, %a : tensor<4x8xi1>, tensor<4x8xf32>, tensor<4x8xf32>) outs(%a : tensor<4x8xf32>) -> tensor<4x8xf32>
  return
}
// -----
#lhs = affine_map<(m, n, k) -> (k, m)>
#rhs = affine_map<(m, n, k) -> (n, k)>
#out = affine_map<(m, n, k) -> (m, n)>
func.func @matmuls(%a: tensor<5x3xi8>, %b: tensor<7x5xi16>, %v: tensor<5xf16>, %c: tensor<3x7xi32>, %f: tensor<3x7xf32>) {
  %0 = linalg.matmul indexing_maps = [#lhs, #rhs, #out] {cast = #linalg.type_fn<cast_unsigned>}
      ins(%a, %b : tensor<5x3xi8>, tensor<7x5xi16>) outs(%c : tensor<3x7xi32>) -> tensor<3x7xi32>
  %1 = linalg.matmul indexing_maps = [affine_map<(d0, d1, d2) -> (d2)>, #rhs, #out]
      ins(%v, %b : tensor<5xf16>, tensor<7x5xi16>) outs(%f : tensor<3x7xf32>) {demo.tag} -> tensor<3x7xf32>
  %2 = linalg.contract indexing_maps = [#lhs, #rhs, #out] {cast = #linalg.type_fn<cast_signed>}
      ins(%a, %b : tensor<5x3xi8>, tensor<7x5xi16>) outs(%f : tensor<3x7xf32>) -> tensor<3x7xf32>
  return
}
// -----
#lhs = affine_map<(b, m, n, k) -> (m, k)>
#rhs = affine_map<(b, m, n, k) -> (b, n, k)>
func.func @batches(%a: tensor<3x5xf32>, %b: tensor<2x7x5xf32>, %c: tensor<2x3x7xf32>, %sum: tensor<3x7xf32>) {
  %0 = linalg.batch_matmul indexing_maps = [#lhs, #rhs, affine_map<(b, m, n, k) -> (b, m, n)>]
      ins(%a, %b : tensor<3x5xf32>, tensor<2x7x5xf32>) outs(%c : tensor<2x3x7xf32>) -> tensor<2x3x7xf32>
  %1 = linalg.batch_reduce_matmul indexing_maps = [#lhs, #rhs, affine_map<(b, m, n, k) -> (m, n)>]
      ins(%a, %b : tensor<3x5xf32>, tensor<2x7x5xf32>) outs(%sum : tensor<3x7xf32>) -> tensor<3x7xf32>
  return
}
// -----
func.func @unusual_elements(%c: tensor<2x2xcomplex<f32>>, %b: tensor<2x2xi1>, %i: tensor<2x2xindex>,
                            %n: tensor<2x2xi32>, %u: tensor<2x2xui8>, %e: tensor<2x2xf8E5M2>, %f: tensor<2x2xf32>) {
  %0 = linalg.matmul ins(%c, %c : tensor<2x2xcomplex<f32>>, tensor<2x2xcomplex<f32>>)
      outs(%c : tensor<2x2xcomplex<f32>>) -> tensor<2x2xcomplex<f32>>
  %1 = linalg.matmul ins(%b, %b : tensor<2x2xi1>, tensor<2x2xi1>) outs(%b : tensor<2x2xi1>) -> tensor<2x2xi1>
  %2 = linalg.matmul ins(%i, %b : tensor<2x2xindex>, tensor<2x2xi1>) outs(%n : tensor<2x2xi32>) -> tensor<2x2xi32>
  %3 = linalg.copy ins(%u : tensor<2x2xui8>) outs(%u : tensor<2x2xui8>) -> tensor<2x2xui8>
  %4 = linalg.matmul ins(%e, %e : tensor<2x2xf8E5M2>, tensor<2x2xf8E5M2>) outs(%f : tensor<2x2xf32>) -> tensor<2x2xf32>
  %5 = linalg.sub ins(%c, %c : tensor<2x2xcomplex<f32>>, tensor<2x2xcomplex<f32>>)
      outs(%c : tensor<2x2xcomplex<f32>>) -> tensor<2x2xcomplex<f32>>
  return
}
// -----
func.func @windows(%image: tensor<1x9x9x2xf32>, %filter: tensor<3x2x2x4xf32>, %out: tensor<1x4x3x4xf32>,
                   %window: tensor<3x3xi32>, %pooled: tensor<1x3x3x2xf32>) {
  %0 = linalg.conv_2d_nhwc_hwcf {strides = dense<[2, 3]> : tensor<2xi64>, dilations = dense<[1, 2]> : vector<2xi64>}
      ins(%image, %filter : tensor<1x9x9x2xf32>, tensor<3x2x2x4xf32>) outs(%out : tensor<1x4x3x4xf32>) -> tensor<1x4x3x4xf32>
  %1 = linalg.pooling_nhwc_max {strides = dense<3> : vector<2xi64>}
      ins(%image, %window : tensor<1x9x9x2xf32>, tensor<3x3xi32>) outs(%pooled : tensor<1x3x3x2xf32>) -> tensor<1x3x3x2xf32>
  return
}
// -----
func.func @packing(%a: tensor<13x8xf32>, %p: tensor<2x4x4x4xf32>, %d: tensor<?x?xf32>, %q: tensor<?x?x?xf32>, %x: f32, %n: index) {
  %0 = linalg.pack %a padding_value(%x : f32) outer_dims_perm = [1, 0] inner_dims_pos = [1, 0] inner_tiles = [4, 4]
      into %p {demo.tag} : tensor<13x8xf32> -> tensor<2x4x4x4xf32>
  %1 = linalg.unpack %p outer_dims_perm = [1, 0] inner_dims_pos = [1, 0] inner_tiles = [4, 4]
      into %a : tensor<2x4x4x4xf32> -> tensor<13x8xf32>
  %2 = linalg.pack %d inner_dims_pos = [0] inner_tiles = [%n] into %q : tensor<?x?xf32> -> tensor<?x?x?xf32>
  %3 = linalg.unpack %q outer_dims_perm = [] inner_dims_pos = [1] inner_tiles = [%n] into %a : tensor<?x?x?xf32> -> tensor<13x8xf32>
  %4 = linalg.pack %a inner_dims_pos = [] inner_tiles = [] into %d : tensor<13x8xf32> -> tensor<?x?xf32>
  return
}
