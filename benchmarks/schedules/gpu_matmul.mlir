// C = A B on a GPU. Each block copies tiles of A and B into shared memory, and each thread keeps 16x4 sums in
// registers. The lanes of a warp share their rows of A and read neighbouring columns of B, with no bank conflict.
func.func @matmul(%a: tensor<4096x4096xf32>, %b: tensor<4096x4096xf32>) -> tensor<4096x4096xf32> {
  %zero = arith.constant 0.0 : f32
  %empty = tensor.empty() : tensor<4096x4096xf32>
  %init = linalg.fill ins(%zero : f32) outs(%empty : tensor<4096x4096xf32>) -> tensor<4096x4096xf32>
  %c = linalg.matmul ins(%a, %b : tensor<4096x4096xf32>, tensor<4096x4096xf32>)
                     outs(%init : tensor<4096x4096xf32>) -> tensor<4096x4096xf32>
  return %c : tensor<4096x4096xf32>
}
transform.named_sequence @__transform_main(%root: !transform.any_op) {
  %matmul = match ops{["linalg.matmul"]} in %root
  %block, %blocks = tile_using_forall %matmul tile_sizes [64, 128] (mapping = [#gpu.block<y>, #gpu.block<x>])
  %step, %k = tile_using_for %block tile_sizes [0, 0, 16]
  %operands = get_operand %step[0, 1]
  %shared = promote_tensor to #gpu.address_space<workgroup> %operands
  %copies = get_defining_op %shared
  map_copy_to_threads %copies total_num_threads = 128 desired_bit_alignment = 128
  tile_using_forall %step num_threads [4, 32] (mapping = [#gpu.thread<y>, #gpu.thread<x>])
  fuse_and_hoist %root {workgroup_size = 128}
}
