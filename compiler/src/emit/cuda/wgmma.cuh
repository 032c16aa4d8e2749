// What surrounds Hopper's asynchronous products.

// Keeps the compiler from moving an access to the sums past a wgmma's fence or wait.
template <int COUNT> __device__ inline void pin(float (&sums)[COUNT]) {
#pragma unroll
  for (int i = 0; i < COUNT; i++) asm volatile("" : "+f"(sums[i]) :: "memory");
}

// Descriptors count shared memory in units of 16 bytes.
__device__ inline unsigned in_units(unsigned address) { return (address & 0x3ffff) >> 4; }

// Describes swizzled lines: eight of them take 1,024 bytes, which is 64 units.
__device__ inline u64 describe_units(unsigned start) {
  u64 descriptor;
  asm("mov.b64 %0, {%1, %2};" : "=l"(descriptor) : "r"(start + (64 << 16)), "n"(64 | 1 << 30));
  return descriptor;
}
__device__ inline u64 describe(unsigned address) { return describe_units(in_units(address)); }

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
