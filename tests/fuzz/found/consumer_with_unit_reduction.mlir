func.func @main(%arg0: tensor<4x8xf32>, %arg1: tensor<2x1xf32>, %arg2: tensor<3xf32>) -> (tensor<8x4xf32>, tensor<3xf32>) {
  %empty0 = tensor.empty() : tensor<8x4xf32>
  %map0 = linalg.generic
      {indexing_maps = [affine_map<(d0, d1) -> (d0, d1)>, affine_map<(d0, d1) -> (d0, d1)>, affine_map<(d0, d1) -> (d1, d0)>], iterator_types = ["parallel", "parallel"]}
      ins(%arg0, %arg0 : tensor<4x8xf32>, tensor<4x8xf32>) outs(%empty0 : tensor<8x4xf32>) {
  ^bb0(%x0: f32, %x1: f32, %out0: f32):
    %y = arith.maximumf %x0, %x1 : f32
    linalg.yield %y : f32
  } -> (tensor<8x4xf32>)
  %c0 = arith.constant 0.0 : f32
  %empty1 = tensor.empty() : tensor<7x4xf32>
  %fill0 = linalg.fill ins(%c0 : f32) outs(%empty1 : tensor<7x4xf32>) -> tensor<7x4xf32>
  %conv0 = linalg.conv_2d ins(%map0, %arg1 : tensor<8x4xf32>, tensor<2x1xf32>) outs(%fill0 : tensor<7x4xf32>) -> tensor<7x4xf32>
  %empty2 = tensor.empty() : tensor<4xf32>
  %fill1 = linalg.fill ins(%c0 : f32) outs(%empty2 : tensor<4xf32>) -> tensor<4xf32>
  %reduce0 = linalg.reduce ins(%conv0 : tensor<7x4xf32>) outs(%fill1 : tensor<4xf32>) dimensions = [0] (%x0: f32, %out0: f32) {
    %new0 = arith.addf %x0, %out0 : f32
    linalg.yield %new0 : f32
  }
  %slice0 = tensor.extract_slice %reduce0[1] [3] [1] : tensor<4xf32> to tensor<3xf32>
  %empty3 = tensor.empty() : tensor<3xf32>
  %fill2 = linalg.fill ins(%c0 : f32) outs(%empty3 : tensor<3xf32>) -> tensor<3xf32>
  %map1 = linalg.generic
      {indexing_maps = [affine_map<(d0) -> (d0)>, affine_map<(d0) -> (d0)>, affine_map<(d0) -> (d0)>], iterator_types = ["parallel"]}
      ins(%slice0, %arg2 : tensor<3xf32>, tensor<3xf32>) outs(%fill2 : tensor<3xf32>) {
  ^bb0(%x0: f32, %x1: f32, %out0: f32):
    %y = arith.maximumf %x0, %x1 : f32
    %position = linalg.index 0 : index
    %integer = arith.index_cast %position : index to i32
    %i = arith.sitofp %integer : i32 to f32
    %z = arith.addf %y, %i : f32
    linalg.yield %z : f32
  } -> (tensor<3xf32>)
  return %map0, %map1 : tensor<8x4xf32>, tensor<3xf32>
}
// step: split_reduction
%a1 = match value "%reduce0" in %root
split_reduction %a1 {split_factor = 7, insert_split_dimension = 1, use_scaling_algorithm}
// step: tile_using_forall
%a2 = match value "%reduce0_tile" in %root
tile_using_forall %a2 num_threads [16, 0, 1] (mapping = [#gpu.thread<linear_dim_1>, #gpu.thread<linear_dim_0>])
// step: fuse_consumer
%a3 = match value "%reduce0" in %root
%b3 = match value "%reduce0_tile" in %root
fuse_consumer %a3 into %b3
