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
  return u64(x) + (u64(IS_SIGNED<Integer>) << 8 * sizeof(Integer) - 1);
}

// A bitonic sorting network over the entries of a block's threads, RUN in each. Sorted, entry `i` of
// a group's thread `part` has the rank `part * RUN + i`. All the block's threads must go through it.
template <int THREADS, class Entry, int RUN> struct Network {
  using Run = Entry[RUN];

  static __device__ void put_in_order(Entry& first, Entry& second) {
    const Entry a = first, b = second;
    first = b < a ? b : a;
    second = b < a ? a : b;
  }

  // Orders each of the thread's entries with the one `distance` on, and so on for half that distance.
  static __device__ void merge_in_thread(Run& entries, int distance) {
#pragma unroll
    for (; distance > 0; distance /= 2) {
#pragma unroll
      for (int i = 0; i < RUN; i++) {
        if ((i & distance) == 0) put_in_order(entries[i], entries[i | distance]);
      }
    }
  }

  // Gets the `offered` entries of the thread whose number differs in the bits of `partner`.
  static __device__ void swap(const Run& offered, int partner, Run& theirs) {
    if (partner < 32) {
#pragma unroll
      for (int i = 0; i < RUN; i++) theirs[i] = across_lanes(offered[i], partner);
      return;
    }
    __shared__ Entry shared[RUN][THREADS];
    __syncthreads();
#pragma unroll
    for (int i = 0; i < RUN; i++) shared[i][threadIdx.x] = offered[i];
    __syncthreads();
#pragma unroll
    for (int i = 0; i < RUN; i++) theirs[i] = shared[i][threadIdx.x ^ partner];
  }

  // Keeps the lesser or the greater of each entry and the partner's. If MIRRORED, the first entry
  // meets the partner's last.
  template <bool MIRRORED>
  static __device__ void meet(Run& entries, const Run& offered, int partner, bool keeps_lesser) {
    Run theirs;
    swap(offered, partner, theirs);
#pragma unroll
    for (int i = 0; i < RUN; i++) {
      const Entry other = theirs[MIRRORED ? RUN - 1 - i : i];
      entries[i] = (other < entries[i]) == keeps_lesser ? other : entries[i];
    }
  }

  // Sorts each group of so many threads, whose entries rise and then fall.
  static __device__ void merge(Run& entries, int group) {
#pragma unroll 1
    for (int partner = group / 2; partner > 0; partner /= 2) {
      meet<false>(entries, entries, partner, (threadIdx.x & partner) == 0);
    }
    merge_in_thread(entries, RUN / 2);
  }

  template <int GROUP> static __device__ void sort(Run& entries) {
#pragma unroll
    for (int size = 2; size <= RUN; size *= 2) {
#pragma unroll
      for (int i = 0; i < RUN; i++) {
        if ((i & size / 2) == 0) put_in_order(entries[i], entries[i ^ size - 1]);
      }
      merge_in_thread(entries, size / 4);
    }
#pragma unroll 1
    for (int half = 1; half < GROUP; half *= 2) {
      meet<true>(entries, entries, 2 * half - 1, (threadIdx.x & half) == 0);
      merge(entries, half);
    }
  }

  // For a top-k: leaves in the sorted `entries` of each group the lesser half of those and the sorted
  // `others` of the group that is `apart` threads away.
  template <int GROUP> static __device__ void keep_least(Run& entries, const Run& others, int apart) {
    meet<true>(entries, others, apart + GROUP - 1, true);
    merge(entries, GROUP);
  }

  // The same among all the groups of PARTS threads.
  template <int GROUP, int PARTS> static __device__ void keep_least_of_groups(Run& entries) {
#pragma unroll 1
    for (int apart = GROUP; apart < PARTS; apart *= 2) keep_least<GROUP>(entries, entries, apart);
  }
};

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
    Entry found[WAYS - 1];
#pragma unroll
    for (int way = 0; way < WAYS - 1; way++) found[way] = line[minimum(cursor[way] + leap, end[way]) - 1];
#pragma unroll
    for (int way = 0; way < WAYS - 1; way++) {
      if (found[way] < entry) cursor[way] = minimum(cursor[way] + leap, end[way]);
    }
  }
#pragma unroll
  for (int way = 0; way < WAYS - 1; way++) rank += cursor[way];
  return rank;
}
