// Each thread turns a 4x4 tile in its registers, so that both its loads and its stores are 16 bytes wide.
// A warp reads 4 runs of 128 bytes and writes 8 runs of 64, so it uses every byte of each sector that it touches.
!matrix = tensor<8192x8192xf32>
func.func @transpose(%x: !matrix) -> !matrix {
  %empty = tensor.empty() : !matrix
  %y = linalg.transpose ins(%x : !matrix) outs(%empty : !matrix) permutation = [1, 0]
  return %y : !matrix
}
transform.named_sequence @__transform_main(%root: !transform.any_op) {
  %transpose = match ops{["linalg.transpose"]} in %root
  %block, %blocks = tile_using_forall %transpose tile_sizes [64, 32] (mapping = [#gpu.block<y>, #gpu.block<x>])
  %tile, %threads = tile_using_forall %block tile_sizes [4, 4] (mapping = [#gpu.thread<y>, #gpu.thread<x>])
  %source = get_operand %tile[0]
  promote_tensor %source
}
