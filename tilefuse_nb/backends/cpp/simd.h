// What code on a CPU's vectors may call, in paragraphs as in helpers.h. V is a vector type of GCC and Clang: operators
// work on each lane, a comparison gives -1 or 0 in each, and a cast between two such types keeps the bits.

template <class T, int LANES> struct Vector {
  typedef T type __attribute__((vector_size(LANES * sizeof(T))));
};

template <class V, class T> inline V splat(T x) {
  auto lane = V{}[0];
  lane = x;
  return lane - V{};
}

// 0, 1, 2 and so on.
template <class V> inline V lane_numbers() {
  V numbers;
  for (int lane = 0; lane < sizeof(V) / sizeof(numbers[0]); ++lane) numbers[lane] = lane;
  return numbers;
}

// -1 in the first `count` lanes, and 0 in the rest.
template <class V> inline auto lanes_below(long long count) {
  static constexpr long long window[16] = {-1, -1, -1, -1, -1, -1, -1, -1};
  decltype(V{} < V{}) mask;
  constexpr int size = sizeof(mask[0]), lanes = sizeof(V) / size;
  __builtin_memcpy(&mask, (const char*)&window[8] - smaller(count, lanes) * size, sizeof(V));
  return mask;
}

template <class V> inline V first_of(V first, V rest, long long count) { return lanes_below<V>(count) ? first : rest; }

// A masked load: the lanes from `count` on are 0, and touch no memory.
template <class V> inline V load_first(const void* start, long long count) {
  constexpr int size = sizeof(V{}[0]), lanes = sizeof(V) / size;
  using Floats = typename Vector<float, (sizeof(V) + 3) / 4>::type;
  using Words = typename Vector<int, (sizeof(V) + 3) / 4>::type;
#ifdef __AVX512F__
  if constexpr (size >= 4 && sizeof(V) == 64)
    return (V)__builtin_ia32_loadups512_mask((const float*)start, Floats{}, (1 << smaller(count, lanes) * size / 4) - 1);
#endif
#ifdef __AVX__
  if constexpr (size >= 4 && sizeof(V) == 32)
    return (V)__builtin_ia32_maskloadps256((const Floats*)start, (Words)lanes_below<V>(count));
  if constexpr (size >= 4 && sizeof(V) == 16)
    return (V)__builtin_ia32_maskloadps((const Floats*)start, (Words)lanes_below<V>(count));
#endif
  V x = {};
  __builtin_memcpy(&x, start, smaller(count, lanes) * size);
  return x;
}

// A masked store is slow on some CPUs, so a whole vector does without.
template <class V> inline void store_first(void* start, V x, long long count) {
  constexpr int size = sizeof(x[0]), lanes = sizeof(V) / size;
  using Floats = typename Vector<float, (sizeof(V) + 3) / 4>::type;
  using Words = typename Vector<int, (sizeof(V) + 3) / 4>::type;
  if (count >= lanes) return (void)__builtin_memcpy(start, &x, sizeof(V));
#ifdef __AVX512F__
  if constexpr (size >= 4 && sizeof(V) == 64)
    return __builtin_ia32_storeups512_mask((float*)start, (Floats)x, (1 << count * size / 4) - 1);
#endif
#ifdef __AVX__
  if constexpr (size >= 4 && sizeof(V) == 32)
    return __builtin_ia32_maskstoreps256((Floats*)start, (Words)lanes_below<V>(count), (Floats)x);
  if constexpr (size >= 4 && sizeof(V) == 16)
    return __builtin_ia32_maskstoreps((Floats*)start, (Words)lanes_below<V>(count), (Floats)x);
#endif
  const V copy = x;
  __builtin_memcpy(start, &copy, count * size);
}

// The value of each lane as a T. GCC widens in one instruction only if the lanes are listed.
template <class T, class V, class... Listed> inline auto convert(V x, Listed... listed) {
  constexpr int lanes = sizeof(V) / sizeof(x[0]);
  using Result = typename Vector<T, lanes>::type;
#ifndef __clang__
  if constexpr (sizeof...(listed) == lanes) return Result{listed...};
  else if constexpr (sizeof(T) > sizeof(x[0])) return convert<T>(x, listed..., T(x[sizeof...(listed)]));
  else
#endif
  return __builtin_convertvector(x, Result);
}

// Vectors hold f16 and bf16 as their bits. These four do what `half` and `bfloat16` do for one number.
template <class V> inline auto from_half(V bits) {
  using Floats = decltype(convert<float>(bits));
  using Ints = decltype(convert<int>(bits));
  const Ints all = convert<int>(bits), size = (all & 0x7fff) << 13;
  const Ints tiny = (Ints)((Floats)(size + 0x38800000) - 6.103515625e-5f);
  const Ints other = size + 0x38000000 + ((size >= 0x0f800000) & 0x38000000);
  return (Floats)((Ints)((convert<unsigned>(bits) & 0x8000) << 16) | (size < 0x00800000 ? tiny : other));
}

