// The consumers of a product on a GPU that has TMA and no wgmma. A warp multiplies its 16 rows by all
// the columns with `mma.sync`, which leaves each sum in the same thread and place as wgmma does.
// A scheduler may have no other warp to run, so each keeps the loads of HELD slices under way.
template <int MOST_HELD> struct WarpConsumer {
  const Pipeline& pipeline;

  static constexpr int HELD = SLICES < MOST_HELD ? SLICES : MOST_HELD;
  struct Slice { Words<4> rows, columns[COLUMNS / 16]; };

  // A slice of 16 columns. Lines across the depth come in sets of 64, each for 64 columns.
  __device__ static Words<4> load_columns(unsigned lines, int first, int slice) {
    if (!ACROSS) return load_right(lines, first, slice);
    const int lane = threadIdx.x % 32, line = first / 64 * 64 + 16 * slice + lane % 16;
    return load_transposed(lines + chunk_offset(line, first % 64 / 8 + lane / 16));
  }

  // The first slice of a step waits for its stage.
  __device__ Slice load_slice(int i, int slice) const {
    const unsigned tap = unsigned(i) % TAPS;
    const int shift = tap / TAPS_ACROSS * LINES_DOWN + tap % TAPS_ACROSS * LINES_ACROSS;
    if (slice == 0) pipeline.full(i).await(pipeline.round(i), pipeline.status);
    Slice loaded;
    loaded.rows = load_left(pipeline.left(i), threadIdx.x / 32 * 16 + shift, slice);
#pragma unroll
    for (int group = 0; group < COLUMNS / 16; group++) {
      loaded.columns[group] = load_columns(pipeline.right(i), 16 * group, slice);
    }
    return loaded;
  }

  // Without the fence, a copy into the stage can overtake loads that queue behind an epilogue's stores.
  __device__ void release(int i) const {
    if (!REFILLS || (!PERSISTENT && i + STAGES >= pipeline.steps)) return;
    asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
    __syncwarp();
    pipeline.release(i);
  }

  template <bool IS_LAST>
  __device__ void multiply_step(Sum (&sums)[SUMS], Slice (&slices)[SLICES], int i) const {
#pragma unroll
    for (int slice = 0; slice < SLICES; slice++) {
      const Words<4> rows = as_factors(slices[slice].rows);
#pragma unroll
      for (int group = 0; group < COLUMNS / 16; group++) {
        multiply_slice(sums + 8 * group, rows, as_factors(slices[slice].columns[group]));
      }
      if (slice == SLICES - 1) release(i);
      if (const int next = slice + HELD; next < SLICES || !IS_LAST) {
        slices[next % SLICES] = load_slice(i + next / SLICES, next % SLICES);
      }
    }
  }

  __device__ void multiply(Sum (&sums)[SUMS]) const {
    Slice slices[SLICES];
#pragma unroll
    for (int slice = 0; slice < HELD; slice++) slices[slice] = load_slice(0, slice);
    // Unrolling pays where it makes the addresses constants.
    constexpr int UNROLLED = REFILLS ? TAPS : MOST_STEPS;
#pragma unroll UNROLLED
    for (int i = 0; i < pipeline.steps - 1; i++) multiply_step<false>(sums, slices, i);
    multiply_step<true>(sums, slices, pipeline.steps - 1);
  }
};
