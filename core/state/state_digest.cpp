#include "state/state_digest.h"

#include <atomic>
#include <bit>
#include <format>
#include <vector>

#include <ATen/Parallel.h>
#include <ATen/ops/full.h>

#include <trainer/api/random.h>
#include <trainer/api/tensor/group.h>
#include <trainer/sdk/checkpoint/box.h>

namespace trainer {
namespace {

template <class Bits>
uint64_t digest_of(const StateArray& array, const void* on_host) {
  constexpr int64_t least_for_a_thread = 1 << 16;
  const uint64_t key = random::derive(0, describe(array.path));
  const auto* const elements = static_cast<const Bits*>(on_host);
  std::atomic<uint64_t> total{0};
  sdk::for_each_run(array.slice, Slice::whole(array.shape), [&](const sdk::Run& run) {
    const auto add = [&](int64_t first, int64_t end) {
      uint64_t sum = 0;
      for (int64_t index = first; index < end; ++index) {
        sum += random::mix(random::derive(key, run.destination + index) +
                           elements[run.source + index]);
      }
      total += sum;
    };
    at::parallel_for(0, static_cast<int64_t>(run.length), least_for_a_thread, add);
  });
  return total;
}

uint64_t digest_of(const StateArray& array) {
  const void* on_host = array.data;
  std::vector<std::byte> staged;
  if (!array.memory->is_host()) {
    staged.resize(array.bytes());
    array.memory->to_host(array.data, staged);
    on_host = staged.data();
  }
  switch (size_of(array.dtype)) {
    case sizeof(uint8_t):
      return digest_of<uint8_t>(array, on_host);
    case sizeof(uint16_t):
      return digest_of<uint16_t>(array, on_host);
    case sizeof(uint32_t):
      return digest_of<uint32_t>(array, on_host);
    default:
      return digest_of<uint64_t>(array, on_host);
  }
}

}  // namespace

std::string state_digest(const std::vector<StateArray>& arrays, Group& hosts) {
  uint64_t mine = 0;
  for (const StateArray& array : arrays) {
    const std::string& root = array.path.front();
    if (!array.is_duplicate && array.bytes() > 0 && (root == "model" || root == "optimizer")) {
      mine += digest_of(array);
    }
  }
  const at::Tensor sum = at::full({1}, std::bit_cast<int64_t>(mine), at::kLong);
  hosts.sum(sum);
  return std::format("{:016x}", std::bit_cast<uint64_t>(sum.item<int64_t>()));
}

}  // namespace trainer
