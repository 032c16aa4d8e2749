// How the blocks of a cluster hand each other their results. Tests swap this file for a host version.

// All the cluster's threads must call it.
__device__ inline void meet_cluster() {
  asm volatile("barrier.cluster.arrive;\n barrier.cluster.wait;" ::: "memory");
}

// It counts the bytes that land in a block's shared memory. Two barriers take the trips in turn, since
// a block may be sent the next trip's bytes while it still waits for this one's.
struct Mailbox {
  u64* barriers;

  __device__ Barrier of(i64 trip) const {
    return {unsigned(__cvta_generic_to_shared(barriers + (trip & 1)))};
  }

  // One thread opens it, and the cluster then meets.
  __device__ void open() const {
    of(0).initialize(1);
    of(1).initialize(1);
    asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
  }

  // One thread says it on each trip.
  __device__ void expect(i64 trip, unsigned bytes) const { of(trip).arrive_and_expect(bytes); }

  __device__ void await(i64 trip, unsigned* status) const { of(trip).await<true>(trip >> 1, status); }

  // To the same place in another block, or in this one.
  template <int COUNT>
  __device__ void send(i64 trip, unsigned rank, float* place, const float (&x)[COUNT]) const {
    const unsigned to = in_block(__cvta_generic_to_shared(place), rank);
    const unsigned barrier = in_block(of(trip).address, rank);
#define SEND "st.async.weak.shared::cluster.mbarrier::complete_tx::bytes"
    if constexpr (COUNT == 4) {
      asm volatile(SEND ".v4.f32 [%0], {%2, %3, %4, %5}, [%1];"
                   :: "r"(to), "r"(barrier), "f"(x[0]), "f"(x[1]), "f"(x[2]), "f"(x[3]) : "memory");
    } else if constexpr (COUNT == 2) {
      asm volatile(SEND ".v2.f32 [%0], {%2, %3}, [%1];"
                   :: "r"(to), "r"(barrier), "f"(x[0]), "f"(x[1]) : "memory");
    } else {
      asm volatile(SEND ".f32 [%0], %2, [%1];" :: "r"(to), "r"(barrier), "f"(x[0]) : "memory");
    }
#undef SEND
  }
};
