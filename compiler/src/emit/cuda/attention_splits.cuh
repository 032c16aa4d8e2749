// The blocks that share the keys of the same queries. Each leaves its sums in global memory, and the
// last to do so merges them all in a fixed order, so that it does not matter which block that is.
struct Splits {
  struct alignas(16) SplitRow { float sums[WIDTH], peak, total, unused[2]; };
  // The splits whose loads overlap.
  static constexpr int AT_ONCE = RUNS_OF_A_THREAD > 2 || SPLITS == 2 ? 2 : SPLITS <= 4 ? 4 : 8;
  SplitRow (*rows)[SPLITS];
  int real_runs, count;

  __device__ Splits(float* partials, int queries_left, int count)
      : rows(reinterpret_cast<SplitRow (*)[SPLITS]>(partials)),
        real_runs(minimum(queries_left, ROWS) * (WIDTH / 4)), count(count) {}

  // Returns whether the block has the whole results, and so goes on to store them.
  __device__ bool merge(Run (&runs)[RUNS_OF_A_THREAD], int split, int* arrivals) const {
    if (count == 1) return true;
#pragma unroll
    for (int own = 0; own < RUNS_OF_A_THREAD; own++) {
      const int number = own * THREADS + threadIdx.x;
      if (number < real_runs) leave(runs[own], rows[number * 4 / WIDTH][split], number * 4 % WIDTH);
      runs[own] = {};
    }
    if (!is_last_block(reinterpret_cast<unsigned*>(arrivals), count)) return false;
#pragma unroll 1
    for (int first = 0; first < count; first += AT_ONCE) {
#pragma unroll
      for (int own = 0; own < RUNS_OF_A_THREAD; own++) {
        const int number = minimum<int>(own * THREADS + threadIdx.x, real_runs - 1);
        gather(runs[own], rows[number * 4 / WIDTH], number * 4 % WIDTH, first);
      }
    }
    return true;
  }

  __device__ static void leave(const Run& run, SplitRow& row, int column) {
    store(row.sums + column, Vector<float, 4>{{run.sums[0], run.sums[1], run.sums[2], run.sums[3]}}.bits);
    if (column == 0) store(&row.peak, Vector<float, 2>{{run.peak, run.total}}.bits);
  }

  // Takes in AT_ONCE splits from `first` on. Those past the last weigh nothing.
  __device__ void gather(Run& run, const SplitRow* splits, int column, int first) const {
    Vector<float, 4> sums[AT_ONCE];
    Vector<float, 2> weights[AT_ONCE];
    Run merged;
    merged.peak = run.peak;
#pragma unroll
    for (int i = 0; i < AT_ONCE; i++) {
      const bool is_real = first + i < count;
      sums[i] = load<4>(splits[first + i].sums + column, is_real);
      weights[i] = load<2>(&splits[first + i].peak, is_real);
      if (!is_real) weights[i].lane[0] = minus_infinity();
      merged.peak = fmaxf(merged.peak, weights[i].lane[0]);
    }
    merged.add(run.sums, run.peak, run.total);
#pragma unroll
    for (int i = 0; i < AT_ONCE; i++) merged.add(sums[i].lane, weights[i].lane[0], weights[i].lane[1]);
    run = merged;
  }
};
