// What the runner offers to kernels.
#pragma once

struct dim3 { unsigned x, y, z; };
extern dim3 threadIdx, blockIdx, blockDim, gridDim;

namespace shim {

// A kernel's argument, which becomes whatever pointer or scalar the kernel asks for.
struct Pointer {
  void* address;
  template <class T> operator T*() const { return static_cast<T*>(address); }
  template <class T> __attribute__((no_sanitize_thread)) operator T() const {
    return *reinterpret_cast<const T*>(&address);
  }
};
using Entry = void (*)(const Pointer*);

void barrier(int line);
// Gives `bits` to the lanes in `mask`, and returns those of the lane `source`.
unsigned long long shuffle(unsigned mask, unsigned long long bits, unsigned source);
unsigned lane();
// `ldmatrix` on the chunks that the lanes have loaded, and `mma.sync`.
void spread_matrices(unsigned* words, bool transposed);
void multiply_eight(const char* type, float* sums, const unsigned* left, unsigned near, unsigned far);
// `cp.async` of four words.
void start_copy(void* to, const unsigned* words, unsigned bytes);
void commit_copies();
void await_copies(unsigned pending_groups);
// The dynamic shared memory of the running block, and the same place in another block of its cluster.
char* block_memory();
void* in_block(void* place, unsigned rank);
void meet_cluster();
// Lets the cluster's other threads run.
void wait_for_cluster();
void wait_for_earlier_kernels();
void set_condition(unsigned long long condition, bool holds);

float widen_f16(unsigned short bits);
unsigned short round_to_f16(float x);
unsigned short round_to_bf16(float x);

}  // namespace shim
