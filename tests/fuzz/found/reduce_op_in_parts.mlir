func.func @main(%arg0: tensor<2x6xi32>, %arg1: tensor<i32>) -> (tensor<i32>) {
  %reduce0 = linalg.generic
      {indexing_maps = [affine_map<(d0, d1) -> (d0, d1)>, affine_map<(d0, d1) -> ()>], iterator_types = ["reduction", "reduction"]}
      ins(%arg0 : tensor<2x6xi32>) outs(%arg1 : tensor<i32>) {
  ^bb0(%x0: i32, %out0: i32):
    %new0 = arith.addi %x0, %out0 : i32
    linalg.yield %new0 : i32
  } -> (tensor<i32>)
  return %reduce0 : tensor<i32>
}
// step: tile_reduction_using_for
%a1 = match value "%reduce0" in %root
tile_reduction_using_for %a1 by tile_sizes = [4, 5]
// step: tile_reduction_using_for
%a2 = match value "%reduce0" in %root
tile_reduction_using_for %a2 by tile_sizes = [8, 8]
