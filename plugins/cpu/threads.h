// Spreads tasks over the OpenMP threads that LibTorch and oneDNN use too.
#pragma once

#include <cstddef>
#include <cstdint>

namespace trainer::cpu {

int thread_count();
/// The calling thread's index, below `thread_count()`.
int thread_index();

void run_tasks(int64_t count, void (*task)(const void* context, int64_t index),
               const void* context);

/// Calls `task(index)` for each index below `count`, with denormal numbers read as zero. A thread
/// starts on the same share of the indices in every call, so that consecutive ops find their rows
/// in its cache, and then helps its neighbours. The tasks of a share begin in order. No result may
/// depend on who runs a task.
template <class Task>
void parallel(int64_t count, const Task& task) {
  run_tasks(
      count,
      [](const void* context, int64_t index) { (*static_cast<const Task*>(context))(index); },
      &task);
}

/// Calls `task(first, end)` for consecutive ranges of `size` items, up to `count`.
template <class Task>
void parallel_ranges(int64_t count, int64_t size, const Task& task) {
  parallel((count + size - 1) / size, [&](int64_t index) {
    const int64_t first = index * size;
    task(first, first + size < count ? first + size : count);
  });
}

/// The calling thread's working memory, aligned to a cache line. It lasts until the next call.
float* thread_scratch(size_t floats);

}  // namespace trainer::cpu
