// Written by scripts/make_examples.py, with IREE 3.14.0.
module {
  util.func public @main$async(%a: !hal.buffer_view, %b: !hal.buffer_view, %arg2: !hal.fence, %arg3: !hal.fence) -> !hal.buffer_view attributes {inlining_policy = #util.inline.never, iree.abi.model = "coarse-fences", iree.abi.stub} {
    %c0_i32 = arith.constant 0 : i32
    %cst = arith.constant -1.280000e+02 : f32
    %cst_0 = arith.constant 1.270000e+02 : f32
    %c5_i32 = arith.constant 5 : i32
    %c-3_i32 = arith.constant -3 : i32
    %cst_1 = arith.constant 0.001953125 : f32
    %cst_2 = arith.constant 2.000000e+00 : f32
    %0 = hal.tensor.import wait(%arg2) => %a : !hal.buffer_view -> tensor<32x48xi8>
    %1 = hal.tensor.import wait(%arg2) => %b : !hal.buffer_view -> tensor<48x24xi8>
    %2 = tensor.empty() : tensor<32x24xi32>
    %3 = linalg.fill ins(%c0_i32 : i32) outs(%2 : tensor<32x24xi32>) -> tensor<32x24xi32>
    %4 = linalg.quantized_matmul ins(%0, %1, %c5_i32, %c-3_i32 : tensor<32x48xi8>, tensor<48x24xi8>, i32, i32) outs(%3 : tensor<32x24xi32>) -> tensor<32x24xi32>
    %5 = tensor.empty() : tensor<32x24xf32>
    %6 = linalg.generic {indexing_maps = [affine_map<(d0, d1) -> (d0, d1)>, affine_map<(d0, d1) -> (d0, d1)>], iterator_types = ["parallel", "parallel"]} ins(%4 : tensor<32x24xi32>) outs(%5 : tensor<32x24xf32>) {
    ^bb0(%in: i32, %out: f32):
      %11 = arith.sitofp %in : i32 to f32
      %12 = arith.mulf %11, %cst_1 : f32
      linalg.yield %12 : f32
    } -> tensor<32x24xf32>
    %7 = tensor.empty() : tensor<32x24xi8>
    %8 = linalg.generic {indexing_maps = [affine_map<(d0, d1) -> (d0, d1)>, affine_map<(d0, d1) -> (d0, d1)>], iterator_types = ["parallel", "parallel"]} ins(%6 : tensor<32x24xf32>) outs(%7 : tensor<32x24xi8>) {
    ^bb0(%in: f32, %out: i8):
      %11 = arith.divf %in, %cst_2 : f32
      %12 = math.roundeven %11 : f32
      %13 = arith.addf %12, %cst_2 : f32
      %14 = arith.maximumf %13, %cst : f32
      %15 = arith.minimumf %14, %cst_0 : f32
      %16 = arith.fptosi %15 : f32 to i8
      linalg.yield %16 : i8
    } -> tensor<32x24xi8>
    %9 = hal.tensor.barrier join(%8 : tensor<32x24xi8>) => %arg3 : !hal.fence
    %10 = hal.tensor.export %9 : tensor<32x24xi8> -> !hal.buffer_view
    util.return %10 : !hal.buffer_view
  }
  util.func public @main(%a: !hal.buffer_view, %b: !hal.buffer_view) -> !hal.buffer_view attributes {iree.abi.stub} {
    %0 = util.null : !hal.fence
    %c-1_i32 = arith.constant -1 : i32
    %c0 = arith.constant 0 : index
    %device_0 = hal.devices.get %c0 : !hal.device
    %fence = hal.fence.create device(%device_0 : !hal.device) flags("None") : !hal.fence
    %1 = util.call @main$async(%a, %b, %0, %fence) : (!hal.buffer_view, !hal.buffer_view, !hal.fence, !hal.fence) -> !hal.buffer_view
    %status = hal.fence.await until([%fence]) timeout_millis(%c-1_i32) flags("None") : i32
    util.return %1 : !hal.buffer_view
  }
}
