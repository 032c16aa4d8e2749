// A GEMV: ROWS rows times packed weights. A block takes TILES tiles of 16 lines through all the STEPS
// of the depth. In each round its WARPS warps take a step each.
//
// A unit is one step of one tile. Each warp streams its units through a ring of its own, which it
// starts to fill before the earlier kernels have ended. The left operand comes a slab at a time.

constexpr int THREADS = 32 * WARPS, LINES = 16 * TILES;
constexpr int PAIRS = ROWS * LINES / 2, PAIRS_OF_A_THREAD = (PAIRS + THREADS - 1) / THREADS;
// The extra chunk spreads the rows over the banks.
constexpr int ROW_BYTES = SLAB_STEPS * STEP_TERMS * sizeof(Left) + CHUNK_BYTES;

__device__ inline Left* left_at(int row, int position) {
  return reinterpret_cast<Left*>(dynamic_shared + WARPS * RING_BYTES + row * ROW_BYTES) + position;
}

struct Gemv {
  static constexpr int SLAB_ROUNDS = (SLAB_STEPS + WARPS - 1) / WARPS;
  static constexpr bool FITS_IN_RINGS = (STEPS + WARPS - 1) / WARPS * TILES <= STAGES;
  const int warp = threadIdx.x / 32, lane = threadIdx.x % 32, first_tile = blockIdx.x * TILES;
  const char* weights;
  TileSums tiles[TILES];

  __device__ Gemv(const char* weights) : weights(weights) {
#pragma unroll
    for (unsigned unit = 0; unit < STAGES; unit++) fetch(unit);
  }

  __device__ unsigned slot(unsigned unit) const {
    return shared_address(dynamic_shared) + warp * RING_BYTES + unit % STAGES * UNIT_BYTES;
  }

  // A warp's last round may have no step. A tile past the last is multiplied as it is, and never stored.
  __device__ void fetch(unsigned unit) const {
    const int step = unit / TILES * WARPS + warp, tile = first_tile + unit % TILES, own = lane * CHUNK_BYTES;
    if (step < STEPS && (ALL_TILES % TILES == 0 || tile < ALL_TILES)) {
      const char* from = weights + (i64(step) * ALL_TILES + tile) * UNIT_BYTES + own;
      // The maximum changes nothing but hides the sum. Where CUDA 13.0's assembler sees a part of it that
      // the warp shares, it makes an illegal instruction of a copy with a cache policy.
      const unsigned to = maximum<unsigned>(slot(unit) + own, lane);
#pragma unroll
      for (int start = 0; start < UNIT_BYTES; start += 32 * CHUNK_BYTES) {
        if (start + 32 * CHUNK_BYTES > UNIT_BYTES && start + own >= UNIT_BYTES) break;
        if (IS_READ_ONCE) {
          copy_chunk_once(to + start, from + start);
        } else {
          copy_chunk(to + start, from + start);
        }
      }
    }
    commit_copies();
  }

  // All the threads must have stored their part of this slab of the left operand.
  __device__ void multiply(int slab) {
    if (FITS_IN_RINGS) await_copies<0>();
    __syncthreads();
#pragma unroll(FITS_IN_RINGS ? SLAB_ROUNDS : 1)
    for (int nth = 0; nth < SLAB_ROUNDS; nth++) {
      const unsigned round = slab * SLAB_ROUNDS + nth;
      if (STEPS % (SLAB_ROUNDS * WARPS) != 0 && round * WARPS + warp >= STEPS) break;
      const TileSums::Rows rows{shared_address(left_at(0, (nth * WARPS + warp) * STEP_TERMS)), ROW_BYTES};
#pragma unroll
      for (int tile = 0; tile < TILES; tile++) add_unit(tiles[tile], round * TILES + tile, rows);
    }
    if (SLAB_STEPS < STEPS) __syncthreads();
  }

  __device__ void add_unit(TileSums& sums, unsigned unit, const TileSums::Rows& rows) const {
    if (FITS_IN_RINGS) return sums.add(slot(unit), rows);
    await_copies<STAGES - 1>();
    __syncwarp();
    sums.add(slot(unit), rows);
    __syncwarp();
    fetch(unit + STAGES);
  }

  __device__ static float* partials(int warp) {
    return reinterpret_cast<float*>(dynamic_shared + warp * RING_BYTES);
  }

  // Adds the warps' sums in a fixed order. A thread gets every THREADS-th pair of lines of a row.
  __device__ void finish(float (&totals)[2 * PAIRS_OF_A_THREAD]) const {
    __syncwarp();
#pragma unroll
    for (int tile = 0; tile < TILES; tile++) tiles[tile].spill(partials(warp) + 16 * tile, LINES);
    __syncthreads();
#pragma unroll
    for (int own = 0; own < PAIRS_OF_A_THREAD; own++) {
      const int pair = minimum<int>(own * THREADS + threadIdx.x, PAIRS - 1);
#pragma unroll
      for (int from = 0; from < WARPS; from++) {
        const auto part = load<2>(partials(from) + 2 * pair);
#pragma unroll
        for (int i = 0; i < 2; i++) {
          totals[2 * own + i] = from == 0 ? part.lane[i] : totals[2 * own + i] + part.lane[i];
        }
      }
    }
  }
};
