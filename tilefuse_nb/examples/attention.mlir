// Written by scripts/make_examples.py, with IREE 3.14.0.
module {
  util.func public @main$async(%q: !hal.buffer_view, %k: !hal.buffer_view, %v: !hal.buffer_view, %arg3: !hal.fence, %arg4: !hal.fence) -> !hal.buffer_view attributes {inlining_policy = #util.inline.never, iree.abi.model = "coarse-fences", iree.abi.stub} {
    %cst = arith.constant 0.000000e+00 : f32
    %c0_i64 = arith.constant 0 : i64
    %cst_0 = arith.constant 0xFF800000 : f32
    %cst_1 = arith.constant dense<2.500000e-01> : tensor<f32>
    %0 = hal.tensor.import wait(%arg3) => %q : !hal.buffer_view -> tensor<2x32x16xf32>
    %1 = hal.tensor.import wait(%arg3) => %k : !hal.buffer_view -> tensor<2x24x16xf32>
    %2 = hal.tensor.import wait(%arg3) => %v : !hal.buffer_view -> tensor<2x24x16xf32>
    %3 = tensor.empty() : tensor<2x16x24xf32>
    %transposed = linalg.transpose ins(%1 : tensor<2x24x16xf32>) outs(%3 : tensor<2x16x24xf32>) permutation = [0, 2, 1] 
    %4 = tensor.empty() : tensor<2x32x24xf32>
    %5 = linalg.fill ins(%cst : f32) outs(%4 : tensor<2x32x24xf32>) -> tensor<2x32x24xf32>
    %6 = linalg.batch_matmul ins(%0, %transposed : tensor<2x32x16xf32>, tensor<2x16x24xf32>) outs(%5 : tensor<2x32x24xf32>) -> tensor<2x32x24xf32>
    %7 = linalg.generic {indexing_maps = [affine_map<(d0, d1, d2) -> (d0, d1, d2)>, affine_map<(d0, d1, d2) -> ()>, affine_map<(d0, d1, d2) -> (d0, d1, d2)>], iterator_types = ["parallel", "parallel", "parallel"]} ins(%6, %cst_1 : tensor<2x32x24xf32>, tensor<f32>) outs(%4 : tensor<2x32x24xf32>) {
    ^bb0(%in: f32, %in_2: f32, %out: f32):
      %24 = arith.mulf %in, %in_2 : f32
      linalg.yield %24 : f32
    } -> tensor<2x32x24xf32>
    %8 = tensor.empty() : tensor<2x32xi64>
    %9 = linalg.fill ins(%c0_i64 : i64) outs(%8 : tensor<2x32xi64>) -> tensor<2x32xi64>
    %10 = tensor.empty() : tensor<2x32xf32>
    %11 = linalg.fill ins(%cst_0 : f32) outs(%10 : tensor<2x32xf32>) -> tensor<2x32xf32>
    %12:2 = linalg.generic {indexing_maps = [affine_map<(d0, d1, d2) -> (d0, d1, d2)>, affine_map<(d0, d1, d2) -> (d0, d1)>, affine_map<(d0, d1, d2) -> (d0, d1)>], iterator_types = ["parallel", "parallel", "reduction"]} ins(%7 : tensor<2x32x24xf32>) outs(%11, %9 : tensor<2x32xf32>, tensor<2x32xi64>) {
    ^bb0(%in: f32, %out: f32, %out_2: i64):
      %24 = linalg.index 2 : index
      %25 = arith.index_cast %24 : index to i64
      %26 = arith.maximumf %in, %out : f32
      %27 = arith.cmpf ogt, %in, %out : f32
      %28 = arith.select %27, %25, %out_2 : i64
      linalg.yield %26, %28 : f32, i64
    } -> (tensor<2x32xf32>, tensor<2x32xi64>)
    %expanded = tensor.expand_shape %12#0 [[0], [1, 2]] output_shape [2, 32, 1] : tensor<2x32xf32> into tensor<2x32x1xf32>
    %13 = linalg.generic {indexing_maps = [affine_map<(d0, d1, d2) -> (d0, d1, d2)>, affine_map<(d0, d1, d2) -> (d0, d1, 0)>, affine_map<(d0, d1, d2) -> (d0, d1, d2)>], iterator_types = ["parallel", "parallel", "parallel"]} ins(%7, %expanded : tensor<2x32x24xf32>, tensor<2x32x1xf32>) outs(%4 : tensor<2x32x24xf32>) {
    ^bb0(%in: f32, %in_2: f32, %out: f32):
      %24 = arith.subf %in, %in_2 : f32
      linalg.yield %24 : f32
    } -> tensor<2x32x24xf32>
    %14 = linalg.generic {indexing_maps = [affine_map<(d0, d1, d2) -> (d0, d1, d2)>, affine_map<(d0, d1, d2) -> (d0, d1, d2)>], iterator_types = ["parallel", "parallel", "parallel"]} ins(%13 : tensor<2x32x24xf32>) outs(%4 : tensor<2x32x24xf32>) {
    ^bb0(%in: f32, %out: f32):
      %24 = math.exp %in : f32
      linalg.yield %24 : f32
    } -> tensor<2x32x24xf32>
    %15 = tensor.empty() : tensor<2x32x1xf32>
    %16 = linalg.fill ins(%cst : f32) outs(%15 : tensor<2x32x1xf32>) -> tensor<2x32x1xf32>
    %17 = linalg.generic {indexing_maps = [affine_map<(d0, d1, d2) -> (d0, d1, d2)>, affine_map<(d0, d1, d2) -> (d0, d1, 0)>], iterator_types = ["parallel", "parallel", "reduction"]} ins(%14 : tensor<2x32x24xf32>) outs(%16 : tensor<2x32x1xf32>) {
    ^bb0(%in: f32, %out: f32):
      %24 = arith.addf %in, %out : f32
      linalg.yield %24 : f32
    } -> tensor<2x32x1xf32>
    %18 = linalg.generic {indexing_maps = [affine_map<(d0, d1, d2) -> (d0, d1, d2)>, affine_map<(d0, d1, d2) -> (d0, d1, 0)>, affine_map<(d0, d1, d2) -> (d0, d1, d2)>], iterator_types = ["parallel", "parallel", "parallel"]} ins(%14, %17 : tensor<2x32x24xf32>, tensor<2x32x1xf32>) outs(%4 : tensor<2x32x24xf32>) {
    ^bb0(%in: f32, %in_2: f32, %out: f32):
      %24 = arith.divf %in, %in_2 : f32
      linalg.yield %24 : f32
    } -> tensor<2x32x24xf32>
    %19 = tensor.empty() : tensor<2x32x16xf32>
    %20 = linalg.fill ins(%cst : f32) outs(%19 : tensor<2x32x16xf32>) -> tensor<2x32x16xf32>
    %21 = linalg.batch_matmul ins(%18, %2 : tensor<2x32x24xf32>, tensor<2x24x16xf32>) outs(%20 : tensor<2x32x16xf32>) -> tensor<2x32x16xf32>
    %22 = hal.tensor.barrier join(%21 : tensor<2x32x16xf32>) => %arg4 : !hal.fence
    %23 = hal.tensor.export %22 : tensor<2x32x16xf32> -> !hal.buffer_view
    util.return %23 : !hal.buffer_view
  }
  util.func public @main(%q: !hal.buffer_view, %k: !hal.buffer_view, %v: !hal.buffer_view) -> !hal.buffer_view attributes {iree.abi.stub} {
    %0 = util.null : !hal.fence
    %c-1_i32 = arith.constant -1 : i32
    %c0 = arith.constant 0 : index
    %device_0 = hal.devices.get %c0 : !hal.device
    %fence = hal.fence.create device(%device_0 : !hal.device) flags("None") : !hal.fence
    %1 = util.call @main$async(%q, %k, %v, %0, %fence) : (!hal.buffer_view, !hal.buffer_view, !hal.buffer_view, !hal.fence, !hal.fence) -> !hal.buffer_view
    %status = hal.fence.await until([%fence]) timeout_millis(%c-1_i32) flags("None") : i32
    util.return %1 : !hal.buffer_view
  }
}
