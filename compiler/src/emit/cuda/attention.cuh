// Attention for ROWS queries of one head, over STEPS blocks of KEYS keys, with a running softmax.
// Each warp has 16 queries, and KEY_WARPS warps share the keys of each step. SPLITS blocks share the
// steps. The kernel's text goes on to define `Attention`, which multiplies.
//
// A row of queries, keys or values takes as many lines as its bytes fill.

constexpr int ROW_WARPS = ROWS / 16, THREADS = 32 * ROW_WARPS * KEY_WARPS, OWN_KEYS = KEYS / KEY_WARPS;
constexpr int HEAD_BYTES = (HEAD * ELEMENT_BYTES + LINE_BYTES - 1) / LINE_BYTES * LINE_BYTES;
constexpr int VALUE_BYTES = (WIDTH * ELEMENT_BYTES + LINE_BYTES - 1) / LINE_BYTES * LINE_BYTES;
constexpr int RUNS = ROWS * WIDTH / 4, RUNS_OF_A_THREAD = (RUNS + THREADS - 1) / THREADS;

// The steps that a block takes. Those from `plain_first` to `plain_end` need no mask.
struct Steps {
  int first = 0, end = STEPS, plain_first = 0, plain_end = ALL_KEYS / KEYS;
  // The end of the keys that the block's queries see, and how many blocks share those.
  int end_key = ALL_KEYS, splits = SPLITS;

  // From the keys that each lane's queries see: the least and the greatest first one, the greatest end,
  // and the least end of those that the mask leaves as they are.
  __device__ void skip_hidden(int first_key, int latest_first, int latest_end, int plain_end_key) {
    // The assembler overlaps wgmmas only where it sees a whole warp agree, as it does after these.
    end_key = greatest_in_warp(latest_end);
    first = least_in_warp(first_key) / KEYS;
    end = (end_key + KEYS - 1) / KEYS;
    plain_first = (greatest_in_warp(latest_first) + KEYS - 1) / KEYS;
    plain_end = least_in_warp(plain_end_key) / KEYS;
  }

  // Returns whether this block is needed.
  __device__ bool take_split(unsigned split) {
    const unsigned all = end - first;
    splits = minimum<int>((all + LEAST_STEPS - 1) / LEAST_STEPS, SPLITS);
    if (splits == 1) return split == 0;
    end = first + all * (split + 1) / splits;
    first += all * split / splits;
    return split < splits;
  }

  __device__ bool is_plain(int step) const { return step >= plain_first && step < plain_end; }
};

// Takes a block through its steps, with all its threads copying the next step's operands.
// `make_logits(step)` works on the scores, and returns a factor that they still lack.
template <class Attention, class Fill, class MakeLogits>
__device__ inline void attend(Attention& attention, Steps steps, Fill fill, MakeLogits make_logits) {
#pragma unroll 1
  for (int step = steps.first; step < steps.end; step++) {
    attention.await_operands();
    fill(step + 1);
    attention.score(step);
    attention.soften(make_logits(step));
    attention.rescale();
    attention.mix(step);
  }
}

