// What generated code may call. scalars.py copies only the paragraphs that a kernel needs, so each paragraph defines
// one name and uses only those above it. For CUDA, it puts `__device__` before each `inline`.

template <class To, class From> inline To bitcast(From from) {
  union { From from; To to; } both = {from};
  return both.to;
}

inline float infinity() { return bitcast<float>(0x7f800000); }

inline float not_a_number() { return bitcast<float>(0x7fc00000); }

// An inexact result gets a last bit of 1, so that rounding it again is as good as rounding once.
inline float odd_float(double x) {
  const float nearest = float(x);
  const unsigned towards_zero = bitcast<unsigned>(nearest) - (x < 0 ? nearest < x : nearest > x);
  return bitcast<float>(towards_zero | (nearest != x));
}

// The 53 leading bits at most, and a last bit of 1 if any of the rest was.
template <class T> inline double odd_double(T x) {
  const bool fits = x >> 53 == 0 || x >> 53 == T(-1);
  return double(fits || x % 2048 == 0 ? x : (x & ~T(2047)) | 2048);
}

// f16. Arithmetic happens in float, and rounds to the nearest even on the way back.
struct half {
  unsigned short bits;
  half() = default;
  inline half(double x) : half(odd_float(x)) {}
#ifdef __CUDA_ARCH__
  inline half(float x) { asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(x)); }
  inline operator float() const { float x; asm("cvt.f32.f16 %0, %1;" : "=f"(x) : "h"(bits)); return x; }
#else
  inline half(float x) {
    const unsigned all = bitcast<unsigned>(x), size = all & 0x7fffffff;
    const unsigned normal = (size - 0x38000000 + 0xfff + (size >> 13 & 1)) >> 13;
    const unsigned tiny = bitcast<unsigned>(bitcast<float>(size) + 0.5f) - 0x3f000000;
    const unsigned huge = size > 0x7f800000 ? 0x7e00 : 0x7c00;
    bits = (all >> 16 & 0x8000) | (size >= 0x47800000 ? huge : size < 0x38800000 ? tiny : normal);
  }
  inline operator float() const {
    const unsigned size = (bits & 0x7fff) << 13;
    const unsigned tiny = bitcast<unsigned>(bitcast<float>(size + 0x38800000) - 6.103515625e-5f);
    const unsigned other = size + (size >= 0x0f800000 ? 0x70000000 : 0x38000000);
    return bitcast<float>((bits & 0x8000u) << 16 | (size < 0x00800000 ? tiny : other));
  }
#endif
};

// bf16: the upper 16 bits of a float, rounded to the nearest even.
struct bfloat16 {
  unsigned short bits;
  bfloat16() = default;
  inline bfloat16(double x) : bfloat16(odd_float(x)) {}
  inline bfloat16(float x) {
    const unsigned all = bitcast<unsigned>(x);
    bits = (x != x ? all | 0x400000 : all + 0x7fff + (all >> 16 & 1)) >> 16;
  }
  inline operator float() const { return bitcast<float>(unsigned(bits) << 16); }
};

template <class A, class B> inline auto smaller(A a, B b) { return a < b ? a : b; }

template <class A, class B> inline auto larger(A a, B b) { return a > b ? a : b; }

template <class A, class B> inline auto floordiv(A a, B b) { return a / b - (b > 0 ? a % b < 0 : a % b > 0); }

template <class A, class B> inline auto ceildiv(A a, B b) { return a / b + (b > 0 ? a % b > 0 : a % b < 0); }

template <class A, class B> inline auto floormod(A a, B b) { return a - floordiv(a, b) * b; }

// One wide load and one wide store. Both addresses must be multiples of BYTES.
template <int BYTES, class T> inline void copy_vector(T* to, const T* from) {
  struct alignas(BYTES) Vector { T elements[BYTES / sizeof(T)]; };  // NVRTC 12 does a memcpy byte by byte
  *static_cast<Vector*>(__builtin_assume_aligned(to, BYTES)) = *reinterpret_cast<const Vector*>(from);
}

// NaN if either is, and 0.0 is above -0.0.
template <class T> inline T maximumf(T a, T b) {
  const T other = (a == 0) & (b == 0) ? a + b : b;
  return (a > b) | (a != a) ? a : other;
}

// NaN if either is, and -0.0 is below 0.0.
template <class T> inline T minimumf(T a, T b) {
  const T other = (a == 0) & (b == 0) ? -(-a - b) : b;
  return (a < b) | (a != a) ? a : other;
}

