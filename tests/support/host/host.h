// Stands in for the compiler's device.cuh, function for function.
#pragma once

#include "builtins.h"

struct f16 { unsigned short bits; };
struct bf16 { unsigned short bits; };

inline float widen(f16 x) { return shim::widen_f16(x.bits); }
inline float widen(bf16 x) { return __uint_as_float((unsigned)x.bits << 16); }

inline f16 to_f16(float x) { return {shim::round_to_f16(x)}; }
inline bf16 to_bf16(float x) { return {shim::round_to_bf16(x)}; }

inline unsigned to_f16_pair(float low, float high) {
  return shim::round_to_f16(low) | (unsigned)shim::round_to_f16(high) << 16;
}
inline unsigned to_bf16_pair(float low, float high) {
  return shim::round_to_bf16(low) | (unsigned)shim::round_to_bf16(high) << 16;
}

template <class Narrow> unsigned add_pairs(Narrow, unsigned a, unsigned b) {
  const auto sum = [&](int shift) { return widen(Narrow{(unsigned short)(a >> shift)}) + widen(Narrow{(unsigned short)(b >> shift)}); };
  return __is_same(Narrow, f16) ? to_f16_pair(sum(0), sum(16)) : to_bf16_pair(sum(0), sum(16));
}

inline unsigned mask_and_set(unsigned bits, unsigned mask, unsigned set) { return (bits & mask) | set; }

template <bool SIGNED> unsigned nearest_bytes(float a, float b, float c, float d) {
  const auto byte = [](float x) { return x != x ? 0u : int(rintf(fminf(fmaxf(x, SIGNED ? -128 : 0), SIGNED ? 127 : 255))) & 255u; };
  return byte(a) | byte(b) << 8 | byte(c) << 16 | byte(d) << 24;
}

template <class Narrow> unsigned mark_not_finite(Narrow, unsigned pair, unsigned marks) {
  const float low = widen(Narrow{(unsigned short)pair}), high = widen(Narrow{(unsigned short)(pair >> 16)});
  return marks | !isfinite(low) | !isfinite(high);
}

inline float maximum(float a, float b) { return a != a || a > b || (a == b && signbit(b)) ? a : b; }
inline float minimum(float a, float b) { return a != a || a < b || (a == b && signbit(a)) ? a : b; }

inline float reciprocal(float x) { return 1.0f / x; }
inline float rough_exp2(float x) { return exp2f(x); }

inline void let_next_kernel_start() {}
inline void wait_for_earlier_kernels() { shim::wait_for_earlier_kernels(); }

inline unsigned arrive(unsigned* counter, unsigned last) {
  const unsigned before = *counter;
  *counter = before >= last ? 0 : before + 1;
  return before;
}

using Condition = unsigned long long;
using shim::set_condition;
