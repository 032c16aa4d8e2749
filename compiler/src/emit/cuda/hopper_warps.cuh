// The consumers of a product on a GPU that has TMA and no wgmma. A warp multiplies its 16 rows by all
// the columns with `mma.sync`, which leaves each sum in the same thread and place as wgmma does.
struct WarpConsumer {
  const Pipeline& pipeline;

  // A slice of 16 columns. Lines across the depth come in sets of 64, each for 64 columns.
  __device__ static Words<4> load_columns(unsigned lines, int first, int slice) {
    if (!ACROSS) return load_right(lines, first, slice);
    const int lane = threadIdx.x % 32, line = first / 64 * 64 + 16 * slice + lane % 16;
    return load_transposed(lines + chunk_offset(line, first % 64 / 8 + lane / 16));
  }

  __device__ void multiply_step(Sum (&sums)[SUMS], int i) const {
    const unsigned left = pipeline.left(i), right = pipeline.right(i), tap = unsigned(i) % TAPS;
    const int shift = tap / TAPS_ACROSS * LINES_DOWN + tap % TAPS_ACROSS * LINES_ACROSS;
    const int first_row = threadIdx.x / 32 * 16 + shift;
    pipeline.full(i).await(pipeline.round(i), pipeline.status);
#pragma unroll
    for (int slice = 0; slice < SLICES; slice++) {
      const Words<4> rows = as_factors(load_left(left, first_row, slice));
#pragma unroll
      for (int first = 0; first < COLUMNS; first += 16) {
        multiply_slice(sums + first / 2, rows, as_factors(load_columns(right, first, slice)));
      }
    }
    if (REFILLS) {
      __syncwarp();
      pipeline.release(i);
    }
  }

  __device__ void multiply(Sum (&sums)[SUMS]) const {
#pragma unroll 1
    for (int i = 0; i < pipeline.steps; i++) multiply_step(sums, i);
  }
};
