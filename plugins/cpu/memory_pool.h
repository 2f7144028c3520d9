// Memory that is kept for reuse, so that only the first step pays for page faults.
#pragma once

#include <cstddef>
#include <memory>

namespace trainer::cpu {

/// Aligned to a cache line, and on huge pages where the system grants them. Any thread may call
/// these. Throws an Error when the system has no more to give.
void* pool_allocate(size_t bytes);
void pool_free(void* memory);

/// Owns memory of the pool.
class Buffer {
 public:
  Buffer() = default;
  explicit Buffer(size_t bytes) : memory_(pool_allocate(bytes)), bytes_(bytes) {}

  template <class Element>
  Element* as() const {
    return static_cast<Element*>(memory_.get());
  }
  size_t bytes() const { return memory_ ? bytes_ : 0; }

 private:
  struct Free {
    void operator()(void* memory) const { pool_free(memory); }
  };

  std::unique_ptr<void, Free> memory_;
  size_t bytes_ = 0;
};

}  // namespace trainer::cpu
