#include <trainer/sdk/checkpoint/staging.h>

#include <sys/mman.h>

#include <algorithm>
#include <atomic>
#include <map>
#include <vector>

#include <trainer/sdk/checkpoint/finite.h>
#include <trainer/sdk/system/task_pool.h>

namespace trainer::sdk {
namespace {

size_t room_for(const StateArray& array) {
  constexpr size_t cache_line = 64;
  return (array.bytes() + cache_line - 1) / cache_line * cache_line;
}

}  // namespace

void for_each_piece(std::span<const StateArray* const> arrays,
                    const std::function<void(const StateArray&, size_t, size_t)>& work) {
  constexpr size_t piece = size_t{32} << 20U;
  constexpr size_t worth_a_thread = size_t{1} << 20U;
  TaskPool pool(4);
  for (const StateArray* array : arrays) {
    if (array->bytes() < worth_a_thread) {
      work(*array, 0, array->bytes());
      continue;
    }
    for (size_t offset = 0; offset < array->bytes(); offset += piece) {
      const size_t size = std::min(piece, array->bytes() - offset);
      pool.add(size, [&work, array, offset, size] { work(*array, offset, size); });
    }
  }
  pool.finish();
}

size_t changing_host_bytes(const StateTree& state) {
  size_t bytes = 0;
  for (const StateArray& array : state.arrays) {
    bytes +=
        array.memory->is_host() && !array.is_duplicate && !array.is_constant ? array.bytes() : 0;
  }
  return bytes;
}

Staging::Result Staging::take_in(StateTree& state, Copy which) {
  std::vector<StateArray*> arrays;
  DeviceMemory* allocator = nullptr;
  size_t needed = 0;
  bool copies_all = true;
  bool leaves_constants = false;
  for (StateArray& array : state.arrays) {
    const bool on_device = !array.memory->is_host();
    if (array.is_duplicate || array.bytes() == 0) {
      continue;
    }
    if (!on_device && which == Copy::device_arrays) {
      copies_all = false;
    } else if (!on_device && which == Copy::changing_arrays && array.is_constant) {
      leaves_constants = true;
    } else {
      arrays.push_back(&array);
      needed += room_for(array);
      // Only a device gains from memory of its own choosing.
      allocator = on_device || allocator == nullptr ? array.memory : allocator;
    }
  }
  if (allocator != nullptr && needed > capacity_) {
    capacity_ = 0;
    buffer_.reset();
    buffer_ = allocator->allocate_staging(needed);
    capacity_ = needed;
    if (allocator->is_host()) {
      // Only a hint. Page faults otherwise take most of the first copy's time.
      ::madvise(buffer_.get(), needed, MADV_HUGEPAGE);
    }
  }
  std::map<const StateArray*, std::byte*> places;
  std::vector<const StateArray*> on_host;
  std::byte* next = buffer_.get();
  for (const StateArray* array : arrays) {
    places[array] = next;
    if (array->memory->is_host()) {
      on_host.push_back(array);
    } else {
      array->memory->to_host(array->data, {next, array->bytes()});
    }
    next += room_for(*array);
  }
  std::atomic<bool> are_finite = copies_all && !leaves_constants && on_host.size() == arrays.size();
  for_each_piece(on_host, [&](const StateArray& array, size_t offset, size_t size) {
    // The scan brings each part into the cache, so that the two together read the memory once.
    constexpr size_t part_size = size_t{256} << 10U;
    std::byte* const place = places.at(&array);
    for (const size_t end = offset + size; offset < end; offset += part_size) {
      const auto part = bytes_of(array).subspan(offset, std::min(part_size, end - offset));
      if (!all_finite(array.dtype, part)) {
        are_finite = false;
      }
      std::ranges::copy(part, place + offset);
    }
  });
  for (StateArray* array : arrays) {
    array->data = places.at(array);
    array->memory = &host_memory();
  }
  return {copies_all, are_finite};
}

}  // namespace trainer::sdk
