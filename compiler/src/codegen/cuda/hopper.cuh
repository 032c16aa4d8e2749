// The pipeline of a product on Hopper. A block computes tiles of ROWS x COLUMNS, in STEPS along the
// depth. The SPLIT blocks of a cluster share a tile's steps, and then its rows. A PERSISTENT block
// takes tile after tile, and loads the next while it stores the last. PAIRED blocks take tiles of the
// same columns, and each copies half their weights to both.
//
// A block's threads are, in order: the consumers, which multiply and run the epilogue; LOADERS,
// which compute the operands that cannot be copied; and a warp whose first thread starts copies.

constexpr int CONSUMERS = 2 * ROWS, SUMS = COLUMNS / 2;
constexpr int LEFT_BYTES = ROWS * LINE_BYTES, STAGE_BYTES = (ROWS + COLUMNS) * LINE_BYTES;
constexpr int MOST_STEPS = (STEPS + SPLIT - 1) / SPLIT;
constexpr bool REFILLS = PERSISTENT || MOST_STEPS > STAGES, IS_CLUSTER = PAIRED || SPLIT > 1;
// A block finishes its own rows in runs of eight columns. With threads to spare, each takes a half.
constexpr int OWN_ROWS = ROWS / SPLIT, OWN_RUNS = OWN_ROWS * COLUMNS / 8;
constexpr bool WHOLE_RUNS = OWN_RUNS >= CONSUMERS;
constexpr int TOTALS = WHOLE_RUNS ? (OWN_RUNS + CONSUMERS - 1) / CONSUMERS * 8
                                  : (2 * OWN_RUNS + CONSUMERS - 1) / CONSUMERS * 4;
constexpr int PARTIAL_BYTES = SPLIT > 1 ? ROWS * COLUMNS * 4 : 0;

struct Pipeline {
  unsigned* status;
  unsigned memory;
  int rank, first_step, steps;
  // The steps of this block's earlier tiles.
  int before = 0;
  // The first thread of this warp. The assembler overlaps wgmmas only where it sees a whole warp agree.
  int warp_start;

  __device__ unsigned stage(int i) const { return unsigned(before + i) % STAGES; }
  __device__ unsigned round(int i) const { return unsigned(before + i) / STAGES; }
  __device__ unsigned left(int i) const { return memory + stage(i) * STAGE_BYTES; }
  __device__ unsigned right(int i) const { return left(i) + LEFT_BYTES; }
  __device__ unsigned partials() const { return memory + STAGES * STAGE_BYTES; }
  __device__ Barrier barrier(int i) const { return {partials() + PARTIAL_BYTES + 8 * i}; }
  __device__ Barrier full(int i) const { return barrier(stage(i)); }
  __device__ Barrier empty(int i) const { return barrier(STAGES + stage(i)); }
  __device__ Barrier summed() const { return barrier(2 * STAGES); }

  __device__ explicit Pipeline(unsigned* status) : status(status) {
    memory = (shared_address(dynamic_shared) + 1023) & ~1023;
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

  // Once it returns, the barriers of every block in the cluster are ready.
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

  __device__ void copy_weights(unsigned to, Barrier full, const char* from, unsigned bytes) const {
    const unsigned half = bytes / 2, own = blockIdx.x % 2 * half;
    if (PAIRED) copy_bytes_to_pair(to + own, full, from + own, half);
    if (!PAIRED) copy_bytes(to, full, from, bytes);
  }

  // Each step copies `bytes`. The first stages get their weights while earlier kernels still run.
  template <class Weights, class Activations>
  __device__ void copy(unsigned bytes, Weights weights, Activations activations) const {
    const auto start = [&](int i) {
      full(i).arrive_and_expect(bytes);
      weights(first_step + i, right(i), full(i));
    };
    const int early = before == 0 ? STAGES : 0;
    if (before == 0) {
      if (PAIRED) join_cluster();
      for (int i = 0; i < STAGES && i < steps; i++) start(i);
      asm volatile("griddepcontrol.wait;" ::: "memory");
      asm volatile("fence.proxy.async.global;" ::: "memory");
    }
#pragma unroll(STAGES)
    for (int i = 0; i < steps; i++) {
      acquire(i);
      if (i >= early) start(i);
      activations(first_step + i, left(i), full(i));
    }
  }

  // For the copying thread, at its end. A block must outlive its partner's arrivals on its barriers.
  __device__ void drain() const {
    for (int i = 0; i < STAGES && PAIRED; i++) acquire(i);
  }

  __device__ void multiply(float (&sums)[SUMS]) const {
    const unsigned own_lines = threadIdx.x / 128 * 64 * LINE_BYTES;
    pin(sums);
    for (int i = 0; i < steps; i++) {
      full(i).await(round(i), status);
      start_products();
      // A slice is 32 bytes of each line, which is two of a descriptor's units.
#pragma unroll
      for (int slice = 0; slice < SLICES; slice++) {
        wgmma(sums, describe(left(i) + own_lines) + 2 * slice, describe(right(i)) + 2 * slice);
      }
      commit_products();
      if (REFILLS) {
        await_products<1>();
        if (i > 0) release(i - 1);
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

  // Sends each sum to the block that owns its row, which adds them in the order of their ranks.
  __device__ void exchange(const float (&sums)[SUMS], float (&totals)[TOTALS]) const {
    const int thread = threadIdx.x;
#pragma unroll
    for (int lower = 0; lower < 2; lower++) {
      const int row = thread / 32 * 16 + lower * 8 + thread % 32 / 4;
#pragma unroll
      for (int half = 0; half < COLUMNS / 16; half++) {
        const int run = row % OWN_ROWS / 8 * COLUMNS + half / 2 * 32 + thread % 32;
        const float* own = sums + half * 8 + lower * 2;
        asm volatile("{ .reg .u32 to, barrier;"
                     "  mapa.shared::cluster.u32 to, %0, %2;"
                     "  mapa.shared::cluster.u32 barrier, %1, %2;"
                     "  st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.v4.f32"
                     "    [to], {%3, %4, %5, %6}, [barrier]; }"
                     :: "r"(partial(rank, half % 2 * OWN_RUNS + run)), "r"(summed().address),
                        "r"(row / OWN_ROWS), "f"(own[0]), "f"(own[1]), "f"(own[4]), "f"(own[5])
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
        float part[4];
        asm volatile("ld.shared.v4.f32 {%0, %1, %2, %3}, [%4];"
                     : "=f"(part[0]), "=f"(part[1]), "=f"(part[2]), "=f"(part[3])
                     : "r"(partial(from, own)));
#pragma unroll
        for (int i = 0; i < 4; i++) {
          totals[4 * half + i] = from == 0 ? part[i] : totals[4 * half + i] + part[i];
        }
      }
    }
  }
};

// The widest tiles need more registers than an even share. Each is for a whole warpgroup.
__device__ inline void give_registers() { asm volatile("setmaxnreg.dec.sync.aligned.u32 40;"); }
__device__ inline void take_registers() { asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" :: "n"(ROWS > 128 ? 152 : 232)); }
