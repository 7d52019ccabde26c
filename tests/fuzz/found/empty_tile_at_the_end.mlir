func.func @main(%arg0: tensor<6x4x4xf32>, %arg1: tensor<6x4x4xf32>) -> (tensor<12x7x7xf32>, tensor<6x16xf32>) {
  %c0 = arith.constant 1.0 : f32
  %empty0 = tensor.empty() : tensor<6x4x4xf32>
  %fill0 = linalg.fill ins(%c0 : f32) outs(%empty0 : tensor<6x4x4xf32>) -> tensor<6x4x4xf32>
  %batch0 = linalg.batch_matmul ins(%arg0, %arg1 : tensor<6x4x4xf32>, tensor<6x4x4xf32>) outs(%fill0 : tensor<6x4x4xf32>) -> tensor<6x4x4xf32>
  %c1 = arith.constant 3.0 : f32
  %pad0 = tensor.pad %batch0 low[3, 2, 2] high[3, 1, 1] {
  ^bb0(%at0: index, %at1: index, %at2: index):
    tensor.yield %c1 : f32
  } : tensor<6x4x4xf32> to tensor<12x7x7xf32>
  %empty1 = tensor.empty() : tensor<6x16xf32>
  %unpack0 = linalg.unpack %arg0 inner_dims_pos = [1] inner_tiles = [4] into %empty1 : tensor<6x4x4xf32> -> tensor<6x16xf32>
  return %pad0, %unpack0 : tensor<12x7x7xf32>, tensor<6x16xf32>
}
// step: tile_using_for
%a1 = match value "%pad0" in %root
tile_using_for %a1 tile_sizes [3, 3, 16]
// step: fuse_into_containing_op
%a2 = match value "%batch0" in %root
%b2 = match value "%pad0" in %root
fuse_into_containing_op %a2 into %b2
// step: unroll
%a3 = match value "%pad0_written2" in %root
transform.loop.unroll %a3 {factor = 3}
// step: fuse_into_containing_op
%a5 = match value "%fill0" in %root
%b5 = match value "%pad0_3" in %root
fuse_into_containing_op %a5 into %b5
