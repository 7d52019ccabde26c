// A 3x3 blur in two stages. Each tile computes the rows of the first stage that it needs, so they never leave the
// cache. The two rows that neighbouring tiles share are computed twice.
!image = tensor<4098x4098xf32>
!rows = tensor<4098x4096xf32>
!blurred = tensor<4096x4096xf32>
func.func @blur(%image: !image) -> !blurred {
  %zero = arith.constant 0.0 : f32
  %wide = arith.constant dense<0.333333343> : tensor<1x3xf32>
  %tall = arith.constant dense<0.333333343> : tensor<3x1xf32>
  %no_rows = tensor.empty() : !rows
  %zero_rows = linalg.fill ins(%zero : f32) outs(%no_rows : !rows) -> !rows
  %across = linalg.conv_2d ins(%image, %wide : !image, tensor<1x3xf32>) outs(%zero_rows : !rows) -> !rows
  %empty = tensor.empty() : !blurred
  %zeros = linalg.fill ins(%zero : f32) outs(%empty : !blurred) -> !blurred
  %down = linalg.conv_2d ins(%across, %tall : !rows, tensor<3x1xf32>) outs(%zeros : !blurred) -> !blurred
  return %down : !blurred
}
transform.named_sequence @__transform_main(%root: !transform.any_op) {
  %last = match value "%down" in %root
  tile_using_forall %last tile_sizes [16, 2048]
  fuse_and_hoist %root
}
