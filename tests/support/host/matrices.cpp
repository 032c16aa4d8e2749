// A warp's instructions on matrices. A word holds four bytes, two 16-bit elements, or one in TF32.

#include <cstring>

#include "runner.h"

namespace shim {
namespace {

// What each lane gave. A warp runs until its next barrier, so all warps can share it.
unsigned given[32][6];

void meet() { shuffle(~0u, 0, 0); }

float from_bits(unsigned bits) { return __builtin_bit_cast(float, bits); }

// `type` starts with the byte's type in PTX.
float from_byte(const char* type, unsigned char byte) {
  if (type[0] == 'e') return (byte & 0x7f) == 0x7f ? __builtin_nanf("") : widen_f16((byte & 0x80) << 8 | (byte & 0x7f) << 7) * 256;
  return type[0] == 's' ? (signed char)byte : byte;
}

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
  const bool is_tf32 = type[0] == 't', is_bf16 = type[0] == 'b', are_bytes = strchr("esu", type[0]);
  const char* right_type = strchr(type, '.') + 1;
  const auto product = [&](unsigned a, unsigned b) {
    float sum = 0;
    for (int at = 0; at < 32 && are_bytes; at += 8) sum += from_byte(type, a >> at) * from_byte(right_type, b >> at);
    if (are_bytes) return sum;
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
