// Vector accesses, and the scalar ops that C++ lacks or leaves undefined.

using i8 = signed char;
using u8 = unsigned char;
using i16 = short;
using u16 = unsigned short;
using u32 = unsigned;
using i64 = long long;
using u64 = unsigned long long;

template <int N> struct alignas(4 * N) Words { unsigned word[N]; };
template <int BYTES> struct BitsOf { using Type = Words<BYTES / 4>; };
template <> struct BitsOf<2> { using Type = unsigned short; };

// N neighbouring elements, which move to and from memory in one access.
template <class T, int N> union Vector {
  using Bits = typename BitsOf<sizeof(T) * N>::Type;
  T lane[N];
  Bits bits;
};

template <int N, class T> __device__ inline Vector<T, N> load(const T* from, bool wanted = true) {
  using Bits = typename Vector<T, N>::Bits;
  Vector<T, N> vector;
  vector.bits = Bits{};
  if (wanted) vector.bits = *reinterpret_cast<const Bits*>(from);
  return vector;
}
template <class Bits, class T> __device__ inline void store(T* to, Bits bits) {
  *reinterpret_cast<Bits*>(to) = bits;
}

// The check for overflow. Its quick test takes one instruction for two narrowed elements. The exact
// test, on the elements in f32, runs only after that: an infinity that was one before is no fault.
template <class Narrow> __device__ inline unsigned mark_all(Narrow one, unsigned marks) {
  return mark_not_finite(one, one.bits, marks);
}
template <class Narrow, int N> __device__ inline unsigned mark_all(Words<N> pairs, unsigned marks) {
#pragma unroll
  for (int i = 0; i < N; i++) marks = mark_not_finite(Narrow{}, pairs.word[i], marks);
  return marks;
}
template <class Narrow, class... Bits> __device__ inline bool any_not_finite(Bits... bits) {
  unsigned marks = 0;
  ((marks = mark_all<Narrow>(bits, marks)), ...);
  return __builtin_expect(marks != 0, false);
}

// The least magnitudes that round to infinity.
__device__ inline float overflow_threshold(f16) { return 65520.0f; }
__device__ inline float overflow_threshold(bf16) { return __uint_as_float(0x7f7f8000u); }
template <class Narrow, class... Floats> __device__ inline bool any_overflows(Floats... x) {
  constexpr float GREATEST = 3.40282347e38f;
  return ((fabsf(x) >= overflow_threshold(Narrow{}) & fabsf(x) <= GREATEST) | ...);
}

__device__ inline double maximum(double a, double b) {
  return a != a || a > b || (a == b && __double_as_longlong(a) >= 0) ? a : b;
}
__device__ inline double minimum(double a, double b) { return -maximum(-a, -b); }
template <class T> __device__ inline T maximum(T a, T b) { return a > b ? a : b; }
template <class T> __device__ inline T minimum(T a, T b) { return a < b ? a : b; }
template <class T> __device__ inline T sign(T x) { return x > 0 ? T(1) : x < T(0) ? T(-1) : x; }
__device__ inline float sigmoid(float x) {
  const float small = expf(-fabsf(x));  // expf(-x) would overflow before the result underflows.
  return (x < 0.0f ? small : 1.0f) * reciprocal(1.0f + small);
}
__device__ inline double sigmoid(double x) { return 1.0 / (1.0 + exp(-x)); }

// For results that are bound for 16 bits, which cannot show the error of a few millionths.
constexpr float LOG2_E = 1.44269504f;
__device__ inline float rough_exp(float x) { return rough_exp2(x * LOG2_E); }
__device__ inline float rough_sigmoid(float x) { return reciprocal(1.0f + rough_exp(-x)); }
__device__ inline float one_plus_tanh(float x) { return 2.0f * rough_sigmoid(2.0f * x); }
__device__ inline float one_plus_erf(float x) {
  // A minimax fit of log2(erfc(t)) / t. It falls for ever, and the tail's relative error is 3e-5.
  const float t = fabsf(x), high = (-1.31143906e-5f * t + 0.000393821567f) * t - 0.00477063516f;
  const float middle = (high * t + 0.0328470692f) * t - 0.151219323f;
  const float tail = rough_exp2(((middle * t - 0.91767931f) * t - 1.62797165f) * t);
  return x < 0.0f ? tail : 2.0f - tail;
}

