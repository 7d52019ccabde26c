#mk = affine_map<(m, n, k) -> (m, k)>
#kn = affine_map<(m, n, k) -> (k, n)>
#mn = affine_map<(m, n, k) -> (m, n)>
func.func @transfers(%t: tensor<?x8xf32>, %m: memref<6x8xf32>, %i: index, %at: vector<4xi32>) -> (tensor<?x8xf32>, vector<4xf32>) {
  %pad = ub.poison : f32
  %rows = vector.create_mask %i, %i : vector<2x4xi1>
  %lanes = vector.constant_mask [3] : vector<4xi1>
  %a = vector.transfer_read %t[%i, %i], %pad, %rows {in_bounds = [false, true]} : tensor<?x8xf32>, vector<2x4xf32>
  %b = vector.mask %rows { vector.transfer_read %m[%i, %i], %pad {permutation_map = affine_map<(i, j) -> (j, 0, i)>, in_bounds = [true, true, true]} : memref<6x8xf32>, vector<4x5x2xf32> } : vector<2x4xi1> -> vector<4x5x2xf32>
  %u = vector.transfer_write %a, %t[%i, %i] : vector<2x4xf32>, tensor<?x8xf32>
  vector.mask %rows { vector.transfer_write %a, %m[%i, %i] : vector<2x4xf32>, memref<6x8xf32> } : vector<2x4xi1>
  %c = vector.load %m[%i, %i] : memref<6x8xf32>, vector<4xf32>
  %d = vector.maskedload %m[%i, %i], %lanes, %c : memref<6x8xf32>, vector<4xi1>, vector<4xf32> into vector<4xf32>
  %e = vector.gather %t[%i, %i] [%at], %lanes, %d : tensor<?x8xf32>, vector<4xi32>, vector<4xi1>, vector<4xf32> into vector<4xf32>
  vector.store %e, %m[%i, %i] : memref<6x8xf32>, vector<4xf32>
  vector.maskedstore %m[%i, %i], %lanes, %e : memref<6x8xf32>, vector<4xi1>, vector<4xf32>
  vector.scatter %m[%i, %i] [%at], %lanes, %e : memref<6x8xf32>, vector<4xi32>, vector<4xi1>, vector<4xf32>
  return %u, %e : tensor<?x8xf32>, vector<4xf32>
}
func.func @arithmetic(%a: vector<2x3xf32>, %b: vector<3x4xf32>, %x: vector<2xf32>, %y: vector<4xf32>, %s: f32) -> f32 {
  %zero = arith.constant dense<0.0> : vector<2x4xf32>
  %c = vector.contract {indexing_maps = [#mk, #kn, #mn], iterator_types = ["parallel", "parallel", "reduction"]} %a, %b, %zero : vector<2x3xf32>, vector<3x4xf32> into vector<2x4xf32>
  %d = vector.outerproduct %x, %y, %c {kind = #vector.kind<maxnumf>} : vector<2xf32>, vector<4xf32>
  %scaled = vector.outerproduct %y, %s : vector<4xf32>, f32
  %e = vector.fma %c, %d, %c : vector<2x4xf32>
  %f = vector.multi_reduction <mul>, %e, %scaled [0] : vector<2x4xf32> to vector<4xf32>
  %g = vector.reduction <add>, %f, %s fastmath<reassoc> : vector<4xf32> into f32
  return %g : f32
}
func.func @shapes(%a: vector<2x4xf32>, %s: f32, %i: index) -> vector<8xi16> {
  %steps = vector.step : vector<4xindex>
  %b = vector.broadcast %s : f32 to vector<4x2xf32>
  %c = vector.transpose %b, [1, 0] : vector<4x2xf32> to vector<2x4xf32>
  %row = vector.extract %c[1] : vector<4xf32> from vector<2x4xf32>
  %d = vector.insert %s, %a [0, %i] : f32 into vector<2x4xf32>
  %part = vector.extract_strided_slice %d {offsets = [0, 1], sizes = [2, 2], strides = [1, 1]} : vector<2x4xf32> to vector<2x2xf32>
  %e = vector.insert_strided_slice %part, %a {offsets = [0, 2], strides = [1, 1]} : vector<2x2xf32> into vector<2x4xf32>
  %flat = vector.shape_cast %e : vector<2x4xf32> to vector<8xf32>
  %pair = vector.shuffle %flat, %row [9, 0] : vector<8xf32>, vector<4xf32>
  %each:2 = vector.to_elements %pair : vector<2xf32>
  %again = vector.from_elements %each#1, %each#0 : vector<2xf32>
  %woven = vector.interleave %pair, %again : vector<2xf32> -> vector<4xf32>
  %even, %odd = vector.deinterleave %woven : vector<4xf32> -> vector<2xf32>
  %bits = vector.bitcast %woven : vector<4xf32> to vector<8xi16>
  return %bits : vector<8xi16>
}
