// The plan's memory, and the check of every access to it.
//
// Kernels are compiled with -fsanitize=thread, which puts a call before each load and store.
// They are not linked with that sanitizer: the calls come here.

#include <algorithm>
#include <cstdlib>
#include <cstring>

#include "runner.h"

namespace shim::memory {
namespace {

// Bytes that nothing may touch lie around each space, so that an overrun does not reach the next.
constexpr uint64_t GUARD_BYTES = 1 << 20;
constexpr uint64_t SPACE_ALIGNMENT = 256;

char* base;
uint64_t total;
std::vector<uint64_t> starts;
// For each byte from `base` on, the `Access` that the running kernel has.
uint8_t* permissions;

char *shared_start, *shared_end, *touched_start, *touched_end;

alignas(16) char block_memories[MAX_CLUSTER][256 << 10];
uint64_t block_bytes;

uint64_t align(uint64_t n) { return (n + SPACE_ALIGNMENT - 1) / SPACE_ALIGNMENT * SPACE_ALIGNMENT; }

[[noreturn]] void refuse(uint64_t at, uint64_t bytes, Access access, const char* reason) {
  size_t space = 0;
  while (space + 1 < starts.size() && at + GUARD_BYTES / 2 >= starts[space + 1]) space++;
  fail("it %s %lu bytes at offset %ld of space %zu, %s", access == WRITE ? "writes" : "reads", bytes,
       (long)(at - starts[space]), space, reason);
}

inline void check(char* address, uint64_t bytes, Access access) {
  uint64_t at = (uintptr_t)address - (uintptr_t)base;
  if (at >= total) {
    const uint64_t in_blocks = (uintptr_t)address - (uintptr_t)block_memories;
    if (in_blocks < sizeof block_memories && in_blocks % sizeof block_memories[0] + bytes > block_bytes) {
      fail("it overruns its %lu bytes of shared memory", block_bytes);
    }
    if (address >= shared_start && address < shared_end) {
      touched_start = std::min(touched_start, address);
      touched_end = std::max(touched_end, address + bytes);
    }
    return;
  }
  int permitted = READ | WRITE | BEFORE_WAIT;
  for (uint64_t i = at; i < at + bytes; i++) permitted &= i < total ? permissions[i] : NONE;
  if (!(permitted & access)) refuse(at, bytes, access, "outside its declared regions");
  if (!(permitted & BEFORE_WAIT) && !threads::has_waited()) {
    refuse(at, bytes, access, "before it waits for earlier kernels");
  }
}

uint8_t* row_permissions(const Region& region, uint64_t row) {
  return permissions + starts[region.space] + region.offset + row * region.pitch;
}

}  // namespace

void allocate(const std::vector<uint64_t>& space_sizes) {
  total = GUARD_BYTES;
  for (uint64_t size : space_sizes) {
    starts.push_back(total);
    total += align(size) + GUARD_BYTES;
  }
  base = (char*)align((uintptr_t)calloc(total + SPACE_ALIGNMENT, 1));
  permissions = (uint8_t*)calloc(total, 1);
  if (!base || !permissions) fail("there is no room for %lu bytes", total);
}

char* address(uint64_t space, uint64_t offset) { return base + starts[space] + offset; }

void permit(const Region& region, int access) {
  for (uint64_t row = 0; row < region.rows; row++) {
    uint8_t* bytes = row_permissions(region, row);
    for (uint64_t i = 0; i < region.width; i++) bytes[i] |= access;
  }
}

void forbid_all(const Region& region) {
  for (uint64_t row = 0; row < region.rows; row++) {
    memset(row_permissions(region, row), NONE, region.width);
  }
}

void set_shared(char* start, char* end) {
  shared_start = touched_start = start;
  shared_end = touched_end = end;
  poison_shared();
}

void poison_shared() {
  if (touched_start < touched_end) memset(touched_start, 0xff, touched_end - touched_start);
  touched_start = shared_end;
  touched_end = shared_start;
}

void reset_blocks(unsigned blocks, uint64_t bytes) {
  block_bytes = bytes;
  for (unsigned rank = 0; rank < blocks; rank++) memset(block_memories[rank], 0xff, bytes);
}

char* of_block(unsigned rank) { return block_memories[rank]; }

#define SHIM_HOOKS(bytes)                                                               \
  extern "C" void __tsan_read##bytes(char* address) { check(address, bytes, READ); }    \
  extern "C" void __tsan_write##bytes(char* address) { check(address, bytes, WRITE); }
SHIM_HOOKS(1)
SHIM_HOOKS(2)
SHIM_HOOKS(4)
SHIM_HOOKS(8)
SHIM_HOOKS(16)
extern "C" void __tsan_read_range(char* address, size_t bytes) { check(address, bytes, READ); }
extern "C" void __tsan_write_range(char* address, size_t bytes) { check(address, bytes, WRITE); }
extern "C" void __tsan_init() {}

}  // namespace shim::memory
