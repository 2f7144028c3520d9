#include "memory_pool.h"

#include <algorithm>
#include <cstdint>
#include <format>
#include <iterator>
#include <map>
#include <mutex>
#include <set>
#include <utility>

#include <sys/mman.h>

#include <trainer/api/error.h>

namespace trainer::cpu {
namespace {

constexpr size_t cache_line = 64;
constexpr size_t huge_page = size_t{2} << 20U;
constexpr size_t smallest_segment = size_t{64} << 20U;
// Keeps tensors of one size from starting in the same cache sets.
constexpr size_t stagger = 5 * cache_line;

size_t round_up(size_t bytes, size_t multiple) {
  return (bytes + multiple - 1) / multiple * multiple;
}

// Best fit over segments mapped from the system; a freed block joins its free neighbours.
class Pool {
 public:
  void* allocate(size_t wanted) {
    const size_t bytes = round_up(wanted, cache_line) + stagger;
    const std::scoped_lock lock(mutex_);
    auto fit = free_.lower_bound({bytes, nullptr});
    if (fit == free_.end()) {
      unmap_unused_segments();
      fit = map_segment(bytes);
    }
    char* const start = fit->second;
    free_.erase(fit);
    Block& block = blocks_.at(start);
    if (block.bytes > bytes) {
      add_free(start + bytes, block.bytes - bytes);
    }
    block = {bytes, true};
    return start;
  }

  void free(char* start) {
    const std::scoped_lock lock(mutex_);
    const auto block = blocks_.find(start);
    size_t bytes = block->second.bytes;
    if (const auto next = std::next(block); next != blocks_.end() && joins(next, next->first)) {
      bytes += remove_free(next);
    }
    if (block != blocks_.begin() && joins(std::prev(block), start)) {
      start = std::prev(block)->first;
      bytes += remove_free(std::prev(block));
    }
    blocks_.erase(block);
    add_free(start, bytes);
  }

 private:
  struct Block {
    size_t bytes;
    bool used;
  };
  using Blocks = std::map<char*, Block>;
  using BySize = std::set<std::pair<size_t, char*>>;

  bool joins(Blocks::iterator neighbour, char* boundary) const {
    return !neighbour->second.used && !segments_.contains(boundary);
  }

  BySize::iterator add_free(char* start, size_t bytes) {
    blocks_[start] = {bytes, false};
    return free_.emplace(bytes, start).first;
  }

  size_t remove_free(Blocks::iterator block) {
    const size_t bytes = block->second.bytes;
    free_.erase({bytes, block->first});
    blocks_.erase(block);
    return bytes;
  }

  BySize::iterator map_segment(size_t least) {
    const size_t bytes = round_up(std::max(least, smallest_segment), huge_page);
    void* const mapped = mmap(nullptr, bytes + huge_page, PROT_READ | PROT_WRITE,
                              MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (mapped == MAP_FAILED) {
      throw Error(
          std::format("out of memory: the system refused {} MB more; lower data.micro_batch_size, "
                      "or turn on activation checkpointing with model.recompute = \"layer\"",
                      bytes / 1000000));
    }
    const auto address = reinterpret_cast<uintptr_t>(mapped);
    const size_t lead = round_up(address, huge_page) - address;
    char* const start = static_cast<char*>(mapped) + lead;
    munmap(mapped, lead);
    munmap(start + bytes, huge_page - lead);
    madvise(start, bytes, MADV_HUGEPAGE);  // Only advice: ordinary pages work too.
    segments_[start] = bytes;
    return add_free(start, bytes);
  }

  // Unused segments were too small for a request, and would pile up if requests keep growing.
  void unmap_unused_segments() {
    std::erase_if(segments_, [this](const auto& segment) {
      const auto& [start, bytes] = segment;
      const bool unused = free_.contains({bytes, start});
      if (unused) {
        munmap(start, remove_free(blocks_.find(start)));
      }
      return unused;
    });
  }

  std::mutex mutex_;
  std::map<char*, size_t> segments_;
  Blocks blocks_;
  BySize free_;
};

// Never destroyed: tensors may be freed while the process exits.
Pool& pool() {
  static Pool* const instance = new Pool;
  return *instance;
}

}  // namespace

void* pool_allocate(size_t bytes) {
  return pool().allocate(bytes);
}

void pool_free(void* memory) {
  if (memory != nullptr) {
    pool().free(static_cast<char*>(memory));
  }
}

}  // namespace trainer::cpu
