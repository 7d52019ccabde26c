// Written by scripts/make_examples.py, with IREE 3.14.0.
module @jit_embedding {
  util.func public @main(%table: tensor<100x32xf32>, %tokens: tensor<4x12xi32>, %positions: tensor<12x32xf32>) -> tensor<4x12x32xf32> {
    %cst = arith.constant 5.000000e-01 : f32
    %cst_0 = arith.constant 1.000000e+00 : f32
    %cst_1 = arith.constant 0.797884583 : f32
    %cst_2 = arith.constant 4.471500e-02 : f32
    %c100_i32 = arith.constant 100 : i32
    %c0_i32 = arith.constant 0 : i32
    %0 = tensor.empty() : tensor<4x12xi1>
    %1 = linalg.generic {indexing_maps = [affine_map<(d0, d1) -> (d0, d1)>, affine_map<(d0, d1) -> (d0, d1)>], iterator_types = ["parallel", "parallel"]} ins(%tokens : tensor<4x12xi32>) outs(%0 : tensor<4x12xi1>) {
    ^bb0(%in: i32, %out: i1):
      %30 = arith.cmpi slt, %in, %c0_i32 : i32
      linalg.yield %30 : i1
    } -> tensor<4x12xi1>
    %2 = tensor.empty() : tensor<4x12xi32>
    %3 = linalg.generic {indexing_maps = [affine_map<(d0, d1) -> (d0, d1)>, affine_map<(d0, d1) -> (d0, d1)>], iterator_types = ["parallel", "parallel"]} ins(%tokens : tensor<4x12xi32>) outs(%2 : tensor<4x12xi32>) {
    ^bb0(%in: i32, %out: i32):
      %30 = arith.addi %in, %c100_i32 : i32
      linalg.yield %30 : i32
    } -> tensor<4x12xi32>
    %4 = tensor.empty() : tensor<4x12xi32>
    %5 = linalg.generic {indexing_maps = [affine_map<(d0, d1) -> (d0, d1)>, affine_map<(d0, d1) -> (d0, d1)>, affine_map<(d0, d1) -> (d0, d1)>, affine_map<(d0, d1) -> (d0, d1)>], iterator_types = ["parallel", "parallel"]} ins(%1, %3, %tokens : tensor<4x12xi1>, tensor<4x12xi32>, tensor<4x12xi32>) outs(%4 : tensor<4x12xi32>) {
    ^bb0(%in: i1, %in_3: i32, %in_4: i32, %out: i32):
      %30 = arith.select %in, %in_3, %in_4 : i32
      linalg.yield %30 : i32
    } -> tensor<4x12xi32>
    %expanded = tensor.expand_shape %5 [[0], [1, 2]] output_shape [4, 12, 1] : tensor<4x12xi32> into tensor<4x12x1xi32>
    %6 = tensor.empty() : tensor<4x12x1x32xf32>
    %7 = linalg.generic {indexing_maps = [affine_map<(d0, d1, d2, d3) -> (d0, d1, d2)>, affine_map<(d0, d1, d2, d3) -> (d0, d1, d2, d3)>], iterator_types = ["parallel", "parallel", "parallel", "parallel"]} ins(%expanded : tensor<4x12x1xi32>) outs(%6 : tensor<4x12x1x32xf32>) {
    ^bb0(%in: i32, %out: f32):
      %30 = arith.index_cast %in : i32 to index
      %31 = linalg.index 3 : index
      %extracted = tensor.extract %table[%30, %31] : tensor<100x32xf32>
      linalg.yield %extracted : f32
    } -> tensor<4x12x1x32xf32>
    %collapsed = tensor.collapse_shape %7 [[0], [1], [2, 3]] : tensor<4x12x1x32xf32> into tensor<4x12x32xf32>
    %8 = tensor.empty() : tensor<4x12x32xf32>
    %9 = linalg.generic {indexing_maps = [affine_map<(d0, d1, d2) -> (d1, d2)>, affine_map<(d0, d1, d2) -> (d0, d1, d2)>], iterator_types = ["parallel", "parallel", "parallel"]} ins(%positions : tensor<12x32xf32>) outs(%8 : tensor<4x12x32xf32>) {
    ^bb0(%in: f32, %out: f32):
      linalg.yield %in : f32
    } -> tensor<4x12x32xf32>
    %10 = tensor.empty() : tensor<4x12x32xf32>
    %11 = linalg.generic {indexing_maps = [affine_map<(d0, d1, d2) -> (d0, d1, d2)>, affine_map<(d0, d1, d2) -> (d0, d1, d2)>, affine_map<(d0, d1, d2) -> (d0, d1, d2)>], iterator_types = ["parallel", "parallel", "parallel"]} ins(%collapsed, %9 : tensor<4x12x32xf32>, tensor<4x12x32xf32>) outs(%10 : tensor<4x12x32xf32>) {
    ^bb0(%in: f32, %in_3: f32, %out: f32):
      %30 = arith.addf %in, %in_3 : f32
      linalg.yield %30 : f32
    } -> tensor<4x12x32xf32>
    %12 = tensor.empty() : tensor<4x12x32xf32>
    %13 = linalg.generic {indexing_maps = [affine_map<(d0, d1, d2) -> (d0, d1, d2)>, affine_map<(d0, d1, d2) -> (d0, d1, d2)>], iterator_types = ["parallel", "parallel", "parallel"]} ins(%11 : tensor<4x12x32xf32>) outs(%12 : tensor<4x12x32xf32>) {
    ^bb0(%in: f32, %out: f32):
      %30 = arith.mulf %in, %in : f32
      linalg.yield %30 : f32
    } -> tensor<4x12x32xf32>
    %14 = tensor.empty() : tensor<4x12x32xf32>
    %15 = linalg.generic {indexing_maps = [affine_map<(d0, d1, d2) -> (d0, d1, d2)>, affine_map<(d0, d1, d2) -> (d0, d1, d2)>, affine_map<(d0, d1, d2) -> (d0, d1, d2)>], iterator_types = ["parallel", "parallel", "parallel"]} ins(%13, %11 : tensor<4x12x32xf32>, tensor<4x12x32xf32>) outs(%14 : tensor<4x12x32xf32>) {
    ^bb0(%in: f32, %in_3: f32, %out: f32):
      %30 = arith.mulf %in, %in_3 : f32
      linalg.yield %30 : f32
    } -> tensor<4x12x32xf32>
    %16 = tensor.empty() : tensor<4x12x32xf32>
    %17 = linalg.generic {indexing_maps = [affine_map<(d0, d1, d2) -> (d0, d1, d2)>, affine_map<(d0, d1, d2) -> (d0, d1, d2)>], iterator_types = ["parallel", "parallel", "parallel"]} ins(%15 : tensor<4x12x32xf32>) outs(%16 : tensor<4x12x32xf32>) {
    ^bb0(%in: f32, %out: f32):
      %30 = arith.mulf %in, %cst_2 : f32
      linalg.yield %30 : f32
    } -> tensor<4x12x32xf32>
    %18 = tensor.empty() : tensor<4x12x32xf32>
    %19 = linalg.generic {indexing_maps = [affine_map<(d0, d1, d2) -> (d0, d1, d2)>, affine_map<(d0, d1, d2) -> (d0, d1, d2)>, affine_map<(d0, d1, d2) -> (d0, d1, d2)>], iterator_types = ["parallel", "parallel", "parallel"]} ins(%11, %17 : tensor<4x12x32xf32>, tensor<4x12x32xf32>) outs(%18 : tensor<4x12x32xf32>) {
    ^bb0(%in: f32, %in_3: f32, %out: f32):
      %30 = arith.addf %in, %in_3 : f32
      linalg.yield %30 : f32
    } -> tensor<4x12x32xf32>
    %20 = tensor.empty() : tensor<4x12x32xf32>
    %21 = linalg.generic {indexing_maps = [affine_map<(d0, d1, d2) -> (d0, d1, d2)>, affine_map<(d0, d1, d2) -> (d0, d1, d2)>], iterator_types = ["parallel", "parallel", "parallel"]} ins(%19 : tensor<4x12x32xf32>) outs(%20 : tensor<4x12x32xf32>) {
    ^bb0(%in: f32, %out: f32):
      %30 = arith.mulf %in, %cst_1 : f32
      linalg.yield %30 : f32
    } -> tensor<4x12x32xf32>
    %22 = tensor.empty() : tensor<4x12x32xf32>
    %23 = linalg.generic {indexing_maps = [affine_map<(d0, d1, d2) -> (d0, d1, d2)>, affine_map<(d0, d1, d2) -> (d0, d1, d2)>], iterator_types = ["parallel", "parallel", "parallel"]} ins(%21 : tensor<4x12x32xf32>) outs(%22 : tensor<4x12x32xf32>) {
    ^bb0(%in: f32, %out: f32):
      %30 = math.tanh %in : f32
      linalg.yield %30 : f32
    } -> tensor<4x12x32xf32>
    %24 = tensor.empty() : tensor<4x12x32xf32>
    %25 = linalg.generic {indexing_maps = [affine_map<(d0, d1, d2) -> (d0, d1, d2)>, affine_map<(d0, d1, d2) -> (d0, d1, d2)>], iterator_types = ["parallel", "parallel", "parallel"]} ins(%23 : tensor<4x12x32xf32>) outs(%24 : tensor<4x12x32xf32>) {
    ^bb0(%in: f32, %out: f32):
      %30 = arith.addf %in, %cst_0 : f32
      linalg.yield %30 : f32
    } -> tensor<4x12x32xf32>
    %26 = tensor.empty() : tensor<4x12x32xf32>
    %27 = linalg.generic {indexing_maps = [affine_map<(d0, d1, d2) -> (d0, d1, d2)>, affine_map<(d0, d1, d2) -> (d0, d1, d2)>], iterator_types = ["parallel", "parallel", "parallel"]} ins(%25 : tensor<4x12x32xf32>) outs(%26 : tensor<4x12x32xf32>) {
    ^bb0(%in: f32, %out: f32):
      %30 = arith.mulf %in, %cst : f32
      linalg.yield %30 : f32
    } -> tensor<4x12x32xf32>
    %28 = tensor.empty() : tensor<4x12x32xf32>
    %29 = linalg.generic {indexing_maps = [affine_map<(d0, d1, d2) -> (d0, d1, d2)>, affine_map<(d0, d1, d2) -> (d0, d1, d2)>, affine_map<(d0, d1, d2) -> (d0, d1, d2)>], iterator_types = ["parallel", "parallel", "parallel"]} ins(%11, %27 : tensor<4x12x32xf32>, tensor<4x12x32xf32>) outs(%28 : tensor<4x12x32xf32>) {
    ^bb0(%in: f32, %in_3: f32, %out: f32):
      %30 = arith.mulf %in, %in_3 : f32
      linalg.yield %30 : f32
    } -> tensor<4x12x32xf32>
    util.return %29 : tensor<4x12x32xf32>
  }
}