// NaN only if both are.
template <class T> inline T maxnumf(T a, T b) { return (a > b) | (b != b) ? a : b; }

// NaN only if both are.
template <class T> inline T minnumf(T a, T b) { return (a < b) | (b != b) ? a : b; }

// The float that is `steps` further from zero. Bits is an integer as wide as T.
template <class T, class Bits> inline T stepped(T x, int steps) { return bitcast<T>(Bits(bitcast<Bits>(x) + steps)); }

template <class T, class Bits> inline T round_upward(double x) {
  return stepped<T, Bits>(T(x), T(x) < x ? (x > 0 ? 1 : -1) : 0);
}

template <class T, class Bits> inline T round_downward(double x) { return -round_upward<T, Bits>(-x); }

template <class T, class Bits> inline T round_toward_zero(double x) {
  return x < 0 ? round_upward<T, Bits>(x) : round_downward<T, Bits>(x);
}

template <class T, class Bits> inline T round_to_nearest_away(double x) {
  const T nearest = T(x), beyond = stepped<T, Bits>(nearest, 1);
  return beyond - x == x - nearest ? beyond : nearest;
}

// C++ leaves a float that does not fit undefined. Here it gives 0.
template <class T, class F> inline T to_integer(F x) {
  const F top = F(1ull << (8 * sizeof(T) - 1)), low = T(-1) < 0 ? -top : 0, high = low + 2 * top;
  return ((x > low - 1) | (x == low)) & (x < high) ? T(x) : T(0);
}

// An integer of another width than C++ has, such as i4, is kept sign-extended in the next wider T.
template <class T, int BITS> inline T sign_extended(unsigned long long x) {
  return T((long long)(x << (64 - BITS)) >> (64 - BITS));
}

template <class T, int BITS> inline T zero_extended(unsigned long long x) { return T(x << (64 - BITS) >> (64 - BITS)); }

// Only unsigned integers may overflow in C++.
template <class T> inline T wrapping_add(T a, T b) { return T(0ull + a + b); }

template <class T> inline T wrapping_sub(T a, T b) { return T(0ull + a - b); }

template <class T> inline T wrapping_mul(T a, T b) { return T(1ull * a * b); }

template <class T> inline T absi(T a) { return a < 0 ? wrapping_sub<T>(0, a) : a; }

// 1 in place of a divisor that would trap: 0, or -1 under the most negative number.
template <class T> inline T safe_divisor(T a, T b) {
  return b == 0 || (b < 0 && b == T(-1) && a == T(1ull << (8 * sizeof(T) - 1))) ? T(1) : b;
}

// A shift by the whole width or more has no defined result, in MLIR or in C++. This keeps it harmless.
template <class T> inline int safe_shift(T amount) { return int(amount & (8 * sizeof(T) - 1)); }

template <class T> inline T ipowi(T base, T exponent) {
  if (exponent < 0) return base == 1 || base == -1 ? (exponent & 1 ? base : T(1)) : T(0);
  T power = 1;
  for (; exponent; exponent >>= 1, base = wrapping_mul(base, base))
    if (exponent & 1) power = wrapping_mul(power, base);
  return power;
}

template <class T> inline int ctpop(T x) {
  int ones = 0;
  for (; x; x &= x - 1) ++ones;
  return ones;
}

template <class T> inline int ctlz(T x) {
  int zeros = 8 * sizeof(T);
  for (; x; x >>= 1) --zeros;
  return zeros;
}

template <class T> inline int cttz(T x) { return ctpop(T(~x & (x - 1))); }

// The upper bits of a product of twice the width, by long multiplication.
template <class T> inline T upper_product(T a, T b) {
  if (sizeof(T) < 8) return T(1ull * a * b >> 8 * sizeof(T) % 64);
  const unsigned long long x = a, y = b, x0 = x & 0xffffffff, x1 = x >> 32, y0 = y & 0xffffffff, y1 = y >> 32;
  const unsigned long long middle = x1 * y0 + (x0 * y0 >> 32), carry = (x0 * y1 + (middle & 0xffffffff)) >> 32;
  return T(x1 * y1 + (middle >> 32) + carry - (a < 0 ? y : 0) - (b < 0 ? x : 0));
}

// The first fault stays, since it may be the cause of later ones.
inline void note_fault(int* error, int number) {
  if (*error == 0) *error = number;
}
