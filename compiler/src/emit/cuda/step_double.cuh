// A step on the tensor cores for f64. The order of the terms is free, so a warp reads chunks that are four
// apart, and no two readers share a bank.
__device__ inline void multiply_step(Sums& sums, unsigned left, unsigned right, int first_row, int share) {
  static_assert(DEPTH_WARPS == 2);
  const int lane = threadIdx.x % 32;
  const auto term = [&](unsigned lines, int first, int i) {
    const unsigned chunk = lines + chunk_offset(lane / 4, lane % 4 / 2 * 4 + share * 2 + i);
    return (in_shared<double>(chunk) + lane % 2)[first * LINE_BYTES / 8];
  };
  double rows[2 * BANDS][2];
#pragma unroll
  for (int i = 0; i < 4 * BANDS; i++) rows[i / 2][i % 2] = term(left, first_row + i / 2 * 8, i % 2);
#pragma unroll
  for (int first = 0; first < COLUMNS; first += 8) {
    const double column[] = {term(right, first, 0), term(right, first, 1)};
#pragma unroll
    for (int band = 0; band < BANDS; band++) {
      multiply_eight(sums[band] + first / 2, rows[2 * band], rows[2 * band + 1], column);
    }
  }
}
