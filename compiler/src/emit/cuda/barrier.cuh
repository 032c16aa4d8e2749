// The same place in the shared memory of a block of the cluster.
__device__ inline unsigned in_block(unsigned address, unsigned rank) {
  asm("mapa.shared::cluster.u32 %0, %0, %1;" : "+r"(address) : "r"(rank));
  return address;
}

// The multiprocessor's clock in spells of about 2 ms. It wraps.
__device__ inline unsigned present_spell() {
  unsigned cycles;
  asm volatile("mov.u32 %0, %%clock;" : "=r"(cycles));
  return cycles >> 22;
}

// Barriers in shared memory, which count both arrivals and the bytes of asynchronous copies.
struct Barrier {
  unsigned address;

  __device__ void initialize(unsigned arrivals) const {
    asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" :: "r"(address), "r"(arrivals));
  }
  __device__ void arrive() const {
    asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" :: "r"(address) : "memory");
  }
  // On the same barrier in a block of the cluster.
  __device__ void arrive_in_block(unsigned rank) const {
    asm volatile("mbarrier.arrive.shared::cluster.b64 _, [%0];"
                 :: "r"(in_block(address, rank)) : "memory");
  }
  __device__ void arrive_and_expect(unsigned bytes) const {
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;"
                 :: "r"(address), "r"(bytes) : "memory");
  }

  template <bool FROM_CLUSTER> __device__ bool has_passed(unsigned round) const {
    unsigned passed;
    if constexpr (FROM_CLUSTER) {
      asm volatile("{ .reg .pred p;"
                   "  mbarrier.try_wait.parity.acquire.cluster.shared::cta.b64 p, [%1], %2;"
                   "  selp.u32 %0, 1, 0, p; }"
                   : "=r"(passed) : "r"(address), "r"(round & 1) : "memory");
    } else {
      asm volatile("{ .reg .pred p;"
                   "  mbarrier.try_wait.parity.shared::cta.b64 p, [%1], %2;"
                   "  selp.u32 %0, 1, 0, p; }"
                   : "=r"(passed) : "r"(address), "r"(round & 1) : "memory");
    }
    return passed;
  }

  // After seconds it reports a stall and ends the thread, so that a bug cannot hang the GPU. It counts
  // the spells in which it has polled, so a preemption adds one at most, however long. A thread must
  // have waited for the earlier kernels first, or their time would count too.
  template <bool FROM_CLUSTER = false>
  __device__ void await(unsigned round, unsigned* status) const {
    constexpr unsigned MOST_SPELLS = 1 << 11;
    if (has_passed<FROM_CLUSTER>(round)) return;
    for (unsigned last = 0, spells = 0; !has_passed<FROM_CLUSTER>(round);) {
      const unsigned spell = present_spell();
      spells += spell != last;
      last = spell;
      if (spells == MOST_SPELLS) {
        *status = STALLED;
        asm volatile("exit;");
      }
    }
  }
};

// Copies by the tensor memory accelerator. Each adds its bytes to a barrier as they land.
struct alignas(64) TensorMap { u64 opaque[16]; };

// A copy that may go to another block is a call into the driver on an RTX 50. Only since CUDA 12.8
// can a copy say that it stays in its block.
#if defined(__CUDA_ARCH_FEAT_SM90_ALL) || __CUDACC_VER_MAJOR__ * 100 + __CUDACC_VER_MINOR__ < 1208
#define OWN_BLOCK "shared::cluster"
#else
#define OWN_BLOCK "shared::cta"
#endif

__device__ inline void prefetch_map(const TensorMap& map) {
  asm volatile("prefetch.tensormap [%0];" :: "l"(&map) : "memory");
}

__device__ inline void copy_bytes(unsigned to, Barrier full, const char* from, unsigned bytes) {
  asm volatile("cp.async.bulk." OWN_BLOCK ".global.mbarrier::complete_tx::bytes"
               " [%0], [%1], %2, [%3];"
               :: "r"(to), "l"(from), "r"(bytes), "r"(full.address) : "memory");
}

// To the same place, and the same barrier, in both blocks of a cluster of two.
__device__ inline void copy_bytes_to_pair(unsigned to, Barrier full, const char* from,
                                          unsigned bytes) {
  asm volatile("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes"
               ".multicast::cluster [%0], [%1], %2, [%3], %4;"
               :: "r"(to), "l"(from), "r"(bytes), "r"(full.address), "h"(short(0b11)) : "memory");
}

__device__ inline void copy_lines(unsigned to, Barrier full, const TensorMap& map, int depth,
                                  int line, int batch) {
  asm volatile("cp.async.bulk.tensor.3d." OWN_BLOCK ".global.mbarrier::complete_tx::bytes"
               " [%0], [%1, {%3, %4, %5}], [%2];"
               :: "r"(to), "l"(&map), "r"(full.address), "r"(depth), "r"(line), "r"(batch)
               : "memory");
}

__device__ inline void copy_lines_to_pair(unsigned to, Barrier full, const TensorMap& map, int depth,
                                          int line, int batch) {
  asm volatile("cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes"
               ".multicast::cluster [%0], [%1, {%3, %4, %5}], [%2], %6;"
               :: "r"(to), "l"(&map), "r"(full.address), "r"(depth), "r"(line), "r"(batch), "h"(short(0b11))
               : "memory");
}

// One tap of a filter, at (x, y) and at the window positions that follow it.
__device__ inline void copy_pixels(unsigned to, Barrier full, const TensorMap& map, int channel,
                                   int x, int y, int image, short tap_x, short tap_y) {
  asm volatile("cp.async.bulk.tensor.4d." OWN_BLOCK ".global.im2col.mbarrier::complete_tx::bytes"
               " [%0], [%1, {%3, %4, %5, %6}], [%2], {%7, %8};"
               :: "r"(to), "l"(&map), "r"(full.address), "r"(channel), "r"(x), "r"(y), "r"(image),
                  "h"(tap_x), "h"(tap_y)
               : "memory");
}
