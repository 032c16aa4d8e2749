// A warp's sums for one tile of a GEMV, in f32. A thread takes two chunks of each of two lines.
struct LineSums {
  static constexpr int TERMS = CHUNK_BYTES / sizeof(Weight);
  float sums[ROWS][2] = {};

  // One step of all the rows, which lie `pitch` bytes apart.
  struct Rows {
    unsigned first;
    int pitch;
  };

  __device__ void add(unsigned lines, const Rows& rows) {
    const int lane = threadIdx.x % 32;
#pragma unroll
    for (int nth = 0; nth < 2; nth++) {
      const int chunk = lane % 4 * 2 + nth;
      const Vector<Weight, TERMS> weights[] = {load_chunk<Weight>(lines, lane / 4, chunk),
                                               load_chunk<Weight>(lines, lane / 4 + 8, chunk)};
#pragma unroll
      for (int row = 0; row < ROWS; row++) {
        const float* terms = in_shared<float>(rows.first + row * rows.pitch) + chunk * TERMS;
#pragma unroll
        for (int first = 0; first < TERMS; first += 4) {
          const auto four = load<4>(terms + first);
#pragma unroll
          for (int side = 0; side < 2; side++) {
            // A sum of its own keeps the chain of additions short.
            float sum = four.lane[0] * widen(weights[side].lane[first]);
#pragma unroll
            for (int i = 1; i < 4; i++) sum += four.lane[i] * widen(weights[side].lane[first + i]);
            sums[row][side] += sum;
          }
        }
      }
    }
  }

  // Writes each row's 16 sums, by line, with the rows `pitch` apart.
  __device__ void spill(float* to, int pitch) const {
    const int lane = threadIdx.x % 32;
#pragma unroll
    for (int i = 0; i < 2 * ROWS; i++) {
      float sum = sums[i / 2][i % 2];
      sum += __shfl_xor_sync(~0u, sum, 1);
      sum += __shfl_xor_sync(~0u, sum, 2);
      if (lane % 4 == 0) to[i / 2 * pitch + i % 2 * 8 + lane / 4] = sum;
    }
  }
};
