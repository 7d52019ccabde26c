func.func @main(%arg0: tensor<8x9xf32>, %arg1: tensor<8xf32>, %arg2: tensor<8x9xf32>, %arg3: tensor<f32>) -> (tensor<f32>, tensor<f32>) {
  %empty0 = tensor.empty() : tensor<8x9xf32>
  %map0 = linalg.generic
      {indexing_maps = [affine_map<(d0, d1) -> (d0, d1)>, affine_map<(d0, d1) -> (d0)>, affine_map<(d0, d1) -> (d0, d1)>], iterator_types = ["parallel", "parallel"]}
      ins(%arg0, %arg1 : tensor<8x9xf32>, tensor<8xf32>) outs(%empty0 : tensor<8x9xf32>) {
  ^bb0(%x0: f32, %x1: f32, %out0: f32):
    %y = arith.maximumf %x0, %x1 : f32
    linalg.yield %y : f32
  } -> (tensor<8x9xf32>)
  %c0 = arith.constant 0.0 : f32
  %empty1 = tensor.empty() : tensor<8x9xf32>
  %fill0 = linalg.fill ins(%c0 : f32) outs(%empty1 : tensor<8x9xf32>) -> tensor<8x9xf32>
  %mul0 = linalg.mul ins(%map0, %arg2 : tensor<8x9xf32>, tensor<8x9xf32>) outs(%fill0 : tensor<8x9xf32>) -> tensor<8x9xf32>
  %empty2 = tensor.empty() : tensor<f32>
  %fill1 = linalg.fill ins(%c0 : f32) outs(%empty2 : tensor<f32>) -> tensor<f32>
  %reduce0, %reduce1 = linalg.generic
      {indexing_maps = [affine_map<(d0, d1) -> (d0, d1)>, affine_map<(d0, d1) -> ()>, affine_map<(d0, d1) -> ()>], iterator_types = ["reduction", "reduction"]}
      ins(%mul0 : tensor<8x9xf32>) outs(%arg3, %fill1 : tensor<f32>, tensor<f32>) {
  ^bb0(%x0: f32, %out0: f32, %out1: f32):
    %position = linalg.index 1 : index
    %integer = arith.index_cast %position : index to i32
    %i = arith.sitofp %integer : i32 to f32
    %term = arith.addf %x0, %i : f32
    %new0 = arith.maximumf %out0, %term : f32
    %new1 = arith.addf %out1, %term : f32
    linalg.yield %new0, %new1 : f32, f32
  } -> (tensor<f32>, tensor<f32>)
  return %reduce0, %reduce1 : tensor<f32>, tensor<f32>
}
// step: fuse
%a1 = match value "%reduce0" in %root
fuse %a1 tile_sizes [8, 0] {use_forall}
// step: through_shared_memory
%a3 = match value "%map0_tile" in %root
%b3 = match value "%mul0_tile" in %root
tile_using_forall %a3 num_threads [1, 0] (mapping = [#gpu.thread<linear_dim_0>])
tile_using_forall %b3 num_threads [0, 2] (mapping = [#gpu.thread<linear_dim_0>])
fuse_and_hoist %root {workgroup_size = 2}
