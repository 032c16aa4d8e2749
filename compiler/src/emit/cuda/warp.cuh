// What tensor cores since Turing share: asynchronous copies, and a warp's loads of matrices.
// Tests swap this file for a host version.

constexpr int CHUNK_BYTES = 16;

extern __shared__ __align__(128) char dynamic_shared[];

__device__ inline unsigned shared_address(const void* pointer) {
  return unsigned(__cvta_generic_to_shared(pointer));
}

__device__ inline void put_chunk(unsigned address, Words<4> bits) {
  asm volatile("st.shared.v4.b32 [%0], {%1, %2, %3, %4};"
               :: "r"(address), "r"(bits.word[0]), "r"(bits.word[1]), "r"(bits.word[2]),
                  "r"(bits.word[3])
               : "memory");
}

__device__ inline float to_tf32(float x) {
  unsigned bits;
  asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(bits) : "f"(x));
  return __uint_as_float(bits);
}

// Keeps the compiler from putting off the work that makes `x`, or from seeing what `x` is.
__device__ inline int pinned(int x) {
  asm volatile("" : "+r"(x) :: "memory");
  return x;
}

#if __CUDA_ARCH__ >= 800
// Copies a chunk to shared memory, or zeros if it is not wanted.
__device__ inline void copy_chunk(unsigned to, const void* from, bool wanted = true) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;"
               :: "r"(to), "l"(from), "r"(wanted ? CHUNK_BYTES : 0) : "memory");
}
// The same for a chunk that is not read again soon, and so is the first to leave the L2 cache.
__device__ inline void copy_chunk_once(unsigned to, const void* from) {
  u64 policy;
  asm("createpolicy.fractional.L2::evict_first.b64 %0;" : "=l"(policy));
  asm volatile("cp.async.cg.shared.global.L2::cache_hint [%0], [%1], 16, %2;"
               :: "r"(to), "l"(from), "l"(policy) : "memory");
}
template <class T> __device__ inline void copy_element(unsigned to, const T* from, bool wanted) {
  asm volatile("cp.async.ca.shared.global [%0], [%1], %2, %3;"
               :: "r"(to), "l"(from), "n"(sizeof(T)), "r"(wanted ? int(sizeof(T)) : 0) : "memory");
}
__device__ inline void commit_copies() { asm volatile("cp.async.commit_group;" ::: "memory"); }
template <int PENDING> __device__ inline void await_copies() {
  asm volatile("cp.async.wait_group %0;" :: "n"(PENDING) : "memory");
}

__device__ inline unsigned least_in_warp(unsigned x) { return __reduce_min_sync(~0u, x); }
__device__ inline unsigned greatest_in_warp(unsigned x) { return __reduce_max_sync(~0u, x); }
#else
// Turing has no `cp.async`, so a copy passes through registers, and lands at once.
__device__ inline void copy_chunk(unsigned to, const void* from, bool wanted = true) {
  put_chunk(to, load<4>(static_cast<const unsigned*>(from), wanted).bits);
}
template <class T> __device__ inline void copy_element(unsigned to, const T* from, bool wanted) {
  *static_cast<T*>(__cvta_shared_to_generic(to)) = wanted ? *from : T{};
}
__device__ inline void commit_copies() {}
template <int PENDING> __device__ inline void await_copies() {}
__device__ inline void copy_chunk_once(unsigned to, const void* from) { copy_chunk(to, from); }

__device__ inline unsigned greatest_in_warp(unsigned x) {
#pragma unroll
  for (int lanes = 1; lanes < 32; lanes *= 2) x = max(x, __shfl_xor_sync(~0u, x, lanes));
  return x;
}
__device__ inline unsigned least_in_warp(unsigned x) { return ~greatest_in_warp(~x); }
#endif

// Four matrices of eight chunks. Each thread names one chunk, and gets a word of each matrix.
__device__ inline Words<4> load_matrices(unsigned chunk) {
  Words<4> own;
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(own.word[0]), "=r"(own.word[1]), "=r"(own.word[2]), "=r"(own.word[3])
               : "r"(chunk) : "memory");
  return own;
}
__device__ inline Words<4> load_transposed(unsigned chunk) {
  Words<4> own;
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(own.word[0]), "=r"(own.word[1]), "=r"(own.word[2]), "=r"(own.word[3])
               : "r"(chunk) : "memory");
  return own;
}

// Adds a product of 16 x 8 results to a thread's four sums.
__device__ inline void multiply_eight(float* sums, Words<4> left, unsigned near, unsigned far) {
#if __CUDA_ARCH__ >= 800
  asm("mma.sync.aligned." MMA_SHAPE ".row.col.f32." FACTORS ".f32"
      " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
      : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
      : "r"(left.word[0]), "r"(left.word[1]), "r"(left.word[2]), "r"(left.word[3]), "r"(near),
        "r"(far));
#else
  // Turing takes half the depth at a time, and only f16.
#pragma unroll
  for (int half = 0; half < 2; half++) {
    asm("mma.sync.aligned.m16n8k8.row.col.f32." FACTORS ".f32"
        " {%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, %3};"
        : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
        : "r"(left.word[2 * half]), "r"(left.word[2 * half + 1]), "r"(half ? far : near));
  }
#endif
}
__device__ inline void multiply_eight(int* sums, Words<4> left, unsigned near, unsigned far) {
  asm("mma.sync.aligned." MMA_SHAPE ".row.col.s32." FACTORS ".s32"
      " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
      : "+r"(sums[0]), "+r"(sums[1]), "+r"(sums[2]), "+r"(sums[3])
      : "r"(left.word[0]), "r"(left.word[1]), "r"(left.word[2]), "r"(left.word[3]), "r"(near),
        "r"(far));
}

// The same in f64, for eight terms. A thread has two of them: of its upper row, of its lower row, and
// of a column.
__device__ inline void multiply_eight(double* sums, const double* upper, const double* lower,
                                      const double* column) {
#if __CUDA_ARCH__ >= 900
  asm("mma.sync.aligned.m16n8k8.row.col.f64.f64.f64.f64"
      " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
      : "+d"(sums[0]), "+d"(sums[1]), "+d"(sums[2]), "+d"(sums[3])
      : "d"(upper[0]), "d"(lower[0]), "d"(upper[1]), "d"(lower[1]), "d"(column[0]), "d"(column[1]));
#else
#pragma unroll
  for (int i = 0; i < 4; i++) {
    asm("mma.sync.aligned.m8n8k4.row.col.f64.f64.f64.f64 {%0, %1}, {%2}, {%3}, {%0, %1};"
        : "+d"(sums[i % 2 * 2]), "+d"(sums[i % 2 * 2 + 1])
        : "d"((i % 2 ? lower : upper)[i / 2]), "d"(column[i / 2]));
  }
#endif
}
