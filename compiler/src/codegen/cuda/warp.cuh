// What tensor cores since Ampere share: asynchronous copies, and a warp's loads of matrices.

// Copies a chunk to shared memory, or zeros if it is not wanted.
__device__ inline void copy_chunk(unsigned to, const void* from, bool wanted = true) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;"
               :: "r"(to), "l"(from), "r"(wanted ? CHUNK_BYTES : 0) : "memory");
}
__device__ inline void commit_copies() { asm volatile("cp.async.commit_group;" ::: "memory"); }
template <int PENDING> __device__ inline void await_copies() {
  asm volatile("cp.async.wait_group %0;" :: "n"(PENDING) : "memory");
}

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

// A slice, which is two chunks, of 16 lines from `first`: as a left operand, or as a right one.
__device__ inline Words<4> load_left(unsigned lines, int first, int slice) {
  const int lane = threadIdx.x % 32;
  return load_matrices(lines + chunk_offset(first + lane % 16, 2 * slice + lane / 16));
}
__device__ inline Words<4> load_right(unsigned lines, int first, int slice) {
  const int lane = threadIdx.x % 32, line = first + lane / 16 * 8 + lane % 8;
  return load_matrices(lines + chunk_offset(line, 2 * slice + lane / 8 % 2));
}

// Adds a product of 16 x 16 results to a thread's eight sums.
__device__ inline void multiply_slice(float* sums, Words<4> left, Words<4> right) {
#pragma unroll
  for (int half = 0; half < 2; half++) {
    float* own = sums + 4 * half;
    asm(MMA " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
        : "+f"(own[0]), "+f"(own[1]), "+f"(own[2]), "+f"(own[3])
        : "r"(left.word[0]), "r"(left.word[1]), "r"(left.word[2]), "r"(left.word[3]),
          "r"(right.word[2 * half]), "r"(right.word[2 * half + 1]));
  }
}
