// A value with the place that it is bound for. A scan of these starts again at each new key.
template <class Key, class T> struct Keyed { Key key; T value; };

template <class T> __device__ inline T from_lane(T x, int lane) {
  return T(__shfl_sync(~0u, +x, lane));  // A shuffle takes nothing narrower than an int.
}
template <class Key, class T> __device__ inline Keyed<Key, T> from_lane(Keyed<Key, T> x, int lane) {
  return {from_lane(x.key, lane), from_lane(x.value, lane)};
}

// Replaces each term by the running total of its line. PARTS threads that lie STRIDE apart share a
// line, and each holds STEPS runs of RUN neighbouring terms of it: term `(step * PARTS + part) * RUN + i`.
// A thread may hold several lines, one after the other. The order is fixed, so every replay gives the
// same bits. All the block's threads must call it.
template <int THREADS, int PARTS, int STRIDE, int STEPS, int RUN, class T, int COUNT, class Combine>
__device__ inline void scan_parts(T (&terms)[COUNT], T identity, Combine combine) {
  constexpr int RUNS = COUNT / RUN, SPAN = PARTS * STRIDE, IN_WARP = SPAN < 32 ? SPAN : 32;
  const int thread = threadIdx.x, lane = thread % 32;

  // The total of the runs of one step, over this warp's threads: up to this one, and before it.
  T through[RUNS], before[RUNS];
#pragma unroll
  for (int run = 0; run < RUNS; run++) {
#pragma unroll
    for (int i = run * RUN + 1; i < (run + 1) * RUN; i++) terms[i] = combine(terms[i - 1], terms[i]);
    through[run] = terms[(run + 1) * RUN - 1];
#pragma unroll
    for (int distance = STRIDE; distance < IN_WARP; distance *= 2) {
      const T earlier = from_lane(through[run], lane - distance);
      if (lane % IN_WARP >= distance) through[run] = combine(earlier, through[run]);
    }
    before[run] = STRIDE < IN_WARP ? from_lane(through[run], lane - STRIDE) : identity;
  }

  // A line's threads lie in STRETCHES of WIDTH threads, whose totals go through shared memory.
  constexpr int WIDTH = STRIDE > 32 ? STRIDE : 32, STRETCHES = SPAN > WIDTH ? SPAN / WIDTH : 1;
  const T(*totals)[THREADS / WIDTH][STRIDE] = nullptr;
  if constexpr (STRETCHES > 1) {
    __shared__ T shared[RUNS][THREADS / WIDTH][STRIDE];
#pragma unroll
    for (int run = 0; run < RUNS; run++) {
      if (thread % WIDTH >= WIDTH - STRIDE) shared[run][thread / WIDTH][thread % STRIDE] = through[run];
    }
    __syncthreads();
    totals = shared;
  }

  T so_far = identity;
#pragma unroll
  for (int run = 0; run < RUNS; run++) {
    if (run % STEPS == 0) so_far = identity;
    T start = so_far;
    if constexpr (STRETCHES > 1) {
#pragma unroll
      for (int stretch = 0; stretch < STRETCHES; stretch++) {
        if (stretch == thread % SPAN / WIDTH) start = so_far;
        so_far = combine(so_far, totals[run][thread / SPAN * STRETCHES + stretch][thread % STRIDE]);
      }
    } else if constexpr (STEPS > 1) {
      const int last_part = lane | (PARTS - 1) * STRIDE;
      so_far = combine(so_far, PARTS > 1 ? from_lane(through[run], last_part) : through[run]);
    }
    if (STRIDE < IN_WARP && lane % IN_WARP >= STRIDE) start = combine(start, before[run]);
#pragma unroll
    for (int i = run * RUN; i < (run + 1) * RUN; i++) terms[i] = combine(start, terms[i]);
  }
}
