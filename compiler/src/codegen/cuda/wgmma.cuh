// What surrounds Hopper's asynchronous products.

// Keeps the compiler from moving an access to the sums past a wgmma's fence or wait.
template <int COUNT> __device__ inline void pin(float (&sums)[COUNT]) {
#pragma unroll
  for (int i = 0; i < COUNT; i++) asm volatile("" : "+f"(sums[i]) :: "memory");
}

// Describes swizzled lines: eight of them take 1,024 bytes, which is 64 of a descriptor's units.
__device__ inline u64 describe(unsigned address) {
  return (address & 0x3ffff) >> 4 | 64ull << 16 | 64ull << 32 | 1ull << 62;
}

__device__ inline void start_products() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
__device__ inline void commit_products() {
  asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
}
template <int PENDING> __device__ inline void await_products() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" :: "n"(PENDING) : "memory");
}

// Lets wgmma see what this thread has put in shared memory.
__device__ inline void publish_stores() {
  asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
}
