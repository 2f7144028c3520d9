#include "state/state_digest.h"

#include <bit>
#include <format>
#include <vector>

#include <ATen/Parallel.h>
#include <ATen/ops/full.h>

#include <trainer/api/tensor/group.h>
#include <trainer/sdk/checkpoint/digest.h>

namespace trainer {

std::string state_digest(const std::vector<StateArray>& arrays, Group& hosts) {
  std::vector<StateArray> counted = arrays;
  std::erase_if(counted, [](const StateArray& array) {
    return array.path.front() != "model" && array.path.front() != "optimizer";
  });
  const uint64_t mine = sdk::digest_term(counted, at::get_num_threads());
  const at::Tensor sum = at::full({1}, std::bit_cast<int64_t>(mine), at::kLong);
  hosts.sum(sum);
  return std::format("{:016x}", std::bit_cast<uint64_t>(sum.item<int64_t>()));
}

}  // namespace trainer
