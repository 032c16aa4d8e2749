// 3xTF32: a product of f32 as `high * high + (low * high + high * low) / LOW_SCALE`.
//
// The low part is scaled up, so that it keeps its bits where it would be subnormal.
constexpr float LOW_SCALE = 2048.0f;

struct Parts { Words<4> high, low; };

__device__ inline Parts into_parts(Words<4> numbers) {
  constexpr unsigned HALF_A_UNIT = 0x1000, TF32_BITS = 0xffffe000, ROUNDS_TO_INFINITY = 0x7f7ff000;
  Parts parts;
#pragma unroll
  for (int i = 0; i < 4; i++) {
    // The addition makes a NaN quiet, so that it stays one without its last bits.
    const float x = __uint_as_float(numbers.word[i]) + 0.0f;
    const unsigned rounding = fabsf(x) < __uint_as_float(ROUNDS_TO_INFINITY) ? HALF_A_UNIT : 0;
    parts.high.word[i] = (__float_as_uint(x) + rounding) & TF32_BITS;
    // The tensor cores drop the last bits themselves.
    parts.low.word[i] = __float_as_uint((x - __uint_as_float(parts.high.word[i])) * LOW_SCALE) + rounding;
  }
  return parts;
}

// Where an operand is infinite the correction is not finite, and the high parts alone are right.
__device__ inline float corrected(float of_highs, float correction) {
  constexpr float GREATEST = 3.40282347e38f;
  return fabsf(correction) <= GREATEST ? fmaf(correction, 1.0f / LOW_SCALE, of_highs) : of_highs;
}

// The tensor cores truncate as they add, so each slice's sum starts from zero.
__device__ inline void multiply_slice(float* sums, const Parts& left, const Parts& right) {
  float of_highs[8] = {}, corrections[8] = {};
  multiply_slice(corrections, left.low, right.high);
  multiply_slice(corrections, left.high, right.low);
  multiply_slice(of_highs, left.high, right.high);
#pragma unroll
  for (int i = 0; i < 8; i++) sums[i] += corrected(of_highs[i], corrections[i]);
}

__device__ inline Parts as_factors(Words<4> numbers) { return into_parts(numbers); }
