// Combines the partial results of PARTS threads that lie STRIDE apart, and gives each the whole.
// The order is fixed, so every replay gives the same bits. All the block's threads must call it.
template <int THREADS, int PARTS, int STRIDE, class T, int COUNT, class Combine>
__device__ inline void combine_parts(T (&values)[COUNT], Combine combine) {
  constexpr int SPAN = PARTS * STRIDE;
  using Shuffled = decltype(+values[0]);  // A shuffle takes nothing narrower than an int.
#pragma unroll
  for (int distance = STRIDE; distance < 32 && distance < SPAN; distance *= 2) {
#pragma unroll
    for (int i = 0; i < COUNT; i++) {
      values[i] = combine(values[i], T(__shfl_xor_sync(~0u, Shuffled(values[i]), distance)));
    }
  }

  if constexpr (SPAN > 32) {
    // Each stretch of WIDTH threads now holds STRIDE distinct results.
    constexpr int WIDTH = STRIDE > 32 ? STRIDE : 32;
    __shared__ T partial[COUNT][THREADS / WIDTH][STRIDE];
    const int thread = threadIdx.x, first = thread / SPAN * (SPAN / WIDTH);
#pragma unroll
    for (int i = 0; i < COUNT; i++) {
      if (thread % WIDTH < STRIDE) partial[i][thread / WIDTH][thread % STRIDE] = values[i];
    }
    __syncthreads();
#pragma unroll
    for (int i = 0; i < COUNT; i++) {
      values[i] = partial[i][first][thread % STRIDE];
#pragma unroll
      for (int next = 1; next < SPAN / WIDTH; next++) {
        values[i] = combine(values[i], partial[i][first + next][thread % STRIDE]);
      }
    }
  }
}
