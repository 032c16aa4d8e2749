// Attention for ROWS queries of one head, over STEPS blocks of KEYS keys, with a running softmax.
// Each warp has 16 queries, and KEY_WARPS warps share the keys of each step.
//
// A row of queries, keys or values takes one line for each 64 of its elements.

constexpr int ROW_WARPS = ROWS / 16, THREADS = 32 * ROW_WARPS * KEY_WARPS;
constexpr int OWN_KEYS = KEYS / KEY_WARPS, STAGES = STEPS > 1 ? 2 : 1;
constexpr int HEAD_BYTES = (HEAD + 63) / 64 * LINE_BYTES, VALUE_BYTES = (WIDTH + 63) / 64 * LINE_BYTES;
// wgmma sums whole lines of values.
constexpr int SUMS = USES_WGMMA ? VALUE_BYTES / 4 : WIDTH / 2;
constexpr int RUNS = ROWS * WIDTH / 4, TOTALS = (RUNS + THREADS - 1) / THREADS * 4;

__device__ inline float minus_infinity() { return __uint_as_float(0xff800000u); }

// The peak to subtract. Until a row has a key that is not masked, all its weights are zero.
__device__ inline float finite_peak(float peak) { return peak == minus_infinity() ? 0.0f : peak; }

// A thread's scores and sums are in fours: two columns of its upper row, then of the row 8 below.
struct Attention {
  char* memory;
  int first_row, first_key;
  float scores[OWN_KEYS / 2];
  float sums[SUMS] = {};
  float peak[2] = {minus_infinity(), minus_infinity()};
  float total[2] = {};

  __device__ Attention() {
    memory = dynamic_shared + (-shared_address(dynamic_shared) & 1023);
    first_row = threadIdx.x / 32 % ROW_WARPS * 16;
    first_key = threadIdx.x / 32 / ROW_WARPS * OWN_KEYS;
  }

  // Where the lines start that hold elements `64 * part` and on.
  __device__ unsigned queries(int part) const {
    return shared_address(memory) + part * ROWS * LINE_BYTES;
  }
  __device__ unsigned keys(int step, int part) const {
    const int stage = ROWS * HEAD_BYTES + step % STAGES * KEYS * (HEAD_BYTES + VALUE_BYTES);
    return queries(0) + stage + part * KEYS * LINE_BYTES;
  }
  __device__ unsigned values(int step, int part) const {
    return keys(step, part) + KEYS * HEAD_BYTES;
  }

  // Waits for this step's operands. Every warp has then finished with the last step's.
  __device__ void await_operands() const {
    commit_copies();
    await_copies<0>();
#if USES_WGMMA
    publish_stores();
#endif
    __syncthreads();
  }

  __device__ void score(int step) {
#pragma unroll
    for (int i = 0; i < OWN_KEYS / 2; i++) scores[i] = 0.0f;
#if USES_WGMMA
    pin(scores);
    start_products();
#pragma unroll
    for (int slice = 0; slice < HEAD / 16; slice++) {
      const u64 own = describe(queries(slice / 4) + first_row / 64 * 64 * LINE_BYTES);
      wgmma(scores, own + slice % 4 * 2, describe(keys(step, slice / 4)) + slice % 4 * 2);
    }
    commit_products();
    await_products<0>();
    pin(scores);
#else
#pragma unroll
    for (int slice = 0; slice < HEAD / 16; slice++) {
      const Words<4> own = load_left(queries(slice / 4), first_row, slice % 4);
#pragma unroll
      for (int key = 0; key < OWN_KEYS; key += 16) {
        const Words<4> theirs = load_right(keys(step, slice / 4), first_key + key, slice % 4);
        multiply_slice(scores + key / 2, own, theirs);
      }
    }
#endif
  }

  // Turns the scores into weights, and scales what came before to their peak.
  __device__ void soften() {
#pragma unroll
    for (int lower = 0; lower < 2; lower++) {
      // A NaN is dropped here, and comes back through its own weight.
      float highest = peak[lower];
#pragma unroll
      for (int i = 2 * lower; i < OWN_KEYS / 2; i += 4) {
        highest = fmaxf(highest, fmaxf(scores[i], scores[i + 1]));
      }
      highest = fmaxf(highest, __shfl_xor_sync(~0u, highest, 1));
      highest = fmaxf(highest, __shfl_xor_sync(~0u, highest, 2));
      const float shift = finite_peak(highest), decay = rough_exp(peak[lower] - shift);
      peak[lower] = highest;
      total[lower] *= decay;
#pragma unroll
      for (int i = 0; i < OWN_KEYS / 4; i++) {
        float& own = scores[i / 2 * 4 + 2 * lower + i % 2];
        own = rough_exp(own - shift);
        total[lower] += own;
      }
#pragma unroll
      for (int i = 0; i < SUMS / 2 && STEPS > 1; i++) sums[i / 2 * 4 + 2 * lower + i % 2] *= decay;
    }
  }

