// Adds the sums of a row's pieces to the row's own. SLOTS threads of a warp have the same channels,
// and `sums` points at those of the first piece. All the warp's threads must call it.
template <int SLOTS, int CHANNELS, class T, int LANES>
__device__ inline void add_pieces(T (&own)[LANES], const T* sums, int first, int end) {
  constexpr int FEW = 8, APART = 32 / SLOTS;
  const auto add = [&](T (&to)[LANES], int first, int end, int stride) {
#pragma unroll 1
    for (int batch = first; batch < end; batch += FEW * stride) {
#pragma unroll
      for (int piece = 0; piece < FEW; piece++) {
        const int at = batch + piece * stride;
#pragma unroll
        for (int i = 0; i < LANES; i++) to[i] += at < end ? sums[i64(at) * CHANNELS + i] : 0;
      }
    }
  };
  const bool has_many = end - first > FEW;
  if (!has_many) add(own, first, end, 1);

  // The whole warp helps with each row that has many.
  const int lane = threadIdx.x % 32;
  for (unsigned rows = __ballot_sync(~0u, has_many && lane % APART == 0); rows; rows &= rows - 1) {
    const int owner = __ffs(rows) - 1;
    T part[LANES] = {};
    add(part, __shfl_sync(~0u, first, owner) + lane / APART, __shfl_sync(~0u, end, owner), SLOTS);
    combine_parts<32, SLOTS, APART>(part, [](T a, T b) { return a + b; });
#pragma unroll
    for (int i = 0; i < LANES; i++) own[i] += lane / APART == owner / APART ? part[i] : 0;
  }
}
