extern __shared__ __align__(16) char block_memory[];

// What the thread DISTANCE lanes away has. A shuffle takes nothing narrower than an int.
template <int DISTANCE, class T> __device__ inline T across(T x) {
  return T(__shfl_xor_sync(~0u, +x, DISTANCE));
}

// Both threads must get the same sum, so no product may be fused into it.
template <int DISTANCE> __device__ inline float sum_across(float x) {
  return __fadd_rn(x, across<DISTANCE>(x));
}
template <int DISTANCE> __device__ inline double sum_across(double x) {
  return __dadd_rn(x, across<DISTANCE>(x));
}

template <class T, int COUNT> __device__ inline void assign(T (&to)[COUNT], const T (&from)[COUNT]) {
#pragma unroll
  for (int i = 0; i < COUNT; i++) to[i] = from[i];
}

// A trip is often one long chain, with no other warp to fill its waits. The library's division, sine
// and cosine each jump over their slow paths, and that takes longer than their arithmetic.

__device__ inline float over_constant(float x, float divisor) {
  const float inverse = 1.0f / divisor, rough = x * inverse;
  const float refined = fmaf(fmaf(-divisor, rough, x), inverse, rough);
  // Refining would lose an infinity, and the sign of a zero.
  return fabsf(refined) > 0.0f ? refined : rough;
}

// The sine of x and so many quarter turns more. Up to this size, three floats hold enough of pi.
constexpr float GREATEST_ANGLE = 1e5f;
__device__ inline float turned_sine(float x, unsigned more) {
  constexpr float ROUNDER = 0x1.8p23f;  // A sum with it has its whole part in the lowest bits.
  const float rounded = fmaf(x, 0.636619772f, ROUNDER), turns = rounded - ROUNDER;
  const float r = fmaf(turns, -5.39030286e-15f, fmaf(turns, -7.54978942e-8f, fmaf(turns, -1.57079625f, x)));
  // Taylor's series, within an eighth of a turn.
  const float s = r * r;
  const float odd = r * (1 + s * (-1 / 6.f + s * (1 / 120.f + s * (-1 / 5040.f + s * (1 / 362880.f)))));
  const float even = 1 + s * (-0.5f + s * (1 / 24.f + s * (-1 / 720.f + s * (1 / 40320.f))));
  const unsigned quadrant = __float_as_uint(rounded) + more;
  const float size = quadrant & 1 ? even : odd;
  return quadrant & 2 ? -size : size;
}
__device__ inline float sine(float x) {
  const float near = turned_sine(x, 0);
  return __builtin_expect(fabsf(x) > GREATEST_ANGLE, false) ? sinf(x) : near;
}
__device__ inline float cosine(float x) {
  const float near = turned_sine(x, 1);
  return __builtin_expect(fabsf(x) > GREATEST_ANGLE, false) ? cosf(x) : near;
}
