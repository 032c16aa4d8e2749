// The pipeline of a product on TMA. A block computes tiles of ROWS x COLUMNS, in STEPS along the
// depth. The SPLIT blocks of a cluster share a tile's steps, and then its rows. A PERSISTENT block
// takes tile after tile, and loads the next while it stores the last. PAIRED blocks take tiles of the
// same columns, and each copies half their weights to both. A STATIONARY block stays on the same
// columns, and keeps all their weights. The steps of so many TAPS read one copy of the left operand,
// each from its own first line. The lines of the right operand may lie ACROSS the depth.
//
// A block's threads are, in order: the consumers, which multiply and run the epilogue; LOADERS,
// which compute the operands that cannot be copied; and a warp that starts the copies.

constexpr int CONSUMERS = 2 * ROWS, SUMS = COLUMNS / 2;
constexpr int LEFT_BYTES = LEFT_LINES * LINE_BYTES, RIGHT_BYTES = COLUMNS * LINE_BYTES;
constexpr int RIGHT_STAGES = STATIONARY ? STEPS : STAGES;
constexpr int MOST_STEPS = (STEPS + SPLIT - 1) / SPLIT;
constexpr bool REFILLS = PERSISTENT || MOST_STEPS > STAGES, IS_CLUSTER = PAIRED || SPLIT > 1;
// A block finishes its own rows in runs of eight columns. With threads to spare, each takes a half.
constexpr int OWN_ROWS = ROWS / SPLIT, OWN_RUNS = OWN_ROWS * COLUMNS / 8;
constexpr bool WHOLE_RUNS = OWN_RUNS >= CONSUMERS;
constexpr int TOTALS = WHOLE_RUNS ? (OWN_RUNS + CONSUMERS - 1) / CONSUMERS * 8
                                  : (2 * OWN_RUNS + CONSUMERS - 1) / CONSUMERS * 4;
// In 3xTF32, the low parts of two steps follow the stages.
constexpr int LOW_BYTES = IS_TRIPLE ? LEFT_BYTES + RIGHT_BYTES : 0;
constexpr int PARTIAL_BYTES = SPLIT > 1 ? ROWS * COLUMNS * 4 : 0;

// Unlike `wait_for_earlier_kernels`, it leaves it to the consumers to let the next kernel start.
// The earlier kernels have then ended, so copies see their stores with no proxy fence.
__device__ inline void wait_to_copy() { asm volatile("griddepcontrol.wait;" ::: "memory"); }

// True in one lane of a warp, and always the same one. The assembler then knows that it is alone.
__device__ inline bool is_elected() {
  unsigned elected;
  asm volatile("{ .reg .pred p; elect.sync _|p, 0xffffffff; selp.u32 %0, 1, 0, p; }" : "=r"(elected));
  return elected;
}

struct Pipeline {
  unsigned* status;
  unsigned memory;
  int rank, first_step, steps;
  // The steps of this block's earlier tiles.
  int before = 0;
  // The first thread of this warp. The assembler overlaps wgmmas only where it sees a whole warp agree.
  int warp_start;

  __device__ unsigned stage(int i) const { return REFILLS ? unsigned(before + i) % STAGES : i; }
  __device__ unsigned round(int i) const { return REFILLS ? unsigned(before + i) / STAGES : 0; }
  __device__ unsigned right_stage(int i) const { return STATIONARY ? i : stage(i); }
  // There are so many that one is free by the time that the stage of its first step is.
  __device__ unsigned left_stage(int i) const {
    return TAPS == 1 ? stage(i) : unsigned(before + i) / TAPS % LEFT_STAGES;
  }
  __device__ bool copies_left(int i) const { return unsigned(i) % TAPS == 0; }
  __device__ unsigned rights() const { return memory + LEFT_STAGES * LEFT_BYTES; }
  __device__ unsigned left(int i) const { return memory + left_stage(i) * LEFT_BYTES; }
  __device__ unsigned right(int i) const { return rights() + right_stage(i) * RIGHT_BYTES; }
  __device__ unsigned lows(int i) const { return rights() + RIGHT_STAGES * RIGHT_BYTES + i % 2 * LOW_BYTES; }
  __device__ unsigned partials() const { return lows(0) + 2 * LOW_BYTES; }
  __device__ Barrier barrier(int i) const { return {partials() + PARTIAL_BYTES + 8 * i}; }
  __device__ Barrier full(int i) const { return barrier(stage(i)); }
  __device__ Barrier empty(int i) const { return barrier(STAGES + stage(i)); }
  __device__ Barrier summed() const { return barrier(2 * STAGES); }

