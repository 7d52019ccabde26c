// max(A B + bias, 0) on a CPU. Each thread packs a panel of B, and runs every row of its block past that panel
// with 6x64 sums in registers. Six rows fill three quarters of them, and peeling gives the short last tile a
// static shape too.
!matrix = tensor<1024x1024xf32>
func.func @dense(%a: !matrix, %b: !matrix, %bias: tensor<1024xf32>) -> !matrix {
  %zero = arith.constant 0.0 : f32
  %empty = tensor.empty() : !matrix
  %zeros = linalg.fill ins(%zero : f32) outs(%empty : !matrix) -> !matrix
  %product = linalg.matmul ins(%a, %b : !matrix, !matrix) outs(%zeros : !matrix) -> !matrix
  %layer = linalg.generic {indexing_maps = [affine_map<(row, column) -> (column)>,
                                            affine_map<(row, column) -> (row, column)>],
                           iterator_types = ["parallel", "parallel"]}
      ins(%bias : tensor<1024xf32>) outs(%product : !matrix) {
  ^bb0(%offset: f32, %dot: f32):
    %biased = arith.addf %dot, %offset : f32
    %rectified = arith.maximumf %biased, %zero : f32
    linalg.yield %rectified : f32
  } -> !matrix
  return %layer : !matrix
}
transform.named_sequence @__transform_main(%root: !transform.any_op) {
  %last = match value "%layer" in %root
  tile_using_forall %last tile_sizes [512, 64]
  fuse_and_hoist %root
  %block = match ops{["linalg.matmul"]} in %root
  %step, %k = tile_using_for %block tile_sizes [0, 0, 256]
  %panel = get_operand %step[1]
  promote_tensor %panel
  %micro, %rows = tile_using_for %step tile_sizes [6, 0, 0]
  transform.loop.peel %rows
}
