#include "loop/state_digest.h"

#include <atomic>
#include <bit>
#include <format>
#include <span>

#include <ATen/Parallel.h>
#include <ATen/ops/full.h>

#include <trainer/api/random.h>
#include <trainer/api/tensor/group.h>
#include <trainer/sdk/checkpoint/box.h>

namespace trainer {
namespace {

template <class Bits>
uint64_t digest_of(const StateArray& array, const at::Tensor& on_host) {
  constexpr int64_t least_for_a_thread = 1 << 16;
  const uint64_t key = random::derive(0, describe(array.path));
  const std::span elements(static_cast<const Bits*>(on_host.const_data_ptr()), on_host.numel());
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

uint64_t digest_of(const StateTensor& state) {
  const at::Tensor on_host = state.tensor.cpu();
  switch (on_host.element_size()) {
    case sizeof(uint8_t):
      return digest_of<uint8_t>(state.array, on_host);
    case sizeof(uint16_t):
      return digest_of<uint16_t>(state.array, on_host);
    case sizeof(uint32_t):
      return digest_of<uint32_t>(state.array, on_host);
    default:
      return digest_of<uint64_t>(state.array, on_host);
  }
}

}  // namespace

std::string state_digest(const std::vector<StateTensor>& tensors, Group& hosts) {
  uint64_t mine = 0;
  for (const StateTensor& state : tensors) {
    const std::string& root = state.array.path.front();
    if (!state.array.is_duplicate && state.array.bytes() > 0 &&
        (root == "model" || root == "optimizer")) {
      mine += digest_of(state);
    }
  }
  const at::Tensor sum = at::full({1}, std::bit_cast<int64_t>(mine), at::kLong);
  hosts.sum(sum);
  return std::format("{:016x}", std::bit_cast<uint64_t>(sum.item<int64_t>()));
}

}  // namespace trainer