  __device__ explicit Pipeline(unsigned* status) : status(status) {
    // After a shuffle the assembler keeps it, and does not read a slow register before each use.
    memory = __shfl_sync(~0u, (shared_address(dynamic_shared) + 1023) & ~1023, 0);
    warp_start = __shfl_sync(~0u, threadIdx.x, 0);
    rank = blockIdx.x % SPLIT;
    first_step = rank * STEPS / SPLIT;
    steps = STEPS % SPLIT == 0 ? MOST_STEPS : (rank + 1) * STEPS / SPLIT - first_step;
    if (threadIdx.x == CONSUMERS + LOADERS) {
      for (int i = 0; i < STAGES; i++) {
        full(i).initialize(1 + LOADERS / 32);
        if (REFILLS) empty(i).initialize(CONSUMERS / 32 * (PAIRED ? 2 : 1));
      }
      summed().initialize(1);
      asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
      if (SPLIT > 1) summed().arrive_and_expect(PARTIAL_BYTES);
    }
    __syncthreads();
    if (IS_CLUSTER) asm volatile("barrier.cluster.arrive.relaxed;" ::: "memory");
  }

  __device__ void next_tile() { before += STEPS; }

  // Once it returns, the barriers of every block in the cluster are ready. Under racecheck it
  // returns only when every live thread has called it, so all that wait for the consumers do too.
  __device__ void join_cluster() const {
    if (IS_CLUSTER) asm volatile("barrier.cluster.wait;" ::: "memory");
  }

  // Waits until the stage of this block's step `i` may be filled.
  __device__ void acquire(int i) const {
    if (REFILLS && before + i >= STAGES) empty(i).await(round(i) - 1, status);
  }

  // For the consumers, once they have multiplied it.
  __device__ void release(int i) const {
    const int lane = threadIdx.x % 32;
    if (PAIRED && lane < 2) empty(i).arrive_in_block(lane);
    if (!PAIRED && lane == 0) empty(i).arrive();
  }

  // For the loaders, once they have filled it.
  __device__ void publish(int i) const {
    publish_stores();
    __syncwarp();
    if (threadIdx.x % 32 == 0) full(i).arrive();
  }

  // Has the stage of the step `i` wait for so many bytes of activations, and gets its weights.
  __device__ void start(int i, unsigned left_bytes, const char* weights, unsigned bytes) const {
    if (!copies_left(i)) left_bytes = 0;
    if (STATIONARY && before > 0) return full(i).arrive_and_expect(left_bytes);
    full(i).arrive_and_expect(left_bytes + bytes);
    const unsigned half = bytes / 2, own = blockIdx.x % 2 * half;
    if (PAIRED) copy_bytes_to_pair(right(i) + own, full(i), weights + own, half);
    if (!PAIRED) copy_bytes(right(i), full(i), weights, bytes);
  }

  // Gets an activation as the right operand of the step `i`. Each block of a pair copies half the lines.
  __device__ void copy_right(int i, const TensorMap& map, int depth, int column, int batch) const {
    constexpr int LINES = ACROSS ? 64 : COLUMNS;
    const int first = PAIRED ? blockIdx.x % 2 * (LINES / 2) : 0;
#pragma unroll
    for (int part = 0; part < COLUMNS; part += LINES) {
      const unsigned to = right(i) + (part + first) * LINE_BYTES;
      const int along = ACROSS ? column + part : depth, line = (ACROSS ? depth : column) + first;
      if (PAIRED) copy_lines_to_pair(to, full(i), map, along, line, batch);
      if (!PAIRED) copy_lines(to, full(i), map, along, line, batch);
    }
  }

  // `fill(i, is_early)` starts the copies of this block's step `i`. The first stages have a lane
  // each, which works out its coordinates and gets its weights while earlier kernels still run.
  template <class Fill> __device__ void copy(Fill fill) const {
    if (before == 0) {
      if (PAIRED) join_cluster();
      if (const int i = threadIdx.x % 32; i < STAGES && i < steps) fill(i, true);
      if (REFILLS && !PAIRED) join_cluster();
    }
    if (REFILLS && is_elected()) {
#pragma unroll 1
      for (int i = before == 0 ? STAGES : 0; i < steps; i++) {
        acquire(i);
        fill(i, false);
      }
    }
  }

  // For the copying warp, at its end. A block must outlive its partner's arrivals on its barriers.
  __device__ void drain() const {
    if (PAIRED && is_elected()) {
      for (int i = 0; i < STAGES; i++) acquire(i);
    }
  }

