// The consumers of a product in 3xTF32. While the tensor cores work on one step, they take the next
// step's operands apart: the high parts stay in the stage, and the low ones go beside it.
struct TripleConsumer {
  static constexpr int ROUND_BYTES = CONSUMERS * CHUNK_BYTES;
  static constexpr int LEFT_ROUNDS = LEFT_BYTES / ROUND_BYTES, ROUNDS = LOW_BYTES / ROUND_BYTES;
  const Pipeline& pipeline;
  float of_highs[SUMS] = {}, corrections[SUMS] = {};

  // Of the step `i`, the thread's chunk in one round.
  __device__ void take_apart(int i, int round) const {
    const unsigned offset = round * ROUND_BYTES + threadIdx.x * CHUNK_BYTES;
    const unsigned chunk = (round < LEFT_ROUNDS ? pipeline.left(i) : pipeline.right(i) - LEFT_BYTES) + offset;
    const Parts parts = into_parts(*in_shared<Words<4>>(chunk));
    *in_shared<Words<4>>(chunk) = parts.high;
    *in_shared<Words<4>>(pipeline.lows(i) + offset) = parts.low;
  }

  // After it, the tensor cores see all the parts, and have finished with the step before.
  __device__ void meet() const {
    publish_stores();
    asm volatile("bar.sync 1, %0;" :: "n"(CONSUMERS) : "memory");
  }

  __device__ void multiply_step(float (&sums)[SUMS], int i) {
    const bool has_next = i + 1 < pipeline.steps;
    if (has_next) pipeline.full(i + 1).await(pipeline.round(i + 1), pipeline.status);
    const u64 left = describe(pipeline.left(i) + pipeline.first_row()), right = describe(pipeline.right(i));
    const u64 low_left = describe(pipeline.lows(i) + pipeline.first_row());
    const u64 low_right = describe(pipeline.lows(i) + LEFT_BYTES);
    pin(of_highs);
    pin(corrections);
    start_products();
#pragma unroll
    for (int slice = 0; slice < SLICES; slice++) {
      if (slice == 0) wgmma<false>(of_highs, left, right);
      if (slice > 0) wgmma(of_highs, left + 2 * slice, right + 2 * slice);
      wgmma(corrections, low_left + 2 * slice, right + 2 * slice);
      wgmma(corrections, left + 2 * slice, low_right + 2 * slice);
      if (slice == SLICES - 1) commit_products();
      if (!has_next) continue;
#pragma unroll
      for (int round = slice; round < ROUNDS; round += SLICES) take_apart(i + 1, round);
    }
    await_products<0>();
    pin(of_highs);
    pin(corrections);
    if (REFILLS) pipeline.release(i);
    // The tensor cores truncate as they add, so they add up no more than a step of the high parts.
#pragma unroll
    for (int sum = 0; sum < SUMS; sum++) sums[sum] += of_highs[sum];
    if (has_next || PERSISTENT) meet();
  }

  __device__ void multiply(float (&sums)[SUMS]) {
    pipeline.full(0).await(pipeline.round(0), pipeline.status);
    // Unrolled any further, these two loops take a third longer to compile.
#pragma unroll 2
    for (int round = 0; round < ROUNDS; round++) take_apart(0, round);
    meet();
#pragma unroll 1
    for (int i = 0; i < pipeline.steps; i++) multiply_step(sums, i);
#pragma unroll
    for (int sum = 0; sum < SUMS; sum++) sums[sum] = corrected(sums[sum], corrections[sum]);
  }
};