// A thread's scores and sums are in fours: two columns of its upper row, then of the row 8 below.
template <int SUMS> struct Softmax {
  char* memory;
  int first_row, first_key;
  float scores[OWN_KEYS / 2] = {};
  float sums[SUMS] = {};
  float peak[2] = {minus_infinity(), minus_infinity()};
  float total[2] = {}, decay[2];

  __device__ Softmax() {
    memory = dynamic_shared + (-shared_address(dynamic_shared) & 1023);
    first_row = threadIdx.x / 32 % ROW_WARPS * 16;
    first_key = threadIdx.x / 32 / ROW_WARPS * OWN_KEYS;
  }

  // Where the lines start that hold a row's bytes from `LINE_BYTES * part` on.
  __device__ unsigned queries(int part) const {
    return shared_address(memory) + part * ROWS * LINE_BYTES;
  }
  __device__ unsigned keys(int step, int part) const {
    const int stage = ROWS * HEAD_BYTES + unsigned(step) % STAGES * KEYS * (HEAD_BYTES + VALUE_BYTES);
    return queries(0) + stage + part * KEYS * LINE_BYTES;
  }
  __device__ unsigned values(int step, int part) const {
    return keys(step, part) + KEYS * HEAD_BYTES;
  }

  // Turns the scores into weights. The logits are `factor` times the scores.
  __device__ void soften(float factor) {
    float shift[2];
#pragma unroll
    for (int lower = 0; lower < 2; lower++) {
      // A NaN is dropped here, and comes back through its own weight.
      float left = scores[2 * lower], right = scores[2 * lower + 1];
#pragma unroll
      for (int i = 2 * lower + 4; i < OWN_KEYS / 2; i += 4) {
        left = fmaxf(left, scores[i]);
        right = fmaxf(right, scores[i + 1]);
      }
      shift[lower] = fmaxf(peak[lower], fmaxf(left, right) * factor);
    }
#pragma unroll
    for (int i = 0; i < 4; i++) shift[i % 2] = fmaxf(shift[i % 2], __shfl_xor_sync(~0u, shift[i % 2], 1 + i / 2));
#pragma unroll
    for (int lower = 0; lower < 2; lower++) {
      decay[lower] = rough_exp(peak[lower] - finite_peak(shift[lower]));
      peak[lower] = shift[lower];
      shift[lower] = finite_peak(shift[lower]);
      total[lower] *= decay[lower];
    }

    // One instruction can scale and shift a score, but it takes the shift rounded. Weights in 16 bits
    // cannot show that, as long as the shift is small.
    constexpr float SMALL = 256.0f;
    if (!FUSES_SHIFT || fmaxf(fabsf(shift[0]), fabsf(shift[1])) > SMALL) {
#pragma unroll
      for (int i = 0; i < OWN_KEYS / 2; i++) scores[i] = __fmul_rn(scores[i], factor) - shift[i / 2 % 2];
      factor = 1.0f;
      shift[0] = shift[1] = -0.0f;
    }
    float added[4] = {};
#pragma unroll
    for (int i = 0; i < OWN_KEYS / 2; i++) {
      scores[i] = rough_exp2(fmaf(scores[i], factor * LOG2_E, shift[i / 2 % 2] * -LOG2_E));
      added[i % 4] = i < 4 ? scores[i] : added[i % 4] + scores[i];
    }
    total[0] += added[0] + added[1];
    total[1] += added[2] + added[3];
  }

  // Scales the sums so far to the latest peak.
  __device__ void rescale() {
#pragma unroll
    for (int i = 0; i < WIDTH / 2 && STEPS > 1; i++) sums[i] *= decay[i / 2 % 2];
  }

  // A warp's share of a row. The extra columns spread its stores over the banks.
  struct alignas(16) Partial { float sums[WIDTH], peak, total, unused[6]; };

  // Merges the warps' shares in a fixed order. A thread gets every THREADS-th run of four columns.
  __device__ void finish(Run (&runs)[RUNS_OF_A_THREAD]) {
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
    for (int own = 0; own < RUNS_OF_A_THREAD; own++) {
      const int first = minimum(own * THREADS + thread, RUNS - 1) * 4, row = first / WIDTH;
      Run& run = runs[own];
#pragma unroll
      for (int from = 0; from < KEY_WARPS; from++) run.peak = fmaxf(run.peak, partials[from][row].peak);
#pragma unroll
      for (int from = 0; from < KEY_WARPS; from++) {
        const Partial& theirs = partials[from][row];
        const auto part = load<4>(theirs.sums + first % WIDTH);
        if (KEY_WARPS > 1) {
          run.add(part.lane, theirs.peak, theirs.total);
        } else {
          run = {{part.lane[0], part.lane[1], part.lane[2], part.lane[3]}, theirs.peak, theirs.total};
        }
      }
    }
  }
};
