#include <trainer/sdk/checkpoint/digest.h>

#include <atomic>
#include <vector>

#include <trainer/api/random.h>
#include <trainer/sdk/checkpoint/box.h>
#include <trainer/sdk/system/task_pool.h>

namespace trainer::sdk {
namespace {

template <class Bits>
uint64_t sum_of_hashes(const StateArray& array, const Slice& slab, const void* on_host) {
  const uint64_t key = random::derive(0, describe(array.path));
  const auto* const elements = static_cast<const Bits*>(on_host);
  uint64_t sum = 0;
  for_each_run(slab, Slice::whole(array.shape), [&](const Run& run) {
    uint64_t of_run = 0;
    for (size_t index = 0; index < run.length; ++index) {
      of_run +=
          random::mix(random::derive(key, run.destination + index) + elements[run.source + index]);
    }
    sum += of_run;
  });
  return sum;
}

uint64_t digest_of_slab(const StateArray& array, const Slice& slab) {
  const size_t size = size_of(array.dtype);
  const std::byte* elements =
      static_cast<const std::byte*>(array.data) + (offset_in(array.slice, slab.start) * size);
  std::vector<std::byte> staged;
  if (!array.memory->is_host()) {
    staged.resize(size_of(slab, array.dtype));
    array.memory->to_host(elements, staged);
    elements = staged.data();
  }
  const auto sum = size == 1   ? sum_of_hashes<uint8_t>
                   : size == 2 ? sum_of_hashes<uint16_t>
                   : size == 4 ? sum_of_hashes<uint32_t>
                               : sum_of_hashes<uint64_t>;
  return sum(array, slab, elements);
}

}  // namespace

uint64_t digest_term(std::span<const StateArray> arrays, int threads) {
  constexpr size_t elements_of_a_task = size_t{1} << 20U;
  std::atomic<uint64_t> total{0};
  TaskPool pool(threads);
  for (const StateArray& array : arrays) {
    if (!array.is_duplicate && array.bytes() > 0) {
      for_each_slab(array.slice, elements_of_a_task, [&](const Slice& slab) {
        pool.add(0, [&total, &array, slab] { total += digest_of_slab(array, slab); });
      });
    }
  }
  pool.finish();
  return total;
}

}  // namespace trainer::sdk
