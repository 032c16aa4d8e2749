// Attention as in FlashAttention-3. PRODUCERS threads copy, and warpgroups take turns at the tensor
// cores, so that the softmax of one hides behind the products of the others.
//
// In its turn a warpgroup sums the values of one step, and scores the keys of the next. So a stage
// holds those two, and has the number of the later step.
struct Pipeline : Warpgroups {
  static constexpr int QUERIES_LOADED = 1, FIRST_TURN = 2;  // Named barriers.
  static constexpr int WARPGROUPS = THREADS / 128;
  // A fence must come between a copy and the wgmma that reads it. Producers that make it hand each stage
  // over one step late, and so need a stage to spare.
  static constexpr bool PRODUCERS_FENCE = STAGES > 2;
  unsigned* status;
  unsigned barriers;
  int first_step;

  __device__ Barrier full(int step) const { return {barriers + unsigned(step) % STAGES * 8}; }
  __device__ Barrier empty(int step) const { return {full(step).address + STAGES * 8}; }
  __device__ unsigned round(int step) const { return unsigned(step - first_step) / STAGES; }
  __device__ unsigned values(int step, int part) const { return Warpgroups::values(step + 1, part); }

  __device__ explicit Pipeline(unsigned* status) : status(status) {
    __shared__ u64 shared_barriers[2 * STAGES];
    barriers = shared_address(shared_barriers);
    if (threadIdx.x < STAGES) {
      full(threadIdx.x).initialize(PRODUCERS);
      empty(threadIdx.x).initialize(THREADS / 32);
    }
    __syncthreads();
  }

  __device__ bool is_producer() const { return warpgroup == WARPGROUPS; }

  template <class FillKeys, class FillValues>
  __device__ void produce(Steps steps, FillKeys fill_keys, FillValues fill_values) {
    asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" :: "n"(PRODUCER_REGISTERS));
    first_step = steps.first;
#pragma unroll 1
    for (int step = steps.first; step <= steps.end; step++) {
      if (round(step) > 0) empty(step).await(round(step) - 1, status);
      if (step > steps.first) fill_values(step - 1);
      if (step < steps.end) fill_keys(step);
      if (PRODUCERS_FENCE) {
        commit_copies();
        if (step > steps.first) hand_over<1>(step - 1);
      } else {
        asm volatile("cp.async.mbarrier.arrive.shared::cta.b64 [%0];" :: "r"(full(step).address) : "memory");
        full(step).arrive();
      }
    }
    if (PRODUCERS_FENCE) hand_over<0>(steps.end);
    asm volatile("cp.async.wait_all;" ::: "memory");
  }

  template <int LATER_STEPS> __device__ void hand_over(int step) const {
    await_copies<LATER_STEPS>();
    publish_stores();
    full(step).arrive();
  }

  __device__ void take_registers() const {
    asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" :: "n"(CONSUMER_REGISTERS));
  }

  __device__ void await_turn(int step) const {
    full(step).await(round(step), status);
    if (!PRODUCERS_FENCE) publish_stores();
    if (WARPGROUPS > 1) asm volatile("bar.sync %0, 256;" :: "r"(FIRST_TURN + warpgroup) : "memory");
  }
  __device__ void pass_turn() const {
    const int next = warpgroup + 1 == WARPGROUPS ? 0 : warpgroup + 1;
    if (WARPGROUPS > 1) asm volatile("bar.arrive %0, 256;" :: "r"(FIRST_TURN + next) : "memory");
  }
  __device__ void release(int step) const {
    if (threadIdx.x % 32 == 0) empty(step).arrive();
  }

  template <bool SCORES, bool MIXES> __device__ void take_turn(int step) {
    await_turn(step);
    pin(sums);
    pin(scores);
    start_products();
    if (SCORES) start_scores(step);
    if (SCORES) commit_products();
    if (MIXES) start_sums(values(step - 1, 0));
    if (MIXES) commit_products();
    if (SCORES || warpgroup + 1 < WARPGROUPS) pass_turn();
    await_products<SCORES && MIXES>();
    pin(scores);
  }

  // For the consumers, once they have started to copy the queries.
  template <class MakeLogits> __device__ void attend(Steps steps, MakeLogits make_logits) {
    first_step = steps.first;
    commit_copies();
    await_copies<0>();
    publish_stores();
    asm volatile("bar.sync %0, %1;" :: "n"(QUERIES_LOADED), "n"(THREADS) : "memory");
    if (steps.first == steps.end) return;
    if (warpgroup + 1 == WARPGROUPS) pass_turn();

    take_turn<true, false>(steps.first);
    release(steps.first);
    soften(make_logits(steps.first));
    round_weights();
#pragma unroll 1
    for (int step = steps.first + 1; step < steps.end; step++) {
      take_turn<true, true>(step);
      soften(make_logits(step));
      await_products<0>();
      pin(sums);
      release(step);
      rescale();
      round_weights();
    }
    take_turn<false, true>(steps.end);
    pin(sums);
  }
};