template <class V> inline auto to_half(V x) {
  using Ints = decltype(x < x);
  const Ints all = (Ints)x, size = all & 0x7fffffff;
  const Ints normal = (size - 0x38000000 + 0xfff + (size >> 13 & 1)) >> 13;
  const Ints tiny = (Ints)((V)size + 0.5f) - 0x3f000000, huge = 0x7c00 | ((size > 0x7f800000) & 0x200);
  return convert<unsigned short>((all >> 16 & 0x8000) | (size >= 0x47800000 ? huge : size < 0x38800000 ? tiny : normal));
}

template <class V> inline auto from_bfloat16(V bits) {
  return (decltype(convert<float>(bits)))(convert<unsigned>(bits) << 16);
}

template <class V> inline auto to_bfloat16(V x) {
  const auto all = (typename Vector<unsigned, sizeof(V) / 4>::type)x;
  return convert<unsigned short>((x != x ? all | 0x400000 : all + 0x7fff + (all >> 16 & 1)) >> 16);
}

template <class V> inline V vector_copysign(V size, V sign) {
  using Ints = decltype(size < size);
  const Ints sign_bit = (Ints)(-V{});
  return (V)(((Ints)size & ~sign_bit) | ((Ints)sign & sign_bit));
}

template <class V> inline V vector_abs(V x) { return vector_copysign(x, V{}); }

// As `maximumf` and `minimumf`, in half the instructions. Two choices that differ are 0.0 and -0.0, or hold a NaN.
template <class V> inline V vector_maximumf(V a, V b) {
  using Ints = decltype(a < a);
  return (V)(((Ints)(a > b ? a : b) & (Ints)(b > a ? b : a)) | (a != a) | (b != b));
}

template <class V> inline V vector_minimumf(V a, V b) {
  using Ints = decltype(a < a);
  return (V)((Ints)(a < b ? a : b) | (Ints)(b < a ? b : a));
}

template <class V> inline V vector_sqrt(V x) {
  constexpr bool is_f32 = sizeof(x[0]) == 4;
#ifdef __AVX__
  if constexpr (sizeof(V) >= 16) {
    if constexpr (is_f32) asm("vsqrtps %0, %0" : "+v"(x));
    else asm("vsqrtpd %0, %0" : "+v"(x));
    return x;
  }
#endif
  for (int lane = 0; lane < sizeof(V) / sizeof(x[0]); ++lane)
    x[lane] = is_f32 ? __builtin_sqrtf(x[lane]) : __builtin_sqrt(x[lane]);
  return x;
}

// What the functions below need to know of a vector of f32 or f64.
template <class V> struct Format {
  using Ints = decltype(V{} < V{});
  static constexpr bool is_f32 = sizeof(V{}[0]) == 4;
  static constexpr int fraction_bits = is_f32 ? 23 : 52, bias = is_f32 ? 127 : 1023;
  // Adding this rounds a small number to a whole one, and leaves that in the last bits of the sum.
  static V rounder() { return splat<V>(3ll << (fraction_bits - 1)); }
  // Together, ln 2. The first has so few digits that its product with an exponent is exact.
  static V ln2_high() { return splat<V>(is_f32 ? 0x1.63p-1 : 0x1.62e42feep-1); }
  static V ln2_low() { return splat<V>(is_f32 ? -2.1219444005469057e-4 : 1.9082149292705877e-10); }
  static V two_to_the(Ints n) { return (V)((n + bias) << fraction_bits); }
};

// first + x * (second + x * (third + ...))
template <class V, class... Rest> inline V polynomial(V x, double first, Rest... rest) {
  if constexpr (sizeof...(rest) == 0) return splat<V>(first);
  else return splat<V>(first) + x * polynomial(x, rest...);
}

// Finds a whole n, and returns a small m, such that exp(x) = 2^n * (1 + m). The series is Taylor's.
template <class V> inline V split_exp(V x, typename Format<V>::Ints& n) {
  using F = Format<V>;
  const V sum = x * splat<V>(1.4426950408889634) + F::rounder(), whole = sum - F::rounder();
  const V r = x - whole * F::ln2_high() - whole * F::ln2_low();
  n = (typename F::Ints)sum - (typename F::Ints)F::rounder();
  if constexpr (F::is_f32) return r + r * r * polynomial(r, 1. / 2, 1. / 6, 1. / 24, 1. / 120, 1. / 720, 1. / 5040);
  else return r + r * r * polynomial(r, 1. / 2, 1. / 6, 1. / 24, 1. / 120, 1. / 720, 1. / 5040, 1. / 40320, 1. / 362880,
                                     1. / 3628800, 1. / 39916800, 1. / 479001600, 1. / 6227020800);
}

