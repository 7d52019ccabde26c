func.func @main(%arg0: tensor<?x4xf32>, %arg1: tensor<1x?xf32>, %arg2: tensor<1x4xf32>, %arg3: tensor<f32>) -> (tensor<f32>) {
  %c0 = arith.constant 0 : index
  %n0 = tensor.dim %arg0, %c0 : tensor<?x4xf32>
  %matmul0 = linalg.matmul ins(%arg1, %arg0 : tensor<1x?xf32>, tensor<?x4xf32>) outs(%arg2 : tensor<1x4xf32>) -> tensor<1x4xf32>
  %reduce0 = linalg.generic
      {indexing_maps = [affine_map<(d0, d1) -> (d0, d1)>, affine_map<(d0, d1) -> ()>], iterator_types = ["reduction", "reduction"]}
      ins(%matmul0 : tensor<1x4xf32>) outs(%arg3 : tensor<f32>) {
  ^bb0(%x0: f32, %out0: f32):
    %new0 = arith.addf %x0, %x0 : f32
    linalg.yield %new0 : f32
  } -> (tensor<f32>)
  %c1 = arith.constant -2.0 : f32
  %empty0 = tensor.empty() : tensor<f32>
  %fill0 = linalg.fill ins(%c1 : f32) outs(%empty0 : tensor<f32>) -> tensor<f32>
  %copy0 = linalg.copy ins(%reduce0 : tensor<f32>) outs(%fill0 : tensor<f32>) -> tensor<f32>
  return %copy0 : tensor<f32>
}
// step: tile_using_forall
%a1 = match value "%reduce0" in %root
tile_using_forall %a1 num_threads [8, 0]
