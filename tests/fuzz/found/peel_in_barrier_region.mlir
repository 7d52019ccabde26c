func.func @main(%arg0: tensor<2x6xf32>, %arg1: tensor<4x7xf32>) -> (tensor<1x2x4x3xf32>, tensor<1x1x4xf32>, tensor<2x5xf32>) {
  %c0 = arith.constant -2.0 : f32
  %empty0 = tensor.empty() : tensor<2x6xf32>
  %fill0 = linalg.fill ins(%c0 : f32) outs(%empty0 : tensor<2x6xf32>) -> tensor<2x6xf32>
  %c1 = arith.constant 3.0 : f32
  %empty1 = tensor.empty() : tensor<1x2x4x3xf32>
  %pack0 = linalg.pack %fill0 padding_value(%c1 : f32) inner_dims_pos = [0, 1] inner_tiles = [4, 3] into %empty1 : tensor<2x6xf32> -> tensor<1x2x4x3xf32>
  %slice0 = tensor.extract_slice %pack0[0, 1, 0, 0] [1, 1, 4, 1] [1, 2, 1, 1] : tensor<1x2x4x3xf32> to tensor<1x1x4xf32>
  %slice1 = tensor.extract_slice %arg1[1, 1] [2, 5] [1, 1] : tensor<4x7xf32> to tensor<2x5xf32>
  %gather0 = linalg.generic
      {indexing_maps = [affine_map<(d0, d1) -> (d0, d1 + 1)>, affine_map<(d0, d1) -> (d0, d1)>], iterator_types = ["parallel", "parallel"]}
      ins(%arg0 : tensor<2x6xf32>) outs(%slice1 : tensor<2x5xf32>) {
  ^bb0(%x0: f32, %out0: f32):
    %y = arith.addf %x0, %x0 : f32
    linalg.yield %y : f32
  } -> (tensor<2x5xf32>)
  return %pack0, %slice0, %gather0 : tensor<1x2x4x3xf32>, tensor<1x1x4xf32>, tensor<2x5xf32>
}
// step: through_shared_memory
%a1 = match value "%fill0" in %root
%b1 = match value "%pack0" in %root
tile_using_forall %a1 num_threads [4, 4] (mapping = [#gpu.thread<linear_dim_0>, #gpu.thread<linear_dim_1>])
tile_using_forall %b1 num_threads [2, 3] (mapping = [#gpu.thread<linear_dim_0>, #gpu.thread<linear_dim_1>])
fuse_and_hoist %root {workgroup_size = 6}
// step: peel
%a3 = match value "%fill0_written2" in %root
transform.loop.peel %a3
