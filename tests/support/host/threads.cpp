// A block's threads, as fibers that run until they meet a barrier or a shuffle.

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

enum class State { Done, Ready, AtBarrier, AtShuffle };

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

Fiber fibers[MAX_THREADS];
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
  if (waiting && !complete) fail("a shuffle waits for lanes that never come");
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

}  // namespace

void threads::run_block(Entry kernel, const Pointer* pointers, bool backwards) {
  entry = kernel;
  arguments = pointers;
  unsigned count = blockDim.x * blockDim.y * blockDim.z, warps = (count + WARP - 1) / WARP;
  for (unsigned thread = 0; thread < count; thread++) {
    fibers[thread].state = State::Ready;
    fibers[thread].waited = false;
    fibers[thread].copies.clear();
  }
  do {
    for (unsigned turn = 0; turn < warps; turn++) {
      run_warp(WARP * (backwards ? warps - 1 - turn : turn), backwards);
    }
  } while (release_barrier(count));
  if (std::none_of(fibers, fibers + count, [](const Fiber& fiber) { return fiber.waited; })) {
    fail("the block never waits for earlier kernels");
  }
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
