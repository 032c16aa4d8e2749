// The layout of operands in shared memory. A line is one step of the depth, for one row or column
// of the tile: 128 bytes, whose eight chunks are swizzled so that no two readers share a bank.

constexpr int LINE_BYTES = 128;

__device__ inline unsigned chunk_offset(int line, int chunk) {
  return line * LINE_BYTES + (chunk ^ (line % 8)) * CHUNK_BYTES;
}

template <class T> __device__ inline T* in_shared(unsigned address) {
  return reinterpret_cast<T*>(dynamic_shared + (address - shared_address(dynamic_shared)));
}
template <class T> __device__ inline auto load_chunk(unsigned lines, int line, int chunk) {
  return load<CHUNK_BYTES / sizeof(T)>(in_shared<T>(lines + chunk_offset(line, chunk)));
}

// A thread's sums are for two lines in each eight. Each 32 columns are shuffled among their lines,
// so that those sums are of eight neighbouring columns.
__device__ inline int line_of_column(int column) {
  return column / 32 * 32 + column % 8 / 2 * 8 + column % 32 / 8 * 2 + column % 2;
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
template <class Sum> __device__ inline void multiply_slice(Sum* sums, Words<4> left, Words<4> right) {
  multiply_eight(sums, left, right.word[0], right.word[1]);
  multiply_eight(sums + 4, left, right.word[2], right.word[3]);
}
