// Conversions of the 16-bit floats, which round to nearest even as the GPU's do.

#include <algorithm>
#include <cmath>

#include "shim.h"

namespace shim {

constexpr unsigned short GPU_NAN = 0x7fff, F16_INFINITY = 0x7c00, SIGN = 0x8000;

float widen_f16(unsigned short bits) {
  int exponent = bits >> 10 & 31, fraction = bits & 1023;
  float magnitude = exponent == 31  ? (fraction ? NAN : INFINITY)
                    : exponent == 0 ? std::ldexp((float)fraction, -24)
                                    : std::ldexp((float)(1024 + fraction), exponent - 25);
  return bits & SIGN ? -magnitude : magnitude;
}

unsigned short round_to_f16(float x) {
  if (std::isnan(x)) return GPU_NAN;
  unsigned short sign = std::signbit(x) ? SIGN : 0;
  float magnitude = std::fabs(x);
  if (magnitude >= 65520.0f) return sign | F16_INFINITY;
  int exponent = std::max(std::ilogb(magnitude), -14);
  // The leading one, and any carry from rounding, add to the exponent's field.
  int significand = (int)std::nearbyint(std::ldexp(magnitude, 10 - exponent));
  return sign | (((exponent + 14) << 10) + significand);
}

unsigned short round_to_bf16(float x) {
  if (std::isnan(x)) return GPU_NAN;
  unsigned bits = __builtin_bit_cast(unsigned, x);
  return (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}

}  // namespace shim
