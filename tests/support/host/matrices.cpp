// A warp's instructions on matrices. A word holds two 16-bit elements, or one in TF32.

#include <cstring>

#include "runner.h"

namespace shim {
namespace {

// What each lane gave. A warp runs until its next barrier, so all warps can share it.
unsigned given[32][6];

void meet() { shuffle(~0u, 0, 0); }

float from_bits(unsigned bits) { return __builtin_bit_cast(float, bits); }

}  // namespace

void spread_matrices(unsigned* words, bool transposed) {
  const unsigned own = lane();
  memcpy(given[own], words, 16);
  meet();
  for (unsigned matrix = 0; matrix < 4; matrix++) {
    const auto across = [&](unsigned row) {
      return given[8 * matrix + row][own / 8] >> own / 4 % 2 * 16 & 0xffff;
    };
    words[matrix] = transposed ? across(own % 4 * 2) | across(own % 4 * 2 + 1) << 16
                               : given[8 * matrix + own / 4][own % 4];
  }
  meet();
}

void multiply_eight(const char* type, float* sums, const unsigned* left, unsigned near, unsigned far) {
  const bool is_tf32 = !strcmp(type, "tf32"), is_bf16 = !strcmp(type, "bf16");
  const auto product = [&](unsigned a, unsigned b) {
    if (is_tf32) return from_bits(a & ~0x1fff) * from_bits(b & ~0x1fff);
    const auto widen = [&](unsigned short x) { return is_bf16 ? from_bits(x << 16) : widen_f16(x); };
    return widen(a) * widen(b) + widen(a >> 16) * widen(b >> 16);
  };
  const unsigned own = lane();
  memcpy(given[own], left, 16);
  given[own][4] = near;
  given[own][5] = far;
  meet();
  for (unsigned sum = 0; sum < 4; sum++) {
    const unsigned lower = sum / 2, column = own % 4 * 2 + sum % 2;
    for (unsigned word = 0; word < 8; word++) {
      sums[sum] += product(given[own / 4 * 4 + word % 4][word / 4 * 2 + lower],
                           given[column * 4 + word % 4][4 + word / 4]);
    }
  }
  meet();
}

}  // namespace shim
