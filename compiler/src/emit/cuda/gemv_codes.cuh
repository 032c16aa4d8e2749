// A warp's sums for one tile of a GEMV whose weights are quantized. A unit has CELLS cells, each of 64
// terms of 16 lines. A weight is `(code - zero) * scale`, and its code has a nibble in each of PLANES.
//
// A thread has 8 neighbouring terms in each half of a cell, for a line on each side: among the first
// eight, and among the last. Their nibbles fill a word, the even terms its low half.

constexpr int CELL_BYTES = UNIT_BYTES / CELLS, PLANE_BYTES = 512;

// The thread's share of a cell.
struct Cell {
  Words<4> planes[PLANES];
  // By half and by side.
  float scales[2][2], zeros[2][2];

  __device__ explicit Cell(unsigned address) {
    const int lane = threadIdx.x % 32;
#pragma unroll
    for (int plane = 0; plane < PLANES; plane++) {
      planes[plane] = load<4>(in_shared<unsigned>(address + plane * PLANE_BYTES) + 4 * lane).bits;
    }
    const Scale* all_scales = in_shared<Scale>(address + PLANES * PLANE_BYTES);
    const Zero* all_zeros = reinterpret_cast<const Zero*>(all_scales + 16 * BLOCKS);
#pragma unroll
    for (int half = 0; half < 2; half++) {
      const int first = half % BLOCKS * 16 + lane / 4 * 2;
      const auto scale = load<2>(all_scales + first);
      const auto zero = load<2>(all_zeros + first, UNIFORM_ZERO < 0);
#pragma unroll
      for (int side = 0; side < 2; side++) {
        scales[half][side] = widen(scale.lane[side]);
        zeros[half][side] = UNIFORM_ZERO < 0 ? widen(zero.lane[side]) : UNIFORM_ZERO;
      }
    }
  }

  // A nibble at the top of the fraction of 16 makes the float `16 + nibble`, and at that of 256 it makes
  // `256 + 16 * nibble`. This takes that base away again, with the plane's share of the zero.
  __device__ float offset(int plane, int half, int side) const {
    const float zero = zeros[half][side], high = PLANES > 1 ? 16.0f * floorf(zero / 16.0f) : 0.0f;
    return plane == 0 ? high - zero - 16.0f : -high - 256.0f;
  }

  // The word with the nibble that starts at bit `from` moved to bit `to`.
  __device__ unsigned moved(int plane, int half, int side, int from, int to) const {
    const unsigned word = planes[plane].word[2 * half + side];
    return from < to ? word << to - from : word >> from - to;
  }
};

struct TileSums : LineSums {
  struct Rows {
    unsigned first;
    int pitch;

    // The first of the thread's terms in a half of a cell.
    __device__ const Left* at(int row, int cell, int half) const {
      return in_shared<Left>(first + row * pitch) + cell * 64 + half * 32 + threadIdx.x % 4 * 8;
    }
  };

  __device__ void add(unsigned unit, const Rows& rows) {
#pragma unroll
    for (int nth = 0; nth < CELLS; nth++) {
      const Cell cell(unit + nth * CELL_BYTES);
#pragma unroll
      for (int half = 0; half < 2; half++) add_half(cell, half, rows, nth);
    }
  }

#ifdef TO_PAIR
  static constexpr bool IS_F16 = FACTORS[0] == 'f';

  // Two neighbouring codes less their zero, as far as they lie in one plane.
  __device__ static unsigned steps(const Cell& cell, int plane, int half, int side, int pair) {
    constexpr int TOP = IS_F16 ? 6 : 3;
    constexpr unsigned SIXTEEN = IS_F16 ? 0x4c00 : 0x4180, FOUR_MORE = 4 << TOP + 4;
    const unsigned nibbles = cell.moved(plane, half, side, 4 * pair, TOP) & (15 << TOP) * 0x10001;
    const float offset = cell.offset(plane, half, side);
    return add_pairs(Left{}, nibbles | (SIXTEEN + plane * FOUR_MORE) * 0x10001, TO_PAIR(offset, offset));
  }

  __device__ void add_half(const Cell& cell, int half, const Rows& rows, int nth) {
#pragma unroll
    for (int eight = 0; eight < EIGHTS; eight++) {
      const int row = minimum<int>(eight * 8 + threadIdx.x % 32 / 4, ROWS - 1);
      const Words<4> terms = load<8>(rows.at(row, nth, half)).bits;
      float unscaled[4] = {};
#pragma unroll
      for (int slice = 0; slice < 2 * PLANES; slice++) {
        const int plane = slice / 2, pair = slice % 2 * 2;
        Words<4> weights;
#pragma unroll
        for (int i = 0; i < 4; i++) weights.word[i] = steps(cell, plane, half, i % 2, pair + i / 2);
        multiply_eight(unscaled, weights, terms.word[pair], terms.word[pair + 1]);
      }
#pragma unroll
      for (int i = 0; i < 4; i++) sums[eight][i] += unscaled[i] * cell.scales[half][i / 2];
    }
  }
#else
  // A code less its zero.
  __device__ static float steps(const Cell& cell, int half, int side, int term) {
    float sum = -0.0f;
#pragma unroll
    for (int plane = 0; plane < PLANES; plane++) {
      const unsigned nibble = cell.moved(plane, half, side, term / 2 * 4 + term % 2 * 16, 19) & 15 << 19;
      sum += __uint_as_float(nibble | 0x41800000 + (plane << 25)) + cell.offset(plane, half, side);
    }
    return sum;
  }

  __device__ void add_half(const Cell& cell, int half, const Rows& rows, int nth) {
#pragma unroll
    for (int row = 0; row < ROWS; row++) {
      const Vector<float, 4> terms[] = {load<4>(rows.at(row, nth, half)), load<4>(rows.at(row, nth, half) + 4)};
#pragma unroll
      for (int side = 0; side < 2; side++) {
        float unscaled = 0.0f;
#pragma unroll
        for (int i = 0; i < 8; i++) unscaled += terms[i / 4].lane[i % 4] * steps(cell, half, side, i);
        sums[row][side] += unscaled * cell.scales[half][side];
      }
    }
  }
#endif
};
