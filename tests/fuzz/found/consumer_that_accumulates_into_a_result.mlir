func.func @main(%x: tensor<4x6xi32>, %start: tensor<4xi32>) -> tensor<4xi32> {
  %empty = tensor.empty() : tensor<4x6xi32>
  %most, %twice = linalg.generic
      {indexing_maps = [affine_map<(d0, d1) -> (d0, d1)>, affine_map<(d0, d1) -> (d0)>, affine_map<(d0, d1) -> (d0, d1)>], iterator_types = ["parallel", "reduction"]}
      ins(%x : tensor<4x6xi32>) outs(%start, %empty : tensor<4xi32>, tensor<4x6xi32>) {
  ^bb0(%in: i32, %so_far: i32, %unused: i32):
    %larger = arith.maxsi %in, %so_far : i32
    %double = arith.addi %in, %in : i32
    linalg.yield %larger, %double : i32, i32
  } -> (tensor<4xi32>, tensor<4x6xi32>)
  %sum = linalg.reduce { arith.addi } ins(%twice : tensor<4x6xi32>) outs(%most : tensor<4xi32>) dimensions = [1]
  return %sum : tensor<4xi32>
}
// step: tile_using_for
%a1 = match value "%most" in %root
tile_using_for %a1 tile_sizes [0, 2]
// step: fuse_consumer
%a2 = match value "%sum" in %root
%b2 = match value "%most" in %root
transform.test.fuse_consumer %a2 into (%b2)
