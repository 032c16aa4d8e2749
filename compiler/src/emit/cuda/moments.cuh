// The sums that a norm needs, over the DEPTH elements of a product's rows.
struct alignas(8) Moments { float sum, squares; };

// A warp takes them for 16 lines, on tensor cores. Eight lines and eight of ones, times those lines,
// give their squares on the upper diagonal and their sums below. If CENTRED the squares are about the
// mean. Each line is then moved by the mean of its first slice, so that a large offset cancels before
// it is squared, and halved, so that this cannot overflow.
struct MomentsOfLines {
  // For even and odd slices, so that fewer products wait for each other; and for each eight lines.
  float sums[2][2][4] = {};
  unsigned moves[2] = {};

  __device__ void add(unsigned lines, int first_line, int step) {
    const unsigned ones = to_pair(1.0f), halves = to_pair(0.5f);
    Words<4> slices[4];
#pragma unroll
    for (int slice = 0; slice < 4; slice++) slices[slice] = load_left(lines, first_line, slice);
    if (CENTRED && step == 0) {
      float first[4] = {};
      multiply_eight(first, slices[0], ones, ones);
      moves[0] = to_pair(first[0] * (-0.5f / 16));
      moves[1] = to_pair(first[2] * (-0.5f / 16));
    }
#pragma unroll
    for (int slice = 0; slice < 4; slice++) {
      if (DEPTH % 64 != 0 && step * 64 + slice * 16 >= DEPTH) break;
#pragma unroll
      for (int lower = 0; lower < 2; lower++) {
        unsigned near = slices[slice].word[lower], far = slices[slice].word[2 + lower];
        if (CENTRED) near = scale_pair(near, halves, moves[lower]);
        if (CENTRED) far = scale_pair(far, halves, moves[lower]);
        multiply_eight(sums[slice % 2][lower], {{near, ones, far, ones}}, near, far);
      }
    }
  }

  // Those of the line `lane / 4`, or of the one eight below it.
  __device__ Moments finish(int lower) const {
    const int line = threadIdx.x % 32 / 4;
    const auto on_diagonal = [&](int at) {
      const float *even = sums[0][lower] + at, *odd = sums[1][lower] + at;
      const float own = line % 2 == 0 ? even[0] + odd[0] : even[1] + odd[1];
      return __shfl_sync(~0u, own, line * 4 + line / 2);
    };
    const float squares = on_diagonal(0), sum = on_diagonal(2);
    if (!CENTRED) return {sum, squares};
    const float move = widen(Factor{(unsigned short)moves[lower]});
    const float deviations = maximum(squares - sum * (sum * (1.0f / DEPTH)), 0.0f);
    return {2.0f * (sum - DEPTH * move), 4.0f * deviations};
  }
};