template <class V> inline V vector_exp(V x) {
  using F = Format<V>;
  const V end = splat<V>(F::is_f32 ? 105 : 746);  // past which the result is 0 or infinite
  typename F::Ints n, vanishes = x < -end;  // these lanes go another way, since an underflow is slow
  const V m = split_exp(vanishes ? V{} : x > end ? end : x, n);
  V power = 1 + m;
#ifdef __AVX512VL__
  if constexpr (F::is_f32 && sizeof(V) >= 16)
    asm("vscalefps %1, %0, %0" : "+v"(power) : "v"(__builtin_convertvector(n, V)));
  else
#endif
  power = power * F::two_to_the(n >> 1) * F::two_to_the(n - (n >> 1));  // 2^n itself may be out of range
  return vanishes ? V{} : power;
}

// tanh x = e / (e + 2), where e = exp(2x) - 1.
template <class V> inline V vector_tanh(V x) {
  typename Format<V>::Ints n;
  const V size = vector_abs(x), m = split_exp(size > 20 ? splat<V>(40) : 2 * size, n);
  const V scale = Format<V>::two_to_the(n), e = scale * m + (scale - 1);
  return vector_copysign(e / (e + 2), x);
}

// With x = 2^n * (1 + f) and s = f / (2 + f), log x = n ln 2 + 2s + 2s^3/3 + 2s^5/5 + ... Since 2s = f - sf, the
// largest term is f, which is exact.
template <class V> inline V vector_log(V x) {
  using F = Format<V>;
  using Ints = typename F::Ints;
  const Ints is_subnormal = x < F::two_to_the(Ints{} + 1 - F::bias);
  const Ints bits = (Ints)vector_abs(is_subnormal ? x * 0x1p60f : x);
  const Ints exponent = (bits - (Ints)splat<V>(0.7071067811865476)) >> F::fraction_bits;
  const V f = (V)(bits - (exponent << F::fraction_bits)) - 1, s = f / (2 + f), z = s * s;
  const V n = (V)(exponent - (is_subnormal & 60) + (Ints)F::rounder()) - F::rounder();
  const V rest = z * (F::is_f32 ? polynomial(z, 2. / 3, 2. / 5, 2. / 7, 2. / 9)
                                : polynomial(z, 2. / 3, 2. / 5, 2. / 7, 2. / 9, 2. / 11, 2. / 13, 2. / 15, 2. / 17,
                                             2. / 19, 2. / 21));
  const V result = n * F::ln2_high() + (f - (s * (f - rest) - n * F::ln2_low()));
  const V endless = splat<V>(infinity());
  return x > 0 ? (x < endless ? result : x) : x == 0 ? -endless : splat<V>(not_a_number());
}

// Below 1, erf x = x + x P(x^2). From there on, 1 - exp(-x^2) Q((x - 2) / (x + 2)), until that rounds to 1.
// P and Q interpolate what they stand for at Chebyshev points.
template <class V> inline V vector_erf(V x) {
  const V end = splat<V>(Format<V>::is_f32 ? 4 : 6), size = vector_abs(x) > end ? end : vector_abs(x);
  const V z = size * size, t = (size - 2) / (size + 2);
  V p, q;
  if constexpr (Format<V>::is_f32) {
    p = polynomial(z, 0.128379166, -0.376126267, 0.112835947, -0.026854212, 0.00518908742, -0.000801686429,
                   7.87587506e-05);
    q = polynomial(t, 0.255395676, -0.42718599, 0.241658202, -0.0789683061, 0.00373237176, 0.00681114013,
                   -0.000837975439);
  } else {
    p = polynomial(z, 0.12837916709551256, -0.37612638903183543, 0.11283791670945006, -0.02686617064323777,
                   0.0052239776071164225, -0.00085483259753896918, 0.00012055294904839707, -1.4924736907419661e-05,
                   1.6447424703317362e-06, -1.6208483801871705e-07, 1.3720064546777686e-08, -7.7958988270021425e-10);
    q = polynomial(t, 0.25539567631050569, -0.42718584741395849, 0.24165819424248763, -0.078978581015712687,
                   0.0037328924016564484, 0.0069974617392005748, -0.00084714312294153333, -0.00098197711147407149,
                   4.3552653598178827e-05, 0.00017436477257256738, 2.7560352756678313e-05, -2.7640727821912852e-05,
                   -1.4166339069117108e-05, 1.8594273874294019e-06, 4.1463021832684878e-06, -2.2281295763723501e-07);
  }
  return vector_copysign(size < 1 ? size + size * p : 1 - vector_exp(-z) * q, x);
}

// One number takes the same path as many, so that a result never depends on where its element falls in a tile.
template <class T> inline auto as_vector(T x) { return splat<typename Vector<T, 16 / sizeof(T)>::type>(x); }
