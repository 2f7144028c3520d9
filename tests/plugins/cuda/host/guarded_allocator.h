#pragma once

#include <sys/mman.h>
#include <unistd.h>

#include <cstring>
#include <new>

#include <c10/core/Allocator.h>

#include "kernels/kernels.h"

namespace trainer::cuda {

/// Fills each tensor with NaNs and ends it at a page that may not be touched, so that a kernel
/// that reads what was never written, or goes past the end, is noticed.
class GuardedAllocator final : public c10::Allocator {
 public:
  c10::DataPtr allocate(size_t bytes) override {
    const auto page = static_cast<size_t>(::getpagesize());
    const size_t room = (bytes + alignment - 1) / alignment * alignment;
    const size_t usable = (sizeof(Mapping) + room + page - 1) / page * page;
    void* const start =
        ::mmap(nullptr, usable + page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (start == MAP_FAILED ||
        ::mprotect(static_cast<char*>(start) + usable, page, PROT_NONE) != 0) {
      throw std::bad_alloc();
    }
    std::memset(start, 0xff, usable);
    void* const data = static_cast<char*>(start) + usable - room;
    static_cast<Mapping*>(data)[-1] = {start, usable + page};
    return {data, data, &release, c10::kCPU};
  }

  c10::DeleterFnPtr raw_deleter() const override { return &release; }

  void copy_data(void* to, const void* from, size_t bytes) const override {
    std::memcpy(to, from, bytes);
  }

 private:
  struct Mapping {
    void* start;
    size_t bytes;
  };

  static void release(void* data) {
    const Mapping mapping = static_cast<Mapping*>(data)[-1];
    ::munmap(mapping.start, mapping.bytes);
  }
};

}  // namespace trainer::cuda
