// Written by scripts/make_examples.py, with IREE 3.14.0.
module {
  util.func public @main$async(%x: !hal.buffer_view, %w1: !hal.buffer_view, %b1: !hal.buffer_view, %w2: !hal.buffer_view, %b2: !hal.buffer_view, %arg5: !hal.fence, %arg6: !hal.fence) -> !hal.buffer_view attributes {inlining_policy = #util.inline.never, iree.abi.model = "coarse-fences", iree.abi.stub} {
    %cst = arith.constant 0.000000e+00 : f32
    %0 = hal.tensor.import wait(%arg5) => %x : !hal.buffer_view -> tensor<32x48xf32>
    %1 = hal.tensor.import wait(%arg5) => %w1 : !hal.buffer_view -> tensor<48x64xf32>
    %2 = hal.tensor.import wait(%arg5) => %b1 : !hal.buffer_view -> tensor<64xf32>
    %3 = hal.tensor.import wait(%arg5) => %w2 : !hal.buffer_view -> tensor<64x16xf32>
    %4 = hal.tensor.import wait(%arg5) => %b2 : !hal.buffer_view -> tensor<16xf32>
    %5 = tensor.empty() : tensor<32x64xf32>
    %6 = linalg.fill ins(%cst : f32) outs(%5 : tensor<32x64xf32>) -> tensor<32x64xf32>
    %7 = linalg.matmul ins(%0, %1 : tensor<32x48xf32>, tensor<48x64xf32>) outs(%6 : tensor<32x64xf32>) -> tensor<32x64xf32>
    %8 = linalg.generic {indexing_maps = [affine_map<(d0, d1) -> (d0, d1)>, affine_map<(d0, d1) -> (d1)>, affine_map<(d0, d1) -> (d0, d1)>], iterator_types = ["parallel", "parallel"]} ins(%7, %2 : tensor<32x64xf32>, tensor<64xf32>) outs(%5 : tensor<32x64xf32>) {
    ^bb0(%in: f32, %in_0: f32, %out: f32):
      %16 = arith.addf %in, %in_0 : f32
      linalg.yield %16 : f32
    } -> tensor<32x64xf32>
    %9 = linalg.generic {indexing_maps = [affine_map<(d0, d1) -> (d0, d1)>, affine_map<(d0, d1) -> (d0, d1)>], iterator_types = ["parallel", "parallel"]} ins(%8 : tensor<32x64xf32>) outs(%5 : tensor<32x64xf32>) {
    ^bb0(%in: f32, %out: f32):
      %16 = arith.cmpf ugt, %in, %cst : f32
      %17 = arith.select %16, %in, %cst : f32
      linalg.yield %17 : f32
    } -> tensor<32x64xf32>
    %10 = tensor.empty() : tensor<32x16xf32>
    %11 = linalg.fill ins(%cst : f32) outs(%10 : tensor<32x16xf32>) -> tensor<32x16xf32>
    %12 = linalg.matmul ins(%9, %3 : tensor<32x64xf32>, tensor<64x16xf32>) outs(%11 : tensor<32x16xf32>) -> tensor<32x16xf32>
    %13 = linalg.generic {indexing_maps = [affine_map<(d0, d1) -> (d0, d1)>, affine_map<(d0, d1) -> (d1)>, affine_map<(d0, d1) -> (d0, d1)>], iterator_types = ["parallel", "parallel"]} ins(%12, %4 : tensor<32x16xf32>, tensor<16xf32>) outs(%10 : tensor<32x16xf32>) {
    ^bb0(%in: f32, %in_0: f32, %out: f32):
      %16 = arith.addf %in, %in_0 : f32
      linalg.yield %16 : f32
    } -> tensor<32x16xf32>
    %14 = hal.tensor.barrier join(%13 : tensor<32x16xf32>) => %arg6 : !hal.fence
    %15 = hal.tensor.export %14 : tensor<32x16xf32> -> !hal.buffer_view
    util.return %15 : !hal.buffer_view
  }
  util.func public @main(%x: !hal.buffer_view, %w1: !hal.buffer_view, %b1: !hal.buffer_view, %w2: !hal.buffer_view, %b2: !hal.buffer_view) -> !hal.buffer_view attributes {iree.abi.stub} {
    %0 = util.null : !hal.fence
    %c-1_i32 = arith.constant -1 : i32
    %c0 = arith.constant 0 : index
    %device_0 = hal.devices.get %c0 : !hal.device
    %fence = hal.fence.create device(%device_0 : !hal.device) flags("None") : !hal.fence
    %1 = util.call @main$async(%x, %w1, %b1, %w2, %b2, %0, %fence) : (!hal.buffer_view, !hal.buffer_view, !hal.buffer_view, !hal.buffer_view, !hal.buffer_view, !hal.fence, !hal.fence) -> !hal.buffer_view
    %status = hal.fence.await until([%fence]) timeout_millis(%c-1_i32) flags("None") : i32
    util.return %1 : !hal.buffer_view
  }
}
