!matrix = tensor<96x96xf32>
func.func @main(%a: !matrix, %b: !matrix) -> !matrix {
  %zero = arith.constant 0.0 : f32
  %empty = tensor.empty() : !matrix
  %init = linalg.fill ins(%zero : f32) outs(%empty : !matrix) -> !matrix
  %c = linalg.matmul ins(%a, %b : !matrix, !matrix)
                     outs(%init : !matrix) -> !matrix
  return %c : !matrix
}
// -----
%matmul = match ops{["linalg.matmul"]} in %root
%fill = match ops{["linalg.fill"]} in %root
%tile, %blocks = tile_using_forall %matmul tile_sizes [32, 48]
    (mapping = [#gpu.block<y>, #gpu.block<x>])
fuse_into_containing_op %fill into %blocks
tile_using_forall %tile num_threads [4, 8]
    (mapping = [#gpu.thread<y>, #gpu.thread<x>])
