// The layout of operands in shared memory. A line is one step of the depth, for one row or column
// of the tile: 128 bytes, whose eight chunks are swizzled so that no two readers share a bank.

constexpr int LINE_BYTES = 128, CHUNK_BYTES = 16;

__device__ inline unsigned chunk_offset(int line, int chunk) {
  return line * LINE_BYTES + (chunk ^ (line % 8)) * CHUNK_BYTES;
}

// A thread's sums are for two lines in each eight. Each 32 columns are shuffled among their lines,
// so that those sums are of eight neighbouring columns.
__device__ inline int line_of_column(int column) {
  return column / 32 * 32 + column % 8 / 2 * 8 + column % 32 / 8 * 2 + column % 2;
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
