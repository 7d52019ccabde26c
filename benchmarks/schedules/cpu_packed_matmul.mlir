// A B on a CPU, as BLIS does it. Both operands are packed, so that the micro-kernel reads each in the order of its
// memory. A panel of B stays in the second cache while every strip of A goes past it, with 4x24 sums in registers.
!a = tensor<${M}x${K}xf32>
!b = tensor<${K}x${N}xf32>
!c = tensor<${M}x${N}xf32>
func.func @matmul(%a: !a, %b: !b) -> !c {
  %zero = arith.constant 0.0 : f32
  %empty = tensor.empty() : !c
  %zeros = linalg.fill ins(%zero : f32) outs(%empty : !c) -> !c
  %product = linalg.matmul ins(%a, %b : !a, !b) outs(%zeros : !c) -> !c
  return %product : !c
}
transform.named_sequence @__transform_main(%root: !transform.any_op) {
  %matmul = match ops{["linalg.matmul"]} in %root
  %zeros = match ops{["linalg.fill"]} in %root
  %packed = pack %matmul packed_sizes = [${MR}, ${NR}, 4]
  %columns = get_producer_of_operand %packed[1]
  %kernel, %b, %none = pack_transpose %columns with_compute_op(%packed) outer_perm = [1, 0] inner_perm = [1, 0]
  apply_patterns to %root { transform.apply_patterns.canonicalization }
  %a = get_producer_of_operand %kernel[0]
  %start = get_producer_of_operand %kernel[2]
  %unpack = get_consumers_of_result %kernel[0]

  // Each operand is packed along its own rows, a vector at a time.
  %a_rows, %a_threads = tile_using_forall %a tile_sizes [1, 0]
  %a_tile, %a_loop = tile_using_for %a_rows tile_sizes [0, 1]
  %b_rows, %b_threads = tile_using_forall %b tile_sizes [0, 1]
  %b_tile, %b_loop = tile_using_for %b_rows tile_sizes [1, 0]

  // The packed result never exists: each tile of it goes from registers to its place.
  %panel, %panels = tile_using_forall %unpack tile_sizes [0, ${NR}]
  %panel_kernel = fuse_into_containing_op %kernel into %panels
  %panel_start = fuse_into_containing_op %start into %panels
  %panel_zeros = fuse_into_containing_op %zeros into %panels
  %tile, %strips = tile_using_for %panel tile_sizes [${MR}, 0]
  %micro = fuse_into_containing_op %panel_kernel into %strips
  %tile_start = fuse_into_containing_op %panel_start into %strips
  %tile_zeros = fuse_into_containing_op %panel_zeros into %strips
  %step, %k = tile_using_for %micro tile_sizes [0, 0, 1]

  vectorize %a_tile vector_sizes [1, 1, ${MR}, 4]
  vectorize %b_tile vector_sizes [1, 1, 4, ${NR}]
  vectorize %tile_zeros vector_sizes [${MR}, ${NR}]
  vectorize %tile_start
  vectorize %step
  hoist_redundant_vector_transfers %root
}
