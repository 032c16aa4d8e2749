// A step with no tensor cores. A thread keeps a chunk of each of its rows in registers, and multiplies
// them by the same chunk of each of its columns.
__device__ inline void multiply_step(Sums& sums, unsigned left, unsigned right, int first_row, int share) {
  constexpr int CHUNKS = LINE_BYTES / CHUNK_BYTES / DEPTH_WARPS, TERMS = CHUNK_BYTES / sizeof(Sum);
  const int lane = threadIdx.x % 32;
#pragma unroll
  for (int nth = 0; nth < CHUNKS; nth++) {
    const int chunk = share * CHUNKS + nth;
    Vector<Sum, TERMS> rows[2 * BANDS];
#pragma unroll
    for (int i = 0; i < 2 * BANDS; i++) rows[i] = load_chunk<Sum>(left, first_row + 8 * i + lane / 4, chunk);
#pragma unroll
    for (int j = 0; j < COLUMNS / 4; j++) {
      const auto column = load_chunk<Sum>(right, j / 2 * 8 + lane % 4 * 2 + j % 2, chunk);
#pragma unroll
      for (int i = 0; i < 2 * BANDS; i++) {
        Sum& sum = sums[i / 2][j / 2 * 4 + i % 2 * 2 + j % 2];
#pragma unroll
        for (int term = 0; term < TERMS; term++) sum += rows[i].lane[term] * column.lane[term];
      }
    }
  }
}
