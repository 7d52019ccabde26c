// A 3x3 box blur in two stages. Each tile computes the rows of the first stage that it needs, so they never leave
// the cache. The two rows that neighbouring tiles share are computed twice.
func.func @blur(%image: tensor<4098x4098xf32>) -> tensor<4096x4096xf32> {
  %third = arith.constant 0.333333343 : f32
  %rows = tensor.empty() : tensor<4098x4096xf32>
  %across = linalg.generic {indexing_maps = [affine_map<(y, x) -> (y, x)>, affine_map<(y, x) -> (y, x + 1)>,
                                             affine_map<(y, x) -> (y, x + 2)>, affine_map<(y, x) -> (y, x)>],
                            iterator_types = ["parallel", "parallel"]}
      ins(%image, %image, %image : tensor<4098x4098xf32>, tensor<4098x4098xf32>, tensor<4098x4098xf32>)
      outs(%rows : tensor<4098x4096xf32>) {
  ^bb0(%left: f32, %middle: f32, %right: f32, %unused: f32):
    %two = arith.addf %left, %middle : f32
    %three = arith.addf %two, %right : f32
    %mean = arith.mulf %three, %third : f32
    linalg.yield %mean : f32
  } -> tensor<4098x4096xf32>
  %empty = tensor.empty() : tensor<4096x4096xf32>
  %down = linalg.generic {indexing_maps = [affine_map<(y, x) -> (y, x)>, affine_map<(y, x) -> (y + 1, x)>,
                                           affine_map<(y, x) -> (y + 2, x)>, affine_map<(y, x) -> (y, x)>],
                          iterator_types = ["parallel", "parallel"]}
      ins(%across, %across, %across : tensor<4098x4096xf32>, tensor<4098x4096xf32>, tensor<4098x4096xf32>)
      outs(%empty : tensor<4096x4096xf32>) {
  ^bb0(%above: f32, %middle: f32, %below: f32, %unused: f32):
    %two = arith.addf %above, %middle : f32
    %three = arith.addf %two, %below : f32
    %mean = arith.mulf %three, %third : f32
    linalg.yield %mean : f32
  } -> tensor<4096x4096xf32>
  return %down : tensor<4096x4096xf32>
}
transform.named_sequence @__transform_main(%root: !transform.any_op) {
  %across = match value "%across" in %root
  %down = match value "%down" in %root
  %tile, %tiles = tile_using_forall %down tile_sizes [16, 2048]
  fuse_into_containing_op %across into %tiles
}
