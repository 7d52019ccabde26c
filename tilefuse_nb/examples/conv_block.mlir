// Written by scripts/make_examples.py, with IREE 3.14.0.
module {
  util.func public @main$async(%image: !hal.buffer_view, %filter: !hal.buffer_view, %bias: !hal.buffer_view, %arg3: !hal.fence, %arg4: !hal.fence) -> !hal.buffer_view attributes {inlining_policy = #util.inline.never, iree.abi.model = "coarse-fences", iree.abi.stub} {
    %cst = arith.constant 0.000000e+00 : f32
    %cst_0 = arith.constant 0xFF800000 : f32
    %0 = hal.tensor.import wait(%arg3) => %image : !hal.buffer_view -> tensor<2x3x16x16xf32>
    %1 = hal.tensor.import wait(%arg3) => %filter : !hal.buffer_view -> tensor<8x3x3x3xf32>
    %2 = hal.tensor.import wait(%arg3) => %bias : !hal.buffer_view -> tensor<8xf32>
    %padded = tensor.pad %0 low[0, 0, 1, 1] high[0, 0, 1, 1] {
    ^bb0(%arg5: index, %arg6: index, %arg7: index, %arg8: index):
      tensor.yield %cst : f32
    } : tensor<2x3x16x16xf32> to tensor<2x3x18x18xf32>
    %3 = tensor.empty() : tensor<2x8x16x16xf32>
    %broadcasted = linalg.broadcast ins(%2 : tensor<8xf32>) outs(%3 : tensor<2x8x16x16xf32>) dimensions = [0, 2, 3] 
    %4 = linalg.conv_2d_nchw_fchw {dilations = dense<1> : vector<2xi64>, strides = dense<1> : vector<2xi64>} ins(%padded, %1 : tensor<2x3x18x18xf32>, tensor<8x3x3x3xf32>) outs(%broadcasted : tensor<2x8x16x16xf32>) -> tensor<2x8x16x16xf32>
    %5 = linalg.generic {indexing_maps = [affine_map<(d0, d1, d2, d3) -> (d0, d1, d2, d3)>, affine_map<(d0, d1, d2, d3) -> (d0, d1, d2, d3)>], iterator_types = ["parallel", "parallel", "parallel", "parallel"]} ins(%4 : tensor<2x8x16x16xf32>) outs(%3 : tensor<2x8x16x16xf32>) {
    ^bb0(%in: f32, %out: f32):
      %12 = arith.cmpf ugt, %in, %cst : f32
      %13 = arith.select %12, %in, %cst : f32
      linalg.yield %13 : f32
    } -> tensor<2x8x16x16xf32>
    %6 = tensor.empty() : tensor<2x8x8x8xf32>
    %7 = linalg.fill ins(%cst_0 : f32) outs(%6 : tensor<2x8x8x8xf32>) -> tensor<2x8x8x8xf32>
    %8 = tensor.empty() : tensor<2x2xf32>
    %9 = linalg.pooling_nchw_max {dilations = dense<1> : vector<2xi64>, strides = dense<2> : vector<2xi64>} ins(%5, %8 : tensor<2x8x16x16xf32>, tensor<2x2xf32>) outs(%7 : tensor<2x8x8x8xf32>) -> tensor<2x8x8x8xf32>
    %10 = hal.tensor.barrier join(%9 : tensor<2x8x8x8xf32>) => %arg4 : !hal.fence
    %11 = hal.tensor.export %10 : tensor<2x8x8x8xf32> -> !hal.buffer_view
    util.return %11 : !hal.buffer_view
  }
  util.func public @main(%image: !hal.buffer_view, %filter: !hal.buffer_view, %bias: !hal.buffer_view) -> !hal.buffer_view attributes {iree.abi.stub} {
    %0 = util.null : !hal.fence
    %c-1_i32 = arith.constant -1 : i32
    %c0 = arith.constant 0 : index
    %device_0 = hal.devices.get %c0 : !hal.device
    %fence = hal.fence.create device(%device_0 : !hal.device) flags("None") : !hal.fence
    %1 = util.call @main$async(%image, %filter, %bias, %0, %fence) : (!hal.buffer_view, !hal.buffer_view, !hal.buffer_view, !hal.fence, !hal.fence) -> !hal.buffer_view
    %status = hal.fence.await until([%fence]) timeout_millis(%c-1_i32) flags("None") : i32
    util.return %1 : !hal.buffer_view
  }
}