  // The operands' addresses are in units.
  __device__ void multiply_step(Sum (&sums)[SUMS], int i, unsigned left, unsigned right) const {
    full(i).await(round(i), status);
    start_products();
    // A slice is 32 bytes of each line, which is two units, or else 16 lines across the depth.
#pragma unroll
    for (int slice = 0; slice < SLICES; slice++) {
      const u64 columns = ACROSS ? describe_units(right + 128 * slice, 64) : describe_units(right + 2 * slice);
      wgmma(sums, describe_units(left + 2 * slice), columns);
    }
    commit_products();
    if (REFILLS) {
      await_products<1>();
      if (i > 0) release(i - 1);
    }
  }

  // Where this warpgroup's rows start in the left operand.
  __device__ unsigned first_row() const { return ROWS == 64 ? 0 : unsigned(warp_start) / 128 * 64 * LINE_BYTES; }

  __device__ void multiply(Sum (&sums)[SUMS]) const {
    const unsigned first_left = in_units(memory + first_row()), first_right = in_units(rights());
    pin(sums);
#pragma unroll 1
    for (int first = 0; first < steps; first += TAPS) {
      const unsigned lines = first_left + left_stage(first) * (LEFT_BYTES / 16);
#pragma unroll
      for (int tap = 0; tap < TAPS; tap++) {
        // The swizzle follows the address, so an operand may start at any line.
        const int line = tap / TAPS_ACROSS * LINES_DOWN + tap % TAPS_ACROSS * LINES_ACROSS;
        const int i = first + tap;
        const unsigned right = first_right + right_stage(i) * (RIGHT_BYTES / 16);
        multiply_step(sums, i, lines + line * (LINE_BYTES / 16), right);
      }
    }
    await_products<0>();
    pin(sums);
    if (PERSISTENT) release(steps - 1);
  }

  // The runs' first halves come before their second ones, so that a warp's stores are neighbours.
  __device__ unsigned partial(int from, int half) const {
    return partials() + (from * 2 * OWN_RUNS + half) * 16;
  }

  // Where a thread's upper and lower row go, in the blocks that own them. It is worked out early.
  struct Routes { unsigned partials[2], barrier[2]; int thread; };

  __device__ Routes routes() const {
    Routes routes;
    routes.thread = pinned(threadIdx.x);
#pragma unroll
    for (int lower = 0; lower < 2; lower++) {
      const unsigned lane = threadIdx.x % 32, row = threadIdx.x / 32 * 16 + lower * 8;
      const unsigned first = partial(rank, row % OWN_ROWS / 8 * COLUMNS + lane);
      routes.partials[lower] = pinned(in_block(first, row / OWN_ROWS));
      routes.barrier[lower] = pinned(in_block(summed().address, row / OWN_ROWS));
    }
    return routes;
  }

  // Sends each sum to the block that owns its row, which adds them in the order of their ranks.
  __device__ void exchange(const Routes& routes, const Sum (&sums)[SUMS],
                           Sum (&totals)[TOTALS]) const {
    const int thread = routes.thread;
#pragma unroll
    for (int lower = 0; lower < 2; lower++) {
#pragma unroll
      for (int half = 0; half < COLUMNS / 16; half++) {
        const Sum* own = sums + half * 8 + lower * 2;
        const Words<4> bits = Vector<Sum, 4>{{own[0], own[1], own[4], own[5]}}.bits;
        const unsigned to = routes.partials[lower] + (half % 2 * OWN_RUNS + half / 2 * 32) * 16;
        asm volatile("st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.v4.b32"
                     " [%0], {%2, %3, %4, %5}, [%1];"
                     :: "r"(to), "r"(routes.barrier[lower]), "r"(bits.word[0]), "r"(bits.word[1]),
                        "r"(bits.word[2]), "r"(bits.word[3])
                     : "memory");
      }
    }
    summed().await<true>(0, status);
#pragma unroll
    for (int half = 0; half < TOTALS / 4; half++) {
      const int own = WHOLE_RUNS
          ? half % 2 * OWN_RUNS + minimum(half / 2 * CONSUMERS + thread, OWN_RUNS - 1)
          : minimum(half * CONSUMERS + thread, 2 * OWN_RUNS - 1);
#pragma unroll
      for (int from = 0; from < SPLIT; from++) {
        Vector<Sum, 4> part;
        unsigned (&words)[4] = part.bits.word;
        asm volatile("ld.shared.v4.b32 {%0, %1, %2, %3}, [%4];"
                     : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])
                     : "r"(partial(from, own)));
#pragma unroll
        for (int i = 0; i < 4; i++) {
          totals[4 * half + i] = from == 0 ? part.lane[i] : totals[4 * half + i] + part.lane[i];
        }
      }
    }
  }
};

// The widest tiles need more registers than an even share. Each is for a whole warpgroup.
__device__ inline void give_registers() { asm volatile("setmaxnreg.dec.sync.aligned.u32 40;"); }
__device__ inline void take_registers() { asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" :: "n"(ROWS > 128 ? 152 : 232)); }
