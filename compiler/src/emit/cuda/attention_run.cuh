__device__ inline float minus_infinity() { return __uint_as_float(0xff800000u); }

// The peak to subtract. Until a row has a key that is not masked, all its weights are zero.
__device__ inline float finite_peak(float peak) { return peak == minus_infinity() ? 0.0f : peak; }

// Four columns of a row's weighted sum of values, over some of the keys. The weights are powers of the
// scores less `peak`, and add up to `total`.
struct Run {
  float sums[4] = {}, peak = minus_infinity(), total = 0.0f;

  // Takes in the sums over other keys. `peak` must already be the highest of all.
  __device__ void add(const float* others, float their_peak, float their_total) {
    const float share = rough_exp(their_peak - finite_peak(peak));
    total += share * their_total;
#pragma unroll
    for (int i = 0; i < 4; i++) sums[i] += share * others[i];
  }

  // A fully masked row comes to 0 / 0, as its softmax does.
  __device__ float result(int column) const {
    return ZEROES_UNDEFINED_ROWS && !(total > 0.0f) ? 0.0f : sums[column] * reciprocal(total);
  }
};
