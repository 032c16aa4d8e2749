// Stands in for the compiler's warp.cuh, function for function. Each kernel includes its own.
// A copy spoils its chunk at once and lands only when it is awaited, so a missing wait shows.

constexpr int CHUNK_BYTES = 16;

alignas(1024) static char dynamic_shared[227 << 10];

inline unsigned shared_address(const void* pointer) {
  return static_cast<const char*>(pointer) - dynamic_shared;
}
inline Words<4>& chunk_at(unsigned address) {
  return reinterpret_cast<Words<4>&>(dynamic_shared[address]);
}

inline void put_chunk(unsigned address, Words<4> bits) { chunk_at(address) = bits; }
inline float to_tf32(float x) {
  return x != x ? x : __uint_as_float((__float_as_uint(x) + 0x1000) & ~0x1fff);
}

inline void copy_chunk(unsigned to, const void* from, bool wanted = true) {
  const Words<4> bits = wanted ? *static_cast<const Words<4>*>(from) : Words<4>{};
  shim::start_copy(&chunk_at(to), bits.word, CHUNK_BYTES);
}
inline void copy_chunk_once(unsigned to, const void* from) { copy_chunk(to, from); }
template <class T> void copy_element(unsigned to, const T* from, bool wanted) {
  const Vector<T, CHUNK_BYTES / sizeof(T)> element = {{wanted ? *from : T{}}};
  shim::start_copy(dynamic_shared + to, element.bits.word, sizeof(T));
}
inline void commit_copies() { shim::commit_copies(); }
template <int PENDING> void await_copies() { shim::await_copies(PENDING); }

inline int pinned(int x) { return x; }

inline unsigned least_in_warp(unsigned x) {
  for (int lanes = 1; lanes < 32; lanes *= 2) x = min(x, __shfl_xor_sync(~0u, x, lanes));
  return x;
}
inline unsigned greatest_in_warp(unsigned x) { return ~least_in_warp(~x); }

inline Words<4> load_matrices(unsigned chunk) {
  Words<4> own = chunk_at(chunk);
  shim::spread_matrices(own.word, false);
  return own;
}
inline Words<4> load_transposed(unsigned chunk) {
  Words<4> own = chunk_at(chunk);
  shim::spread_matrices(own.word, true);
  return own;
}

inline void multiply_eight(float* sums, Words<4> left, unsigned near, unsigned far) {
  shim::multiply_eight(FACTORS, sums, left.word, near, far);
}
// The sums of one instruction are too small for a float to round.
inline void multiply_eight(int* sums, Words<4> left, unsigned near, unsigned far) {
  float added[4] = {};
  multiply_eight(added, left, near, far);
  for (int i = 0; i < 4; i++) sums[i] += int(added[i]);
}
inline void multiply_eight(double* sums, const double* upper, const double* lower, const double* column) {
  for (int term = 0; term < 8; term++) {
    const int lane = shim::lane(), holder = term % 4, word = term / 4;
    const auto of_row = [&](const double* row) { return __shfl_sync(~0u, row[word], lane / 4 * 4 + holder); };
    const double rows[] = {of_row(upper), of_row(lower)};
    for (int next = 0; next < 2; next++) {
      const double factor = __shfl_sync(~0u, column[word], (lane % 4 * 2 + next) * 4 + holder);
      for (int row = 0; row < 2; row++) sums[2 * row + next] += rows[row] * factor;
    }
  }
}
