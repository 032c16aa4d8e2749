// CUDA's built-in keywords, types and functions, as far as plain kernels use them.
#pragma once

#include <math.h>

#include "shim.h"

#define __global__
#define __device__
#define __forceinline__ inline
#define __launch_bounds__(...)
#define __cluster_dims__(...)
#define __align__(bytes) __attribute__((aligned(bytes)))
// Blocks run one after another, so one copy serves all. The runner poisons it between them.
#define __shared__ static

#define SHIM_VECTORS(name, T)                                                  \
  struct alignas(2 * sizeof(T)) name##2 { T x, y; };                           \
  struct alignas(4 * sizeof(T)) name##4 { T x, y, z, w; };                     \
  inline name##2 make_##name##2(T x, T y) { return {x, y}; }                   \
  inline name##4 make_##name##4(T x, T y, T z, T w) { return {x, y, z, w}; }
SHIM_VECTORS(float, float)
SHIM_VECTORS(int, int)
SHIM_VECTORS(uint, unsigned)
struct alignas(16) double2 { double x, y; };

inline unsigned __float_as_uint(float x) { return __builtin_bit_cast(unsigned, x); }
inline int __float_as_int(float x) { return __builtin_bit_cast(int, x); }
inline float __uint_as_float(unsigned x) { return __builtin_bit_cast(float, x); }
inline float __int_as_float(int x) { return __builtin_bit_cast(float, x); }
inline long long __double_as_longlong(double x) { return __builtin_bit_cast(long long, x); }
inline double __longlong_as_double(long long x) { return __builtin_bit_cast(double, x); }

#define SHIM_MIN_MAX(T)                             \
  inline T min(T a, T b) { return b < a ? b : a; }  \
  inline T max(T a, T b) { return a < b ? b : a; }
SHIM_MIN_MAX(int)
SHIM_MIN_MAX(unsigned)
SHIM_MIN_MAX(long long)
SHIM_MIN_MAX(unsigned long long)

// These are macros because the C library may declare the same names.
#define __expf(x) expf(x)
#define __logf(x) logf(x)
#define rsqrtf(x) (1.0f / sqrtf(x))
#define rsqrt(x) (1.0 / sqrt(x))

inline float __fdividef(float a, float b) { return a / b; }
inline float __fadd_rn(float a, float b) { return a + b; }
inline double __dadd_rn(double a, double b) { return a + b; }
inline float __fmul_rn(float a, float b) { return a * b; }
inline unsigned __umulhi(unsigned a, unsigned b) { return (unsigned long long)a * b >> 32; }
template <class T> T __ldcs(const T* address) { return *address; }
template <class T> T __ldg(const T* address) { return *address; }

inline void __syncthreads(int line = __builtin_LINE()) { shim::barrier(line); }
inline void __syncwarp() { shim::shuffle(~0u, 0, 0); }

template <class T> T __shfl_sync(unsigned mask, T value, int source) {
  unsigned long long bits = 0;
  static_assert(sizeof value <= sizeof bits);
  __builtin_memcpy(&bits, &value, sizeof value);
  bits = shim::shuffle(mask, bits, source & 31);
  __builtin_memcpy(&value, &bits, sizeof value);
  return value;
}
template <class T> T __shfl_xor_sync(unsigned mask, T value, int lanes) {
  return __shfl_sync(mask, value, shim::lane() ^ lanes);
}
inline unsigned __ballot_sync(unsigned mask, bool holds) {
  unsigned votes = unsigned(holds) << shim::lane();
  for (int lanes = 1; lanes < 32; lanes *= 2) votes |= __shfl_xor_sync(mask, votes, lanes);
  return votes;
}
inline int __ffs(unsigned bits) { return __builtin_ffs(bits); }
inline unsigned __byte_perm(unsigned low, unsigned high, unsigned choices) {
  unsigned bytes = 0;
  for (int i = 0; i < 4; i++) bytes |= (((unsigned long long)high << 32 | low) >> (choices >> 4 * i & 7) * 8 & 255) << 8 * i;
  return bytes;
}
