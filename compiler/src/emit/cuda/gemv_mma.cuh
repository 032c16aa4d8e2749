// A warp's sums for one tile of a GEMV, on tensor cores. The weights are the operand of 16 lines, so
// eight rows cost what one does.
struct LineSums {
  static constexpr int EIGHTS = (ROWS + 7) / 8;
  float sums[EIGHTS][4] = {};

  // One step of all the rows, which lie `pitch` bytes apart. It serves each of a block's tiles.
  struct Rows {
    Words<4> halves[EIGHTS][2];

    __device__ Rows(unsigned first, int pitch) {
      const int lane = threadIdx.x % 32;
#pragma unroll
      for (int i = 0; i < 2 * EIGHTS; i++) {
        const int row = minimum(i / 2 * 8 + lane % 8, ROWS - 1), chunk = i % 2 * 4 + lane / 8;
        halves[i / 2][i % 2] = load_matrices(first + row * pitch + chunk * CHUNK_BYTES);
      }
    }
  };

  __device__ void add(unsigned lines, const Rows& rows) {
    Words<4> weights[4];
#pragma unroll
    for (int slice = 0; slice < 4; slice++) weights[slice] = load_left(lines, 0, slice);
#pragma unroll
    for (int eight = 0; eight < EIGHTS; eight++) {
      // Each half of the step has its own sums, so that their latencies overlap.
      float later[4] = {};
#pragma unroll
      for (int slice = 0; slice < 4; slice++) {
        const unsigned* pair = rows.halves[eight][slice / 2].word + slice % 2 * 2;
        multiply_eight(slice < 2 ? sums[eight] : later, weights[slice], pair[0], pair[1]);
      }
#pragma unroll
      for (int i = 0; i < 4; i++) sums[eight][i] += later[i];
    }
  }

  // Writes each row's 16 sums, by line, with the rows `pitch` apart.
  __device__ void spill(float* to, int pitch) const {
    const int lane = threadIdx.x % 32;
#pragma unroll
    for (int i = 0; i < 4 * EIGHTS; i++) {
      const int row = i / 4 * 8 + lane % 4 * 2 + i % 2, line = i % 4 / 2 * 8 + lane / 4;
      if (row < ROWS) to[row * pitch + line] = sums[i / 4][i % 4];
    }
  }
};
