func.func @main(%arg0: tensor<7x?x?xi32>, %arg1: tensor<10x?xi32>) -> (tensor<7x?xi32>, tensor<?x10x?x5xi32>) {
  %c0 = arith.constant 1 : index
  %n0 = tensor.dim %arg0, %c0 : tensor<7x?x?xi32>
  %c1 = arith.constant 2 : index
  %n1 = tensor.dim %arg0, %c1 : tensor<7x?x?xi32>
  %c2 = arith.constant 1 : i32
  %empty0 = tensor.empty(%n0, %n1) : tensor<7x?x?xi32>
  %fill0 = linalg.fill ins(%c2 : i32) outs(%empty0 : tensor<7x?x?xi32>) -> tensor<7x?x?xi32>
  %n2 = affine.apply affine_map<()[s0, s1] -> (s0 * s1)>()[%n0, %n1]
  %collapse0 = tensor.collapse_shape %fill0 [[0], [1, 2]] : tensor<7x?x?xi32> into tensor<7x?xi32>
  %n3 = affine.apply affine_map<()[s0] -> ((s0 + 1) floordiv 2)>()[%n2]
  %n4 = affine.apply affine_map<()[s0] -> (s0 + 3)>()[%n3]
  %slice0 = tensor.extract_slice %arg1[2, 2] [7, %n3] [1, 1] : tensor<10x?xi32> to tensor<7x?xi32>
  %gather0 = linalg.generic
      {indexing_maps = [affine_map<(d0, d1) -> (d0, d1 * 2)>, affine_map<(d0, d1) -> (d0, d1)>], iterator_types = ["parallel", "parallel"]}
      ins(%collapse0 : tensor<7x?xi32>) outs(%slice0 : tensor<7x?xi32>) {
  ^bb0(%x0: i32, %out0: i32):
    %y = arith.addi %x0, %x0 : i32
    linalg.yield %y : i32
  } -> (tensor<7x?xi32>)
  %n5 = affine.apply affine_map<()[s0] -> ((s0 + 1) floordiv 2)>()[%n1]
  %c3 = arith.constant 3 : i32
  %c4 = arith.constant 0 : i32
  %empty1 = tensor.empty(%n5, %n0) : tensor<?x7x?x2xi32>
  %fill1 = linalg.fill ins(%c4 : i32) outs(%empty1 : tensor<?x7x?x2xi32>) -> tensor<?x7x?x2xi32>
  %pack0 = linalg.pack %arg0 padding_value(%c3 : i32) outer_dims_perm = [2, 0, 1] inner_dims_pos = [2] inner_tiles = [2] into %fill1 : tensor<7x?x?xi32> -> tensor<?x7x?x2xi32>
  %n6 = affine.apply affine_map<()[s0] -> (s0 + 2)>()[%n5]
  %n7 = affine.apply affine_map<()[s0] -> (s0 + 0)>()[%n0]
  %pad0 = tensor.pad %pack0 low[1, 1, 0, 0] high[1, 2, 0, 3] {
  ^bb0(%at0: index, %at1: index, %at2: index, %at3: index):
    tensor.yield %c3 : i32
  } : tensor<?x7x?x2xi32> to tensor<?x10x?x5xi32>
  return %gather0, %pad0 : tensor<7x?xi32>, tensor<?x10x?x5xi32>
}
// step: tile_using_for
%a1 = match value "%pad0" in %root
tile_using_for %a1 tile_sizes [0, 16, 0, 2]
// step: apply_cse
apply_cse to %root
// step: unroll
%a3 = match value "%pad0" in %root
transform.loop.unroll %a3 {factor = 4}
// step: tile_using_forall
%a4 = match value "%pad0_tile2" in %root
tile_using_forall %a4 tile_sizes [2, 4, 0, 0]
// step: unroll
%a5 = match value "%pad0" in %root
transform.loop.unroll %a5 {factor = 4}
