memref.global "private" constant @table : memref<2xf32> = dense<[1.0, 2.0]> {alignment = 64 : i64}
memref.global "private" @scratch : memref<4xf32> = uninitialized
func.func @views(%m: memref<?x8xf32>, %i: index, %t: tensor<2xf32>) -> tensor<2xf32> {
  %table = memref.get_global @table : memref<2xf32>
  %n = memref.dim %m, %i : memref<?x8xf32>
  %own = memref.alloc(%n) {alignment = 64 : i64} : memref<?x8xf32>
  %bytes = memref.alloca() : memref<64xi8, #gpu.address_space<workgroup>>
  %seen = memref.view %bytes[%i][%i] : memref<64xi8, #gpu.address_space<workgroup>> to memref<?x2xf32, #gpu.address_space<workgroup>>
  %row = memref.subview %m[%i, 2] [1, 2] [1, 3] : memref<?x8xf32> to memref<2xf32, strided<[3], offset: ?>>
  %any = memref.cast %row : memref<2xf32, strided<[3], offset: ?>> to memref<?xf32, strided<[?], offset: ?>>
  %flat = memref.collapse_shape %own [[0, 1]] : memref<?x8xf32> into memref<?xf32>
  %cube = memref.expand_shape %own [[0], [1, 2]] output_shape [%n, 2, 4] : memref<?x8xf32> into memref<?x2x4xf32>
  %turned = memref.transpose %m (i, j) -> (j, i) : memref<?x8xf32> to memref<8x?xf32, strided<[1, 8]>>
  %base, %offset, %size, %stride = memref.extract_strided_metadata %row : memref<2xf32, strided<[3], offset: ?>> -> memref<f32>, index, index, index
  %same = memref.reinterpret_cast %base to offset: [%offset], sizes: [2], strides: [3] : memref<f32> to memref<2xf32, strided<[3], offset: ?>>
  %aligned = memref.assume_alignment %own, 64 : memref<?x8xf32>
  memref.copy %table, %same : memref<2xf32> to memref<2xf32, strided<[3], offset: ?>>
  %x = memref.load %m[%i, %i] : memref<?x8xf32>
  memref.store %x, %flat[%i] : memref<?xf32>
  linalg.fill ins(%x : f32) outs(%own : memref<?x8xf32>)
  linalg.softmax dimension(1) ins(%m : memref<?x8xf32>) outs(%own : memref<?x8xf32>)
  linalg.map { math.exp } ins(%m : memref<?x8xf32>) outs(%own : memref<?x8xf32>)
  memref.dealloc %own : memref<?x8xf32>
  %buffer = bufferization.to_buffer %t read_only : tensor<2xf32> to memref<2xf32>
  %clone = bufferization.clone %buffer : memref<2xf32> to memref<2xf32>
  bufferization.materialize_in_destination %t in restrict writable %clone : (tensor<2xf32>, memref<2xf32>) -> ()
  %r = bufferization.to_tensor %clone restrict writable : memref<2xf32> to tensor<2xf32>
  return %r : tensor<2xf32>
}
func.func @loops(%m: memref<8x8xf32>, %n: index, %zero: f32) -> (f32, f32, index) {
  %c1 = arith.constant 1 : index
  %sum = affine.for %i = max affine_map<()[s0] -> (0, s0 - 8)>()[%n] to 8 step 2 iter_args(%s = %zero) -> (f32) {
    %x = affine.load %m[%i floordiv 2 + 1, symbol(%n) - %i] : memref<8x8xf32>
    affine.for %j = 0 to min affine_map<(d0)[s0] -> (d0 + 2, s0)>(%i)[%n] {
      affine.if affine_set<(d0, d1) : (d0 - d1 >= 0, d1 mod 2 == 0)>(%i, %j) {
        affine.store %x, %m[%j, %i] : memref<8x8xf32>
      }
    }
    %t = arith.addf %s, %x : f32
    affine.yield %t : f32
  }
  scf.parallel (%i, %j) = (%c1, %c1) to (%n, %n) step (%c1, %c1) {
    memref.store %zero, %m[%i, %j] : memref<8x8xf32>
  }
  %total = scf.parallel (%i) = (%c1) to (%n) step (%c1) init (%zero) -> f32 {
    %x = memref.load %m[%i, %i] : memref<8x8xf32>
    scf.reduce(%x : f32) {
    ^bb0(%a: f32, %b: f32):
      %c = arith.addf %a, %b : f32
      scf.reduce.return %c : f32
    }
  }
  %last = scf.while (%k = %c1) : (index) -> index {
    %more = arith.cmpi slt, %k, %n : index
    scf.condition(%more) %k : index
  } do {
  ^bb0(%k: index):
    %twice = scf.execute_region -> index {
      %double = arith.addi %k, %k : index
      scf.yield %double : index
    }
    scf.yield %twice : index
  }
  return %sum, %total, %last : f32, f32, index
}
func.func @launch(%m: memref<8x8xf32>, %x: f32) {
  %c1 = arith.constant 1 : index
  %c8 = arith.constant 8 : index
  gpu.launch blocks(%bx, %by, %bz) in (%gx = %c8, %gy = %c1, %gz = %c1) threads(%tx, %ty, %tz) in (%sx = %c8, %sy = %c1, %sz = %c1) {
    %block = gpu.block_id x
    %thread = gpu.thread_id x upper_bound 8
    %size = gpu.block_dim y
    memref.store %x, %m[%block, %thread] : memref<8x8xf32>
    gpu.barrier
    gpu.terminator
  }
  return
}
