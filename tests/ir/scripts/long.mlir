// Scripts as MLIR 22 reads them.
module attributes {transform.with_named_sequence} {
  transform.named_sequence @tile(%op: !transform.any_op {transform.consumed}) -> !transform.any_op {
    %tiled, %loops:2 = transform.structured.tile_using_for %op tile_sizes [4, 8] interchange = [1, 0]
        : (!transform.any_op) -> (!transform.any_op, !transform.any_op, !transform.any_op)
    transform.yield %loops#0 : !transform.any_op
  }
  transform.named_sequence @__transform_main(%root: !transform.any_op {transform.readonly}) {
    %all = transform.structured.match ops{["linalg.fill", "linalg.matmul"]} in %root : (!transform.any_op) -> !transform.any_op
    %tagged = transform.structured.match interface{LinalgOp} attributes {demo.tag} in %root : (!transform.any_op) -> !transform.any_op
    %fill, %matmul = transform.split_handle %all : (!transform.any_op) -> (!transform.any_op, !transform.any_op)
    %tile, %blocks = transform.structured.tile_using_forall %matmul num_threads [2, 2] (mapping = [#gpu.block<y>, #gpu.block<x>])
        : (!transform.any_op) -> (!transform.any_op, !transform.any_op)
    %fused, %loop = transform.structured.fuse_into_containing_op %fill into %blocks
        : (!transform.any_op, !transform.any_op) -> (!transform.any_op, !transform.any_op)
    %inner = transform.include @tile failures(propagate) (%tile) : (!transform.any_op) -> !transform.any_op
    transform.loop.unroll %inner {factor = 2} : !transform.any_op
    transform.apply_patterns to %root {
      transform.apply_patterns.canonicalization
    } : !transform.any_op
    transform.yield
  }
}
// -----
transform.sequence failures(suppress) {
^bb0(%root: !transform.any_op):
  %ops = transform.structured.match ops{["linalg.generic"]} in %root : (!transform.any_op) -> !transform.any_op
  %size = transform.param.constant 4 : i64 -> !transform.param<i64>
  transform.foreach %ops : !transform.any_op {
  ^bb0(%op: !transform.any_op):
    %halves = transform.structured.split %op after 3 {dimension = 0} : !transform.any_op
    %padded, %pad, %copy = transform.structured.pad %op pad_to_multiple_of [2] {padding_dimensions = [0]}
        : (!transform.any_op) -> (!transform.any_op, !transform.any_op, !transform.any_op)
    transform.debug.emit_remark_at %padded, "padded" : !transform.any_op
  }
}
