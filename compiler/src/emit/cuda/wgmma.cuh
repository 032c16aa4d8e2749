// What surrounds Hopper's asynchronous products.

// Keeps the compiler from moving an access to the sums past a wgmma's fence or wait.
template <int COUNT> __device__ inline void pin(float (&sums)[COUNT]) {
#pragma unroll
  for (int i = 0; i < COUNT; i++) asm volatile("" : "+f"(sums[i]) :: "memory");
}
template <int COUNT> __device__ inline void pin(int (&sums)[COUNT]) {
#pragma unroll
  for (int i = 0; i < COUNT; i++) asm volatile("" : "+r"(sums[i]) :: "memory");
}

// The assembler joins two conversions to 16 bits into one, and may then move that above the wait for
// the sums that it reads. It keeps an addition below the wait.
template <int COUNT> __device__ inline void settle(float (&sums)[COUNT]) {
#pragma unroll
  for (int i = 0; i < COUNT; i++) sums[i] += 0.0f;
}

// Descriptors count shared memory in units of 16 bytes.
__device__ inline unsigned in_units(unsigned address) { return (address & 0x3ffff) >> 4; }

// Describes swizzled lines: eight of them take 1,024 bytes, which is 64 units. Where lines lie across
// the depth, each has 64 columns, and the next 64 start so many lines on.
__device__ inline u64 describe_units(unsigned start, int lines_apart = 8) {
  u64 descriptor;
  asm("mov.b64 %0, {%1, %2};" : "=l"(descriptor) : "r"(start + (lines_apart * 8 << 16)), "n"(64 | 1 << 30));
  return descriptor;
}
__device__ inline u64 describe(unsigned address, int lines_apart = 8) {
  return describe_units(in_units(address), lines_apart);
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
