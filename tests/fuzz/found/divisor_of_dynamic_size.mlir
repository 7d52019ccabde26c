func.func @main(%arg0: tensor<?x6x?xf32>, %arg1: tensor<?xf32>, %arg2: tensor<8x?xf32>) -> (tensor<?x?x6xf32>, tensor<12x?xf32>) {
  %c0 = arith.constant 0 : index
  %n0 = tensor.dim %arg0, %c0 : tensor<?x6x?xf32>
  %c1 = arith.constant 2 : index
  %n1 = tensor.dim %arg0, %c1 : tensor<?x6x?xf32>
  %c2 = arith.constant 0.0 : f32
  %empty0 = tensor.empty(%n1, %n0) : tensor<?x?x6xf32>
  %fill0 = linalg.fill ins(%c2 : f32) outs(%empty0 : tensor<?x?x6xf32>) -> tensor<?x?x6xf32>
  %map0 = linalg.generic
      {indexing_maps = [affine_map<(d0, d1, d2) -> (d0, d1, d2)>, affine_map<(d0, d1, d2) -> (d2)>, affine_map<(d0, d1, d2) -> (d2, d0, d1)>], iterator_types = ["parallel", "parallel", "parallel"]}
      ins(%arg0, %arg1 : tensor<?x6x?xf32>, tensor<?xf32>) outs(%fill0 : tensor<?x?x6xf32>) {
  ^bb0(%x0: f32, %x1: f32, %out0: f32):
    %y = arith.addf %x0, %x1 : f32
    %position = linalg.index 1 : index
    %integer = arith.index_cast %position : index to i32
    %i = arith.sitofp %integer : i32 to f32
    %z = arith.addf %y, %i : f32
    linalg.yield %z : f32
  } -> (tensor<?x?x6xf32>)
  %n2 = affine.apply affine_map<()[s0] -> (s0 + 1)>()[%n0]
  %slice0 = tensor.extract_slice %arg2[1, 0] [6, %n0] [1, 1] : tensor<8x?xf32> to tensor<6x?xf32>
  %reduce0 = linalg.generic
      {indexing_maps = [affine_map<(d0, d1, d2) -> (d0, d1, d2)>, affine_map<(d0, d1, d2) -> (d2, d1)>], iterator_types = ["reduction", "parallel", "parallel"]}
      ins(%map0 : tensor<?x?x6xf32>) outs(%slice0 : tensor<6x?xf32>) {
  ^bb0(%x0: f32, %out0: f32):
    %position = linalg.index 2 : index
    %integer = arith.index_cast %position : index to i32
    %i = arith.sitofp %integer : i32 to f32
    %term = arith.addf %x0, %i : f32
    %new0 = arith.maximumf %term, %out0 : f32
    linalg.yield %new0 : f32
  } -> (tensor<6x?xf32>)
  %n3 = affine.apply affine_map<()[s0] -> (s0 + 3)>()[%n0]
  %pad0 = tensor.pad %reduce0 low[3, 3] high[3, 0] {
  ^bb0(%at0: index, %at1: index):
    tensor.yield %c2 : f32
  } : tensor<6x?xf32> to tensor<12x?xf32>
  return %map0, %pad0 : tensor<?x?x6xf32>, tensor<12x?xf32>
}
// step: multitile_sizes
%a2 = match value "%map0" in %root
%b2, %c2, %d2 = multitile_sizes %a2 {dimension = 2, target_size = 4, divisor = 2}
%e2 = split %a2 after %d2 {dimension = 2}
%f2, %g2 = split_handle %e2
tile_using_for %f2 tile_sizes [0, 0, %b2]
tile_using_for %g2 tile_sizes [0, 0, %c2]
