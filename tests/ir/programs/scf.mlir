// Loops and conditionals.
func.func @counted(%n: index, %m: i32, %x: f32, %t: tensor<?xf32>) -> f32 {
  scf.for %i = %n to %n step %n {}
  scf.for %i = %m to %m step %m : i32 {
    scf.yield
  } {demo.tag}
  scf.for unsigned %i = %m to %m step %m : i32 {
    scf.yield {demo.tag}
  }
  %r:2 = scf.for %i = %n to %n step %n iter_args(%sum = %x, %acc = %t) -> (f32, tensor<?xf32>) {
    %r = tensor.insert %sum into %acc[%i] : tensor<?xf32>
    scf.yield %sum, %r : f32, tensor<?xf32>
  }
  %s = scf.for %i = %m to %m step %m iter_args(%sum = %x) -> f32 : i32 {
    scf.yield %sum : f32
  }
  return %r#0 : f32
}
// -----
func.func @branches(%c: i1, %x: f32) -> f32 {
  scf.if %c {}
  scf.if %c {} else {}
  scf.if %c {
    scf.yield
  } else {
    %y = arith.negf %x : f32
  } {demo.tag = 1}
  %r:2 = scf.if %c -> (f32, i1) {
    scf.yield %x, %c : f32, i1
  } else {
    %y = scf.if %c -> f32 { scf.yield %x : f32 } else { scf.yield %x : f32 }
    scf.yield %y, %c : f32, i1
  }
  return %r#0 : f32
}
// -----
func.func @parallel(%n: index, %a: tensor<8x8xf32>, %b: tensor<?xf32>) -> tensor<8x8xf32> {
  scf.forall (%i) in (%n) {}
  scf.forall (%i, %j) = (0, %n) to (8, 16) step (2, %n) {
    scf.forall.in_parallel {}
  } {mapping = [#gpu.block<y>, #gpu.block<x>]}
  scf.forall () in () {}
  %r:2 = scf.forall (%i, %j) in (8, 2) shared_outs(%o = %a, %p = %b) -> (tensor<8x8xf32>, tensor<?xf32>) {
    %row = tensor.extract_slice %o[%i, %j] [1, 4] [1, 2] : tensor<8x8xf32> to tensor<4xf32>
    scf.forall.in_parallel {
      tensor.parallel_insert_slice %row into %p[%i] [4] [1] {demo.tag} : tensor<4xf32> into tensor<?xf32>
      tensor.parallel_insert_slice %row into %o[%i, %j] [1, 4] [1, 2] : tensor<4xf32> into tensor<8x8xf32>
    } {demo.tag}
  } {mapping = [#gpu.thread<linear_dim_1>, #gpu.thread<linear_dim_0>]}
  %s = scf.forall (%i) = (1) to (%n) step (1) shared_outs(%o = %a) -> tensor<8x8xf32> {}
  return %r#0 : tensor<8x8xf32>
}
// -----
func.func @masked(%n: index) {
  scf.forall (%i) in (%n) {
  } {mapping = [#gpu.warp<linear_dim_0>, #gpu.mask<0x33>]}
  return
}
