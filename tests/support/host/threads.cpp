// A cluster's threads, as fibers that run until they meet a barrier or a shuffle.

#include <setjmp.h>
#include <ucontext.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <vector>

#include "runner.h"

dim3 threadIdx, blockIdx, blockDim, gridDim;

namespace shim {
namespace {

constexpr unsigned WARP = 32, MAX_THREADS = 1024;
constexpr size_t STACK_BYTES = 1 << 20;

enum class State { Done, Ready, AtBarrier, AtShuffle, AtCluster };

struct Copy {
  void* to;
  unsigned words[4], bytes, group;
};

struct Fiber {
  jmp_buf context;
  bool exists, waited;
  State state;
  int barrier_line;
  unsigned mask, source;
  unsigned long long given, taken;
  std::vector<Copy> copies;
  unsigned committed_groups;
};

Fiber all_fibers[MAX_CLUSTER][MAX_THREADS];
// Those of the running block.
Fiber* fibers;
unsigned rank, cluster_threads, cluster_arrivals;
// Whether a thread has done anything that another block may be waiting for.
bool has_progressed;
Fiber* running;
jmp_buf scheduler;
Entry entry;
const Pointer* arguments;

// Jumps make the switches, because swapcontext costs a system call each time.
__attribute__((noinline)) void pause(State state) {
  running->state = state;
  if (!_setjmp(running->context)) _longjmp(scheduler, 1);
}

void fiber_main() {
  while (true) {
    entry(arguments);
    pause(State::Done);
  }
}

__attribute__((noinline)) void resume(unsigned thread) {
  running = &fibers[thread];
  threadIdx = {thread % blockDim.x, thread / blockDim.x % blockDim.y, thread / blockDim.x / blockDim.y};
  if (_setjmp(scheduler)) return;
  if (running->exists) _longjmp(running->context, 1);
  running->exists = true;
  ucontext_t context;
  getcontext(&context);
  context.uc_stack.ss_sp = malloc(STACK_BYTES);
  context.uc_stack.ss_size = STACK_BYTES;
  makecontext(&context, fiber_main, 0);
  setcontext(&context);
}

// Completes each shuffle that all its lanes have reached. Returns whether there was one.
bool exchange(Fiber* warp) {
  unsigned waiting = 0, complete = 0;
  const bool may_come = std::any_of(warp, warp + WARP, [](auto& x) { return x.state == State::AtCluster; });
  for (unsigned lane = 0; lane < WARP; lane++) {
    if (warp[lane].state == State::AtShuffle) waiting |= 1u << lane;
  }
  for (unsigned lane = 0; lane < WARP; lane++) {
    if (!(waiting >> lane & 1)) continue;
    Fiber& fiber = warp[lane];
    bool all_came = true;
    for (unsigned other = 0; other < WARP; other++) {
      if (!(fiber.mask >> other & 1) || warp[other].state == State::Done) continue;
      all_came &= (waiting >> other & 1) && warp[other].mask == fiber.mask;
    }
    if (!all_came) continue;
    // What comes from a lane that takes no part is undefined.
    fiber.taken = (waiting & fiber.mask) >> fiber.source & 1 ? warp[fiber.source].given : ~0ull;
    complete |= 1u << lane;
  }
  if (waiting && !complete && !may_come) fail("a shuffle waits for lanes that never come");
  for (unsigned lane = 0; lane < WARP; lane++) {
    if (complete >> lane & 1) warp[lane].state = State::Ready;
  }
  return complete;
}

// Runs a warp until each of its threads has ended or is at a barrier.
void run_warp(unsigned first, bool backwards) {
  do {
    for (unsigned turn = 0; turn < WARP; turn++) {
      unsigned thread = first + (backwards ? WARP - 1 - turn : turn);
      if (fibers[thread].state == State::Ready) resume(thread);
    }
  } while (exchange(fibers + first));
}

// Lets the threads at a barrier go on. Returns whether there were any.
bool release_barrier(unsigned count) {
  const Fiber* first = nullptr;
  if (std::any_of(fibers, fibers + count, [](auto& x) { return x.state == State::AtCluster; })) return false;
  for (Fiber* fiber = fibers; fiber < fibers + count; fiber++) {
    if (fiber->state != State::AtBarrier) continue;
    if (!first) first = fiber;
    if (fiber->barrier_line != first->barrier_line) {
      fail("its threads are at different barriers, on lines %d and %d", first->barrier_line,
           fiber->barrier_line);
    }
    fiber->state = State::Ready;
  }
  return first;
}

// Runs a block until each of its threads has ended or waits for another block. Returns whether all have ended.
bool run_block(unsigned count, bool backwards) {
  const unsigned warps = (count + WARP - 1) / WARP;
  for (Fiber* fiber = fibers; fiber < fibers + count; fiber++) {
    if (fiber->state == State::AtCluster) fiber->state = State::Ready;
  }
  do {
    for (unsigned turn = 0; turn < warps; turn++) {
      run_warp(WARP * (backwards ? warps - 1 - turn : turn), backwards);
    }
  } while (release_barrier(count) && (has_progressed = true));
  return std::all_of(fibers, fibers + count, [](const Fiber& fiber) { return fiber.state == State::Done; });
}

}  // namespace

void threads::run_cluster(Entry kernel, const Pointer* pointers, unsigned blocks, bool backwards) {
  entry = kernel;
  arguments = pointers;
  const unsigned count = blockDim.x * blockDim.y * blockDim.z, first = blockIdx.x;
  cluster_threads = blocks * count;
  cluster_arrivals = 0;
  for (unsigned thread = 0; thread < cluster_threads; thread++) {
    Fiber& fiber = all_fibers[thread / count][thread % count];
    fiber.state = State::Ready;
    fiber.waited = false;
    fiber.copies.clear();
  }
  for (unsigned ended = 0; ended < blocks;) {
    ended = has_progressed = 0;
    for (unsigned turn = 0; turn < blocks; turn++) {
      rank = backwards ? blocks - 1 - turn : turn;
      fibers = all_fibers[rank];
      blockIdx.x = first + rank;
      if (!run_block(count, backwards)) continue;
      ended++;
      if (std::none_of(fibers, fibers + count, [](const Fiber& fiber) { return fiber.waited; })) {
        fail("the block never waits for earlier kernels");
      }
    }
    if (ended < blocks && !has_progressed) fail("its cluster's blocks wait for each other for ever");
  }
}

char* block_memory() { return memory::of_block(rank); }

void* in_block(void* place, unsigned other) {
  has_progressed = true;
  return memory::of_block(other) + (static_cast<char*>(place) - block_memory());
}

void wait_for_cluster() { pause(State::AtCluster); }

void meet_cluster() {
  const unsigned all = (cluster_arrivals++ / cluster_threads + 1) * cluster_threads;
  has_progressed = true;
  while (cluster_arrivals < all) wait_for_cluster();
}

bool threads::has_waited() { return running->waited; }

void wait_for_earlier_kernels() { running->waited = true; }

void start_copy(void* to, const unsigned* words, unsigned bytes) {
  running->copies.push_back({to, {words[0], words[1], words[2], words[3]}, bytes, running->committed_groups});
  memset(to, 0xff, bytes);
}

void commit_copies() { running->committed_groups++; }

void await_copies(unsigned pending_groups) {
  auto& copies = running->copies;
  auto copy = copies.begin();
  for (; copy != copies.end() && copy->group + pending_groups < running->committed_groups; copy++) {
    memcpy(copy->to, copy->words, copy->bytes);
  }
  copies.erase(copies.begin(), copy);
}

unsigned lane() { return (running - fibers) % WARP; }

void barrier(int line) {
  running->barrier_line = line;
  pause(State::AtBarrier);
}

unsigned long long shuffle(unsigned mask, unsigned long long bits, unsigned source) {
  if (!(mask >> lane() & 1)) fail("it is not in the mask of its own shuffle");
  running->mask = mask;
  running->given = bits;
  running->source = source;
  pause(State::AtShuffle);
  return running->taken;
}

}  // namespace shim
