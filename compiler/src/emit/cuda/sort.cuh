// An entry is a key's bits above a position, and sorts as an unsigned number. This one has 128 bits.
struct alignas(16) WideEntry { u64 key, position; };
__device__ inline bool operator<(WideEntry a, WideEntry b) {
  return a.key < b.key | (a.key == b.key & a.position < b.position);
}

template <class Entry, int POSITION_BITS> struct Entries {
  static __device__ Entry make(u64 key, i64 position, bool is_real) {
    return is_real ? Entry(key << POSITION_BITS | position) : ~Entry(0);
  }
  static __device__ i64 position(Entry entry) { return entry & (1ull << POSITION_BITS) - 1; }
};
template <int POSITION_BITS> struct Entries<WideEntry, POSITION_BITS> {
  static __device__ WideEntry make(u64 key, i64 position, bool is_real) {
    return is_real ? WideEntry{key, u64(position)} : WideEntry{~0ull, ~0ull};
  }
  static __device__ i64 position(WideEntry entry) { return entry.position; }
};

template <class Entry> __device__ inline Entry across_lanes(Entry entry, int lanes) {
  return __shfl_xor_sync(~0u, entry, lanes);
}
__device__ inline WideEntry across_lanes(WideEntry entry, int lanes) {
  return {across_lanes(entry.key, lanes), across_lanes(entry.position, lanes)};
}

// Bits that sort as the number does. The two zeros are equal, and every NaN is the greatest.
template <class Bits> __device__ inline Bits float_order(Bits bits, Bits infinity) {
  constexpr Bits SIGN = Bits(1) << 8 * sizeof(Bits) - 1;
  const Bits magnitude = bits & SIGN - 1;
  return magnitude > infinity ? ~Bits(0) : bits & SIGN ? SIGN - magnitude : SIGN + magnitude;
}
__device__ inline u64 order_of(f16 x) { return float_order<unsigned short>(x.bits, 0x7c00); }
__device__ inline u64 order_of(bf16 x) { return float_order<unsigned short>(x.bits, 0x7f80); }
__device__ inline u64 order_of(float x) { return float_order(__float_as_uint(x), 0x7f800000u); }
__device__ inline u64 order_of(double x) { return float_order<u64>(__double_as_longlong(x), 0x7ffull << 52); }
template <class Integer> __device__ inline u64 order_of(Integer x) {
  constexpr bool SIGNED = Integer(-1) < Integer(1);
  return u64(x) + (u64(SIGNED) << 8 * sizeof(Integer) - 1);
}

template <class Entry> __device__ inline void put_in_order(Entry& first, Entry& second) {
  const Entry a = first, b = second;
  first = b < a ? b : a;
  second = b < a ? a : b;
}

// Orders each of the thread's entries with the one `distance` on, and so on for half that distance.
template <class Entry, int RUN> __device__ inline void merge_in_thread(Entry (&entries)[RUN], int distance) {
#pragma unroll
  for (; distance > 0; distance /= 2) {
#pragma unroll
    for (int i = 0; i < RUN; i++) {
      if ((i & distance) == 0) put_in_order(entries[i], entries[i | distance]);
    }
  }
}

// Meets the thread whose number differs in the bits of `partner`. The earlier of the two keeps the
// lesser of each pair of entries. If MIRRORED, a thread's first entry pairs with the other's last.
template <int THREADS, bool MIRRORED, class Entry, int RUN>
__device__ inline void exchange(Entry (&entries)[RUN], int partner, Entry (*shared)[THREADS]) {
  const int thread = threadIdx.x;
  Entry theirs[RUN];
  if (partner < 32) {
#pragma unroll
    for (int i = 0; i < RUN; i++) theirs[i] = across_lanes(entries[i], partner);
  } else {
    __syncthreads();
#pragma unroll
    for (int i = 0; i < RUN; i++) shared[i][thread] = entries[i];
    __syncthreads();
#pragma unroll
    for (int i = 0; i < RUN; i++) theirs[i] = shared[i][thread ^ partner];
  }
  const bool keeps_lesser = thread < (thread ^ partner);
#pragma unroll
  for (int i = 0; i < RUN; i++) {
    const Entry other = theirs[MIRRORED ? RUN - 1 - i : i];
    entries[i] = (other < entries[i]) == keeps_lesser ? other : entries[i];
  }
}

// A bitonic sort of the entries of PARTS neighbouring threads. Entry `i` of thread `part` then has
// the rank `part * RUN + i`. All the block's threads must call it.
template <int THREADS, int PARTS, class Entry, int RUN>
__device__ inline void sort_parts(Entry (&entries)[RUN]) {
#pragma unroll
  for (int size = 2; size <= RUN; size *= 2) {
#pragma unroll
    for (int i = 0; i < RUN; i++) {
      if ((i & size / 2) == 0) put_in_order(entries[i], entries[i ^ size - 1]);
    }
    merge_in_thread(entries, size / 4);
  }

  __shared__ Entry shared[PARTS > 32 ? RUN : 1][THREADS];
#pragma unroll 1
  for (int parts = 2; parts <= PARTS; parts *= 2) {
    exchange<THREADS, true>(entries, parts - 1, shared);
#pragma unroll 1
    for (int partner = parts / 4; partner > 0; partner /= 2) exchange<THREADS, false>(entries, partner, shared);
    merge_in_thread(entries, RUN / 2);
  }
}

// The rank of the entry at `place`, among the WAYS runs of LENGTH entries that its own is merged
// with. The line ends after TOTAL entries. The searches go in step, so that their loads overlap.
template <int WAYS, class Place, Place LENGTH, Place TOTAL, int STEPS, class Entry>
__device__ inline Place merged_rank(const Entry* line, Place place, Entry entry) {
  const Place run = place / LENGTH, first_run = run / WAYS * WAYS;
  Place rank = place - run * LENGTH, cursor[WAYS - 1], end[WAYS - 1];
#pragma unroll
  for (int way = 0; way < WAYS - 1; way++) {
    const Place other = first_run + way + (first_run + way >= run);
    cursor[way] = minimum(other * LENGTH, TOTAL);
    end[way] = minimum(cursor[way] + LENGTH, TOTAL);
    rank -= cursor[way];
  }
#pragma unroll 1
  for (Place leap = Place(1) << STEPS - 1; leap > 0; leap /= 2) {
#pragma unroll
    for (int way = 0; way < WAYS - 1; way++) {
      const Place probe = minimum(cursor[way] + leap, end[way]);
      if (line[probe - 1] < entry) cursor[way] = probe;
    }
  }
#pragma unroll
  for (int way = 0; way < WAYS - 1; way++) rank += cursor[way];
  return rank;
}
