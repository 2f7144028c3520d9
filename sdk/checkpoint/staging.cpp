#include <trainer/sdk/checkpoint/staging.h>

#include <sys/mman.h>

#include <vector>

namespace trainer::sdk {
namespace {

size_t room_for(const StateArray& array) {
  constexpr size_t cache_line = 64;
  return (array.bytes() + cache_line - 1) / cache_line * cache_line;
}

}  // namespace

bool Staging::take_in(StateTree& state, Copy which) {
  std::vector<StateArray*> arrays;
  DeviceMemory* allocator = nullptr;
  size_t needed = 0;
  bool copies_all = true;
  for (StateArray& array : state.arrays) {
    const bool on_device = !array.memory->is_host();
    if (array.is_duplicate || array.bytes() == 0) {
      continue;
    }
    if (!on_device && which == Copy::device_arrays) {
      copies_all = false;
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
  std::byte* next = buffer_.get();
  for (StateArray* array : arrays) {
    array->memory->to_host(array->data, {next, array->bytes()});
    array->data = next;
    array->memory = &host_memory();
    next += room_for(*array);
  }
  return copies_all;
}

}  // namespace trainer::sdk
