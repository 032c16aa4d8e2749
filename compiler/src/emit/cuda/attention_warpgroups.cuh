// Attention on wgmma, which sums whole lines of values.
struct Warpgroups : Softmax<VALUE_BYTES / 4> {
  Words<4> weights[KEYS / 16];
  // The assembler overlaps wgmmas only where it sees a whole warp agree.
  const int warpgroup = __shfl_sync(~0u, threadIdx.x / 128, 0);

  __device__ void await_operands() const {
    commit_copies();
    await_copies<0>();
    publish_stores();
    __syncthreads();
  }

  __device__ void start_scores(int step) {
#pragma unroll
    for (int slice = 0; slice < HEAD / 16; slice++) {
      const u64 rows = describe(queries(slice / 4) + warpgroup * 64 * LINE_BYTES) + slice % 4 * 2;
      const u64 columns = describe(keys(step, slice / 4)) + slice % 4 * 2;
      if (slice == 0) wgmma<false>(scores, rows, columns);
      if (slice > 0) wgmma(scores, rows, columns);
    }
  }

  __device__ void round_weights() {
#pragma unroll
    for (int i = 0; i < KEYS / 4; i++) {
      weights[i / 4].word[i % 4] = TO_PAIR(scores[2 * i], scores[2 * i + 1]);
      asm volatile("" : "+r"(weights[i / 4].word[i % 4]));
    }
  }

  // `lines` is where the values start.
  __device__ void start_sums(unsigned lines) {
#pragma unroll
    for (int key = 0; key < KEYS; key += 16) {
      wgmma_transposed(sums, weights[key / 16].word, describe(lines, KEYS) + key * (LINE_BYTES / 16));
    }
  }

  __device__ void score(int step) {
    pin(scores);
    start_products();
    start_scores(step);
    commit_products();
    await_products<0>();
    pin(scores);
  }

  __device__ void mix(int step) {
    round_weights();
    pin(sums);
    start_products();
    start_sums(values(step, 0));
    commit_products();
    await_products<0>();
    pin(sums);
  }
};
