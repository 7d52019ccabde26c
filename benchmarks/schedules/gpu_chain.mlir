// y = max(2 x + 1, 0)^2 as three ops, fused so that each element crosses the memory bus once each way.
#same = affine_map<(i) -> (i)>
!vector = tensor<67108864xf32>
func.func @chain(%x: !vector) -> !vector {
  %zero = arith.constant 0.0 : f32
  %one = arith.constant 1.0 : f32
  %two = arith.constant 2.0 : f32
  %empty = tensor.empty() : !vector
  %scaled = linalg.generic {indexing_maps = [#same, #same], iterator_types = ["parallel"]}
      ins(%x : !vector) outs(%empty : !vector) {
  ^bb0(%element: f32, %unused: f32):
    %twice = arith.mulf %element, %two : f32
    %sum = arith.addf %twice, %one : f32
    linalg.yield %sum : f32
  } -> !vector
  %clamped = linalg.generic {indexing_maps = [#same, #same], iterator_types = ["parallel"]}
      ins(%scaled : !vector) outs(%empty : !vector) {
  ^bb0(%element: f32, %unused: f32):
    %larger = arith.maximumf %element, %zero : f32
    linalg.yield %larger : f32
  } -> !vector
  %y = linalg.square ins(%clamped : !vector) outs(%empty : !vector) -> !vector
  return %y : !vector
}
transform.named_sequence @__transform_main(%root: !transform.any_op) {
  %last = match value "%y" in %root
  %block, %blocks = tile_using_forall %last tile_sizes [1024] (mapping = [#gpu.block<x>])
  tile_using_forall %block tile_sizes [4] (mapping = [#gpu.thread<x>])
  fuse_and_hoist %root
}
