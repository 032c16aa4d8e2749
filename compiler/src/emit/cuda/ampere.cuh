// The pipeline of a product on any GPU since Ampere. A block computes a tile of ROWS x COLUMNS, in
// STEPS along the depth. Its warps share the tile's rows, and DEPTH_WARPS of them each step's slices.
// Sums are of the type Sum. The kernel's text defines `multiply_step` after this.

constexpr int THREADS = 256, ROW_WARPS = THREADS / 32 / DEPTH_WARPS;
constexpr int BANDS = ROWS / ROW_WARPS / 16;  // A warp's rows, in sixteens.
constexpr int LEFT_BYTES = ROWS * LINE_BYTES, STAGE_BYTES = (ROWS + COLUMNS) * LINE_BYTES;
constexpr int TOTALS = ROWS * COLUMNS / THREADS;

// A thread's sums are in fours, for each eight lines of the right operand: two columns of its upper
// row, and then of the row 8 below.
using Sums = Sum[BANDS][COLUMNS / 2];

__device__ inline unsigned left_of(int step) {
  return shared_address(dynamic_shared) + unsigned(step) % STAGES * STAGE_BYTES;
}
__device__ inline unsigned right_of(int step) { return left_of(step) + LEFT_BYTES; }

// Packed weights lie as they will in shared memory. The block copies a group of columns at a time.
__device__ inline void copy_weights(int step, const char* from, int bytes) {
#pragma unroll
  for (int start = 0; start < COLUMNS * LINE_BYTES; start += THREADS * CHUNK_BYTES) {
    const int own = start + threadIdx.x * CHUNK_BYTES;
    if (start < bytes) copy_chunk(right_of(step) + own, from + own);
  }
}

// Adds the warps' sums in a fixed order. A thread gets every THREADS-th run of four columns.
__device__ inline void add_partials(const Sums& sums, Sum (&totals)[TOTALS]) {
  // The extra columns spread a warp's stores over the banks.
  struct alignas(16) Four { Sum lane[4]; };
  using Partials = Sum[DEPTH_WARPS][ROWS][COLUMNS + 4];
  Partials& partials = *reinterpret_cast<Partials*>(dynamic_shared);
  const int thread = threadIdx.x, warp = thread / 32;
  __syncthreads();
#pragma unroll
  for (int eighth = 0; eighth < 2 * BANDS; eighth++) {
    const int row = (warp % ROW_WARPS * 2 * BANDS + eighth) * 8 + thread % 32 / 4;
#pragma unroll
    for (int run = 0; run < COLUMNS / 16; run++) {
      const Sum* own = sums[eighth / 2] + 8 * run + eighth % 2 * 2;
      Sum* to = &partials[warp / ROW_WARPS][row][run / 2 * 32 + thread % 4 * 8 + run % 2 * 4];
      *reinterpret_cast<Four*>(to) = {{own[0], own[1], own[4], own[5]}};
    }
  }
  __syncthreads();
#pragma unroll
  for (int own = 0; own < TOTALS / 4; own++) {
    const int first = (own * THREADS + thread) * 4;
#pragma unroll
    for (int from = 0; from < DEPTH_WARPS; from++) {
      const Four part = *reinterpret_cast<Four*>(&partials[from][first / COLUMNS][first % COLUMNS]);
#pragma unroll
      for (int i = 0; i < 4; i++) {
        totals[4 * own + i] = from == 0 ? part.lane[i] : totals[4 * own + i] + part.lane[i];
      }
    }
  }
}

// Adds the products of a warp's rows, from `first_row` on, for its `share` of a step's depth.
__device__ inline void multiply_step(Sums& sums, unsigned left, unsigned right, int first_row, int share);

// `fill(step)` starts to bring in both operands of a step. A round takes AT_ONCE steps, whose
// latencies then overlap, for one barrier.
template <class Fill> __device__ inline void multiply(Fill fill, Sum (&totals)[TOTALS]) {
  constexpr int AHEAD = STAGES - AT_ONCE;
  constexpr bool IS_EVEN = STEPS % AT_ONCE == 0;
  const int warp = threadIdx.x / 32, first_row = warp % ROW_WARPS * BANDS * 16;
  Sums sums = {};
  // The first rounds only fill the stages.
#pragma unroll 1
  for (int first = -AHEAD; first < STEPS; first += AT_ONCE) {
    if (first >= 0) {
      await_copies<AHEAD / AT_ONCE - 1>();
      __syncthreads();
    }
    const auto fill_ahead = [&] {
#pragma unroll
      for (int i = 0; i < AT_ONCE && first + AHEAD < STEPS; i++) {
        if (IS_EVEN || first + AHEAD + i < STEPS) fill(first + AHEAD + i);
      }
      commit_copies();
    };
    // Each scheduler has a warp of either half, so when they stagger, one multiplies while the other copies.
    const bool fills_first = !STAGGERS || warp < THREADS / 64;
    if (fills_first) fill_ahead();
#pragma unroll
    for (int i = 0; i < AT_ONCE && first >= 0; i++) {
      if (!IS_EVEN && first + i >= STEPS) break;
      multiply_step(sums, left_of(first + i), right_of(first + i), first_row, warp / ROW_WARPS);
    }
    if (!fills_first) fill_ahead();
  }
  add_partials(sums, totals);
}
