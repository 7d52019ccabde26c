func.func @main(%arg0: tensor<7x8xi32>) -> (tensor<24xi32>, tensor<24xi32>) {
  %slice0 = tensor.extract_slice %arg0[0, 2] [4, 6] [2, 1] : tensor<7x8xi32> to tensor<4x6xi32>
  %empty0 = tensor.empty() : tensor<24xi32>
  %unpack0 = linalg.unpack %slice0 inner_dims_pos = [0] inner_tiles = [6] into %empty0 : tensor<4x6xi32> -> tensor<24xi32>
  %slice1 = tensor.extract_slice %unpack0[0] [24] [1] : tensor<24xi32> to tensor<24xi32>
  %c0 = arith.constant 0 : i32
  %prefix0 = linalg.generic
      {indexing_maps = [affine_map<(d0, d1) -> (d1)>, affine_map<(d0, d1) -> (d0)>], iterator_types = ["parallel", "reduction"]}
      ins(%slice1 : tensor<24xi32>) outs(%slice1 : tensor<24xi32>) {
  ^bb0(%x0: i32, %out0: i32):
    %last = linalg.index 0 : index
    %term = linalg.index 1 : index
    %counts = arith.cmpi ule, %term, %last : index
    %masked = arith.select %counts, %x0, %c0 : i32
    %y = arith.addi %out0, %masked : i32
    linalg.yield %y : i32
  } -> (tensor<24xi32>)
  return %unpack0, %prefix0 : tensor<24xi32>, tensor<24xi32>
}
// step: pad
%a1 = match value "%prefix0" in %root
transform.structured.pad %a1 pad_to_multiple_of [2] {padding_values = [0 : i32, 0 : i32], padding_dimensions = [0]}
// step: tile_using_for
%a2 = match value "%unpack0" in %root
tile_using_for %a2 tile_sizes [8] interchange = [0]
// step: fuse_consumer
%a3 = match value "%prefix0_tile" in %root
%b3 = match value "%unpack0" in %root
fuse_consumer %a3 into %b3