  __device__ void mix(int step) {
    soften();
    Words<4> weights[OWN_KEYS / 16];
#pragma unroll
    for (int i = 0; i < OWN_KEYS / 4; i++) {
      weights[i / 4].word[i % 4] = TO_PAIR(scores[2 * i], scores[2 * i + 1]);
    }
#if USES_WGMMA
    pin(sums);
#pragma unroll
    for (int i = 0; i < OWN_KEYS / 4; i++) asm volatile("" : "+r"(weights[i / 4].word[i % 4]));
    start_products();
#pragma unroll
    for (int key = 0; key < KEYS; key += 16) {
#pragma unroll
      for (int part = 0; part < SUMS / 32; part++) {
        const u64 lines = describe(values(step, part) + key * LINE_BYTES);
        wgmma_transposed(sums + 32 * part, weights[key / 16].word, lines);
      }
    }
    commit_products();
    await_products<0>();
    pin(sums);
#else
    const int lane = threadIdx.x % 32;
#pragma unroll
    for (int key = 0; key < OWN_KEYS; key += 16) {
#pragma unroll
      for (int slice = 0; slice < WIDTH / 16; slice++) {
        const unsigned chunk = chunk_offset(first_key + key + lane % 16, slice % 4 * 2 + lane / 16);
        const Words<4> theirs = load_transposed(values(step, slice / 4) + chunk);
        multiply_slice(sums + 8 * slice, weights[key / 16], theirs);
      }
    }
#endif
  }

  // A warp's share of a row. The extra columns spread its stores over the banks.
  struct alignas(16) Partial { float sums[WIDTH], peak, total, unused[6]; };

  // Merges the warps' shares in a fixed order. A thread gets every THREADS-th run of four columns.
  __device__ void finish(float (&totals)[TOTALS]) {
    const auto partials = reinterpret_cast<Partial (*)[ROWS]>(memory);
    const int thread = threadIdx.x;
    __syncthreads();
#pragma unroll
    for (int lower = 0; lower < 2; lower++) {
      Partial& own = partials[first_key / OWN_KEYS][first_row + 8 * lower + thread % 32 / 4];
      total[lower] += __shfl_xor_sync(~0u, total[lower], 1);
      total[lower] += __shfl_xor_sync(~0u, total[lower], 2);
      if (thread % 4 == 0) store(&own.peak, Vector<float, 2>{{peak[lower], total[lower]}}.bits);
#pragma unroll
      for (int column = 0; column < WIDTH; column += 8) {
        const float* pair = sums + column / 2 + 2 * lower;
        store(own.sums + column + thread % 4 * 2, Vector<float, 2>{{pair[0], pair[1]}}.bits);
      }
    }
    __syncthreads();
#pragma unroll
    for (int own = 0; own < TOTALS / 4; own++) {
      const int first = minimum(own * THREADS + thread, RUNS - 1) * 4, row = first / WIDTH;
      float highest = minus_infinity(), all = 0.0f, mixed[4] = {};
#pragma unroll
      for (int from = 0; from < KEY_WARPS; from++) highest = fmaxf(highest, partials[from][row].peak);
#pragma unroll
      for (int from = 0; from < KEY_WARPS; from++) {
        const Partial& theirs = partials[from][row];
        const float share = KEY_WARPS == 1 ? 1.0f : rough_exp(theirs.peak - finite_peak(highest));
        const auto part = load<4>(theirs.sums + first % WIDTH);
        all += share * theirs.total;
#pragma unroll
        for (int i = 0; i < 4; i++) mixed[i] += share * part.lane[i];
      }
      // A fully masked row comes to 0 / 0, as its softmax does.
      const bool is_zeroed = ZEROES_UNDEFINED_ROWS && !(all > 0.0f);
#pragma unroll
      for (int i = 0; i < 4; i++) totals[4 * own + i] = is_zeroed ? 0.0f : mixed[i] * reciprocal(all);
    }
  }
};
