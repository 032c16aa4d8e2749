// Layers that run one after another on a patch of an image, through shared memory. A region there
// holds some rows of pixels, each with its channels side by side.

template <class T> __device__ inline T* shared_at(int offset) {
  return reinterpret_cast<T*>(dynamic_shared + offset);
}

// Starts to copy constants into shared memory, and returns where they will be.
template <int BYTES, class T> __device__ inline const T* keep(const T* from, int offset) {
#pragma unroll 4
  for (int own = threadIdx.x * CHUNK_BYTES; own < BYTES; own += THREADS * CHUNK_BYTES) {
    copy_chunk(shared_address(dynamic_shared + offset + own),
               reinterpret_cast<const char*>(from) + own);
  }
  return shared_at<T>(offset);
}

// Fills a region with what its reader takes for padding.
template <int BYTES> __device__ inline void pad_all(void* region, unsigned padding) {
  for (int own = threadIdx.x; own < BYTES / CHUNK_BYTES; own += THREADS) {
    static_cast<Words<4>*>(region)[own] = {{padding, padding, padding, padding}};
  }
}

template <int N> __device__ inline Words<N> pad_unless(bool is_inside, Words<N> own, unsigned padding) {
#pragma unroll
  for (int i = 0; i < N; i++) own.word[i] = is_inside ? own.word[i] : padding;
  return own;
}

// The chunks of a region that lie under a filter, in the order of its weights: ROWS of TAPS of
// CHUNKS. Where pixels are half a chunk, a tap is two of them, and a row's last may be only one.
template <int ROWS, int ROW_BYTES, int TAPS, int TAP_BYTES, int CHUNKS, bool ENDS_IN_HALF>
struct Filter {
  static constexpr int ALL = ROWS * TAPS * CHUNKS, SLICES = (ALL + 1) / 2;

  __device__ static constexpr int offset(int wanted) {
    const int chunk = wanted < ALL ? wanted : ALL - 1, tap = chunk / CHUNKS;
    return tap / TAPS * ROW_BYTES + tap % TAPS * TAP_BYTES + chunk % CHUNKS * CHUNK_BYTES;
  }

  // A weight of zero would not hide an infinity or a NaN beside the filter.
  __device__ static unsigned masked(unsigned pair, int chunk) {
    const bool is_half = ENDS_IN_HALF && chunk % TAPS == TAPS - 1;
    return chunk >= ALL || (is_half && threadIdx.x % 4 >= 2) ? 0 : pair;
  }
};

// A warp multiplies BANDS of 16 pixels by GROUPS of 16 filters. Each thread gives the corner of its
// pixel's window in each band. The weights lie as the threads take them, slice after slice.
template <class Filter, int BANDS, int GROUPS>
__device__ inline void convolve(float (&sums)[BANDS][GROUPS * 8], const void* region,
                                const int (&corners)[BANDS], const char* weights) {
  // With few sums, each product would wait for the one before it.
  constexpr bool ALTERNATES = BANDS * GROUPS <= 2 && Filter::SLICES >= 8;
  float odd[BANDS][GROUPS * 8] = {};
  const int lane = threadIdx.x % 32;
  const Words<4>* own = reinterpret_cast<const Words<4>*>(weights) + lane;
#pragma unroll
  for (int slice = 0; slice < Filter::SLICES; slice++) {
    const int first = Filter::offset(2 * slice), apart = Filter::offset(2 * slice + 1) - first;
    Words<4> right[GROUPS];
#pragma unroll
    for (int group = 0; group < GROUPS; group++) {
      right[group] = own[(group * Filter::SLICES + slice) * 32];
    }
#pragma unroll
    for (int band = 0; band < BANDS; band++) {
      Words<4> left = load_matrices(shared_address(region) + corners[band] + lane / 16 * apart + first);
#pragma unroll
      for (int i = 0; i < 4; i++) left.word[i] = Filter::masked(left.word[i], 2 * slice + i / 2);
      float* to = ALTERNATES && slice % 2 == 1 ? odd[band] : sums[band];
#pragma unroll
      for (int group = 0; group < GROUPS; group++) multiply_slice(to + 8 * group, left, right[group]);
    }
  }
#pragma unroll
  for (int i = 0; i < BANDS * GROUPS * 8 && ALTERNATES; i++) {
    sums[i / (GROUPS * 8)][i % (GROUPS * 8)] += odd[i / (GROUPS * 8)][i % (GROUPS * 8)];
  }
}
