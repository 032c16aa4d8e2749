// Attention on mma.sync.
struct Attention : Softmax<WIDTH / 2> {
  // Waits for this step's operands. Every warp has then finished with the last step's.
  __device__ void await_operands() const {
    commit_copies();
    await_copies<0>();
    __syncthreads();
  }

  __device__ void score(int step) {
#pragma unroll
    for (int i = 0; i < OWN_KEYS / 2; i++) scores[i] = 0.0f;
#pragma unroll
    for (int slice = 0; slice < HEAD * ELEMENT_BYTES / 32; slice++) {
      const auto rows = as_factors(load_left(queries(slice / 4), first_row, slice % 4));
#pragma unroll
      for (int key = 0; key < OWN_KEYS; key += 16) {
        const Words<4> columns = load_right(keys(step, slice / 4), first_key + key, slice % 4);
        multiply_slice(scores + key / 2, rows, as_factors(columns));
      }
    }
  }

  __device__ void mix(int step) {
    const int lane = threadIdx.x % 32;
#ifdef TO_PAIR
#pragma unroll
    for (int key = 0; key < OWN_KEYS; key += 16) {
      Words<4> weights;
#pragma unroll
      for (int i = 0; i < 4; i++) weights.word[i] = TO_PAIR(scores[key / 2 + 2 * i], scores[key / 2 + 2 * i + 1]);
#pragma unroll
      for (int slice = 0; slice < WIDTH / 16; slice++) {
        const unsigned chunk = chunk_offset(first_key + key + lane % 16, slice % 4 * 2 + lane / 16);
        multiply_slice(sums + 8 * slice, weights, load_transposed(values(step, slice / 4) + chunk));
      }
    }
#else
    // The order of the terms is free, so a thread gives the two keys that it has the weights of.
#pragma unroll
    for (int key = 0; key < OWN_KEYS; key += 8) {
      const float* four = scores + key / 2;
      const auto weights = as_factors(Vector<float, 4>{{four[0], four[2], four[1], four[3]}}.bits);
#pragma unroll
      for (int first = 0; first < WIDTH; first += 16) {
        Words<4> columns;
#pragma unroll
        for (int i = 0; i < 4; i++) {
          const int column = first % 32 + i / 2 * 8 + lane / 4, line = first_key + key + lane % 4 * 2 + i % 2;
          columns.word[i] = in_shared<unsigned>(values(step, first / 32) + chunk_offset(line, column / 4))[column % 4];
        }
        multiply_slice(sums + first / 2, weights, as_factors(columns));
      }
    }
#endif
  }
};