template <class T> constexpr bool IS_SIGNED = T(-1) < T(1);
template <class T> __device__ inline bool is_minus_one(T x) { return IS_SIGNED<T> && x == T(-1); }
template <class T> __device__ inline T wrapping_add(T a, T b) { return T(u64(a) + u64(b)); }
template <class T> __device__ inline T wrapping_sub(T a, T b) { return T(u64(a) - u64(b)); }
template <class T> __device__ inline T wrapping_mul(T a, T b) { return T(u64(a) * u64(b)); }
template <class T> __device__ inline T wrapping_abs(T x) { return wrapping_mul(x, sign(x)); }
template <class T> __device__ inline T wrapping_div(T a, T b) {
  return b == 0 || is_minus_one(b) ? wrapping_mul(a, b) : T(a / b);
}
template <class T> __device__ inline T wrapping_rem(T a, T b) {
  return b == 0 || is_minus_one(b) ? T(0) : T(a % b);
}
template <class T> __device__ inline T wrapping_pow(T base, T exponent) {
  const bool inverse = IS_SIGNED<T> && i64(exponent) < 0;
  if (inverse && base != 1 && i64(base) != -1) return 0;
  T power = 1;
  for (u64 bits = inverse ? exponent & 1 : exponent; bits != 0; bits >>= 1) {
    if (bits & 1) power = wrapping_mul(power, base);
    base = wrapping_mul(base, base);
  }
  return power;
}
template <class T> __device__ inline T shift_left(T x, T count) {
  return u64(count) < 64 ? T(u64(x) << count) : T(0);
}
template <class T> __device__ inline T shift_right(T x, T count) {
  if (!IS_SIGNED<T>) return u64(count) < 64 ? T(u64(x) >> count) : T(0);
  return T(i64(x) >> minimum(u64(count), 63ull));
}

template <class T, class Float> __device__ inline T saturate_to(Float x) {
  constexpr T GREATEST = T(~0ull >> (64 - 8 * sizeof(T) + IS_SIGNED<T>)), LEAST = T(~GREATEST);
  return x != x ? T(0) : x >= Float(GREATEST) ? GREATEST : x <= Float(LEAST) ? LEAST : T(x);
}

__device__ inline float widen(float x) { return x; }
__device__ inline float widen(u8 x) { return x; }

__device__ inline u8 nearest_u8(float x) { return nearest_bytes<false>(x, 0, 0, 0); }
__device__ inline i8 nearest_i8(float x) { return nearest_bytes<true>(x, 0, 0, 0); }

// An 8-bit float is the top of an f16 with a smaller bias.
__device__ inline float from_fp8(u8 code) {
  const unsigned short bits = (code & 0x7f) == 0x7f ? 0x7fff : (code & 0x80) << 8 | (code & 0x7f) << 7;
  return widen(f16{bits}) * 256.0f;
}
__device__ inline u8 to_fp8(float x) {
#ifdef CONVERTS_FP8
  return to_fp8_pair(x, 0.0f);
#else
  const float size = fminf(fabsf(x), 448.0f);
  const int exponent = int(__float_as_uint(fmaxf(size, 0x1p-6f)) >> 23) - 127;
  const int eighths = rintf(size * __uint_as_float(130 - exponent << 23));
  return x != x ? 0x7f : (__float_as_uint(x) >> 31 << 7) + (exponent + 6) * 8 + eighths;
#endif
}
#ifndef CONVERTS_FP8
__device__ inline unsigned short to_fp8_pair(float low, float high) { return to_fp8(low) | to_fp8(high) << 8; }
#endif

// A trap would end the host's CUDA context, so a bad index reads element zero, and is reported.
__device__ inline bool is_bad_index(i64 index, i64 extent) { return u64(index) + extent >= u64(2 * extent); }
__device__ inline i64 wrapped_index(i64 index, i64 extent) {
  return is_bad_index(index, extent) ? 0 : index < 0 ? index + extent : index;
}
