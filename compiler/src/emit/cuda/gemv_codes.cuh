// A warp's sums for one tile of a GEMV whose weights are quantized. A unit has CELLS cells, each of 64
// terms of 16 lines. A weight is `(code - zero) * scale`, and its code has 4 bits for each of PLANES.
//
// A thread has 8 neighbouring terms in each half of a cell, for a line on each side: among the first
// eight, and among the last. Their codes fill a word in each plane, the even terms the words' low halves.

constexpr int CELL_BYTES = UNIT_BYTES / CELLS, PLANE_BYTES = 512, BITS = 4 * PLANES;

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

  // The word that has the codes of two neighbouring terms, at `shift` in each of its halves.
  __device__ unsigned word(int half, int side, int pair) const { return planes[pair * BITS / 16].word[2 * half + side]; }
  __device__ static int shift(int pair) { return pair * BITS % 16; }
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

  // A code in the last bits of the fraction of a large power of two makes the float `power + code`. The
  // zero goes away together with that power, if it is a whole number.
  static constexpr bool HAS_WHOLE_ZEROS = sizeof(Zero) == 1;

#ifdef TO_PAIR
  // A bf16 has no room for 8 bits, so it multiplies each of their nibbles.
  static constexpr bool IS_F16 = FACTORS[0] == 'f';
  static constexpr int PASSES = IS_F16 ? 1 : PLANES;

  // The codes of two neighbouring terms less their zero, or one pass's share of that.
  __device__ static unsigned steps(const Cell& cell, int pass, int half, int side, int pair) {
    const unsigned word = cell.word(half, side, pair);
    const int shift = Cell::shift(pair) + 4 * pass;
    float zero = cell.zeros[half][side], power;
    unsigned floats;
    if (IS_F16 && BITS == 8) {
      power = 1024.0f, floats = __byte_perm(word, 0x64, shift ? 0x4341 : 0x4240);
    } else if (IS_F16 && shift % 8 == 4) {
      power = 64.0f, floats = mask_and_set(word >> shift - 4, 0x00f000f0, 0x54005400);
    } else if (IS_F16) {
      power = 1024.0f, floats = mask_and_set(word >> shift, 0x000f000f, 0x64006400);
    } else {
      const float high = PASSES > 1 ? 16.0f * floorf(zero / 16.0f) : 0.0f;
      zero = pass ? high : zero - high;
      power = pass ? 2048.0f : 128.0f, floats = mask_and_set(word >> shift, 0x000f000f, pass ? 0x45004500 : 0x43004300);
    }
    const auto less = [](unsigned floats, float x) { return add_pairs(Left{}, floats, TO_PAIR(-x, -x)); };
    return HAS_WHOLE_ZEROS ? less(floats, power + zero) : less(less(floats, power), zero);
  }

  __device__ void add_half(const Cell& cell, int half, const Rows& rows, int nth) {
#pragma unroll
    for (int eight = 0; eight < EIGHTS; eight++) {
      const int row = minimum<int>(eight * 8 + threadIdx.x % 32 / 4, ROWS - 1);
      const Words<4> terms = load<8>(rows.at(row, nth, half)).bits;
      float unscaled[4] = {};
#pragma unroll
      for (int slice = 0; slice < 2 * PASSES; slice++) {
        const int pass = slice / 2, pair = slice % 2 * 2;
        Words<4> weights;
#pragma unroll
        for (int i = 0; i < 4; i++) weights.word[i] = steps(cell, pass, half, i % 2, pair + i / 2);
        multiply_eight(unscaled, weights, terms.word[pair], terms.word[pair + 1]);
      }
#pragma unroll
      for (int i = 0; i < 4; i++) sums[eight][i] += unscaled[i] * cell.scales[half][i / 2];
    }
  }
#else
  // A code less its zero.
  __device__ static float steps(const Cell& cell, int half, int side, int term) {
    constexpr float POWER = 8388608.0f;
    const unsigned bits = cell.word(half, side, term / 2) >> Cell::shift(term / 2) + term % 2 * 16;
    const float number = __uint_as_float(mask_and_set(bits, (1 << BITS) - 1, 0x4b000000)), zero = cell.zeros[half][side];
    return HAS_WHOLE_ZEROS ? number - (POWER + zero) : number - POWER - zero;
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
