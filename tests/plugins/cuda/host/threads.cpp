// A block's threads are coroutines. Each warp runs as far ahead of the others as the barriers let
// it, in another order in every other block, so that a missing barrier gives a wrong result.
#include <ucontext.h>

#include <algorithm>
#include <array>
#include <memory>
#include <span>
#include <stdexcept>

#include "kernels/launch.h"
#include "recording.h"

namespace trainer::cuda {
namespace {

constexpr unsigned warp_size = 32;
constexpr int most_threads = 1024;

enum class State { at_shuffle, at_barrier, done };

// For __builtin_setjmp, since swapcontext makes a system call.
using Place = std::array<void*, 5>;

struct Thread {
  Place place;
  State state;
  float offered;
  int distance;
  float received;
  std::array<std::byte, (1U << 16U) + 192> stack;  // Not a power of two, for the cache.
};

Place scheduler;
const std::function<void()>* body = nullptr;
Thread* running = nullptr;

[[gnu::noipa]] void jump_to(Place& place) {
  __builtin_longjmp(place.data(), 1);
}

[[gnu::noipa]] void switch_from(Place& from, Place& to) {
  if (__builtin_setjmp(from.data()) == 0) {
    jump_to(to);
  }
}

void wait_in(State state) {
  running->state = state;
  switch_from(running->place, scheduler);
}

// A coroutine serves block after block.
void serve() {
  while (true) {
    wait_in(State::done);
    (*body)();
  }
}

[[gnu::noipa]] void start(Thread& thread) {
  ucontext_t context;
  getcontext(&context);
  context.uc_stack = {thread.stack.data(), 0, thread.stack.size()};
  makecontext(&context, serve, 0);
  running = &thread;
  if (__builtin_setjmp(scheduler.data()) == 0) {
    setcontext(&context);
  }
}

Thread* all_threads() {
  static const auto threads = [] {
    auto made = std::make_unique_for_overwrite<Thread[]>(most_threads);
    std::ranges::for_each(std::span(made.get(), most_threads), start);
    return made;
  }();
  return threads.get();
}

size_t count_in(std::span<const Thread> threads, State state) {
  return std::ranges::count(threads, state, &Thread::state);
}

// Until it ends, or reaches a barrier.
void run_warp(unsigned warp, bool reversed) {
  const std::span lanes(all_threads() + (warp * warp_size), warp_size);
  while (true) {
    for (unsigned turn = 0; turn < warp_size; ++turn) {
      const unsigned lane = reversed ? warp_size - 1 - turn : turn;
      running = &lanes[lane];
      threadIdx = {(warp * warp_size) + lane};
      switch_from(scheduler, running->place);
    }
    const size_t shuffling = count_in(lanes, State::at_shuffle);
    if (shuffling == 0) {
      return;
    }
    if (shuffling != warp_size) {
      throw std::logic_error("only some lanes of a warp reached a shuffle");
    }
    for (unsigned lane = 0; lane < warp_size; ++lane) {
      lanes[lane].received = lanes[lane ^ lanes[lane].distance].offered;
    }
  }
}

void run_block(bool reversed) {
  const std::span threads(all_threads(), blockDim.x);
  const unsigned warps = blockDim.x / warp_size;
  do {
    for (unsigned turn = 0; turn < warps; ++turn) {
      run_warp(reversed ? warps - 1 - turn : turn, reversed);
    }
  } while (count_in(threads, State::at_barrier) == threads.size());
  if (count_in(threads, State::done) != threads.size()) {
    throw std::logic_error("only some threads of a block reached a barrier");
  }
}

}  // namespace

// NOLINTBEGIN(readability-identifier-naming): these are CUDA's names.
void __syncthreads() {
  wait_in(State::at_barrier);
}

float __shfl_xor_sync(unsigned /*lanes*/, float value, int distance) {
  running->offered = value;
  running->distance = distance;
  wait_in(State::at_shuffle);
  return running->received;
}
// NOLINTEND(readability-identifier-naming)

void run_grid(const Grid& grid, const std::function<void()>& thread) {
  if (grid.blocks_x < 1 || grid.blocks_x > INT32_MAX || grid.blocks_y < 1 ||
      grid.blocks_y > UINT16_MAX || grid.threads < 1 || grid.threads > most_threads ||
      grid.threads % warp_size != 0) {
    throw std::logic_error("invalid configuration argument");
  }
  run_or_record([grid, thread] {
    body = &thread;
    gridDim = {static_cast<unsigned>(grid.blocks_x), static_cast<unsigned>(grid.blocks_y)};
    blockDim = {static_cast<unsigned>(grid.threads), 1};
    for (blockIdx.y = 0; blockIdx.y < gridDim.y; ++blockIdx.y) {
      for (blockIdx.x = 0; blockIdx.x < gridDim.x; ++blockIdx.x) {
        run_block((blockIdx.x + blockIdx.y) % 2 == 1);
      }
    }
  });
}

}  // namespace trainer::cuda
