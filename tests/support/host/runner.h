// The parts of the runner, a program that runs one plan on the host.
#pragma once

#include <cstdint>
#include <vector>

#include "shim.h"

namespace shim {

// Ends the process, and says which node, block and thread are to blame.
[[noreturn]] __attribute__((format(printf, 1, 2))) void fail(const char* format, ...);

// `rows` runs of `width` bytes, which start `pitch` bytes apart.
struct Region { uint64_t space, offset, width, rows, pitch; };

constexpr unsigned MAX_CLUSTER = 8;

enum Access : uint8_t { NONE = 0, READ = 1, WRITE = 2, BEFORE_WAIT = 4 };

namespace memory {
void allocate(const std::vector<uint64_t>& space_sizes);
char* address(uint64_t space, uint64_t offset);
// Adds to what kernels may do with a region.
void permit(const Region& region, int access);
void forbid_all(const Region& region);
// Names the bytes that hold a library's `__shared__` variables, and poisons them.
void set_shared(char* start, char* end);
// Poisons the shared memory that the last block touched.
void poison_shared();
// Gives each block of a cluster so many poisoned bytes of dynamic shared memory.
void reset_blocks(unsigned blocks, uint64_t bytes);
char* of_block(unsigned rank);
}  // namespace memory

namespace threads {
// Runs the cluster that starts at `blockIdx`. Each block runs as far as it can, and between barriers
// its threads take turns, from the last if `backwards`.
void run_cluster(Entry entry, const Pointer* arguments, unsigned blocks, bool backwards);
// Whether the running thread has waited for earlier kernels.
bool has_waited();
}  // namespace threads

}  // namespace shim
