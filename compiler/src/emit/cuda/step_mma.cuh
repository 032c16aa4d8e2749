// A step on the tensor cores for 8 bits, 16 bits and TF32.
__device__ inline void multiply_step(Sums& sums, unsigned left, unsigned right, int first_row, int share) {
#pragma unroll
  for (int nth = 0; nth < 4 / DEPTH_WARPS; nth++) {
    const int slice = nth * DEPTH_WARPS + share;
    decltype(as_factors(Words<4>{})) rows[BANDS];
#pragma unroll
    for (int band = 0; band < BANDS; band++) {
      rows[band] = as_factors(load_left(left, first_row + 16 * band, slice));
    }
#pragma unroll
    for (int column = 0; column < COLUMNS; column += 16) {
      const auto columns = as_factors(load_right(right, column, slice));
#pragma unroll
      for (int band = 0; band < BANDS; band++) multiply_slice(sums[band] + column / 2, rows[band], columns);
    }
  }
}
