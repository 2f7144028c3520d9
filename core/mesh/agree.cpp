#include "mesh/agree.h"

#include <algorithm>
#include <array>
#include <limits>
#include <sstream>

#include <ATen/ops/empty.h>

#include <trainer/api/tensor/group.h>

namespace trainer {

Agreement agree(Group& workers, const Agreement& mine) {
  // A decision travels as a count of the workers that took it.
  constexpr unsigned first_tier = 3;
  constexpr unsigned tiers = std::numeric_limits<TierSet>::digits;
  std::array<double, first_tier + tiers> sums{mine.stop ? 1.0 : 0.0, mine.save_failed ? 1.0 : 0.0,
                                              mine.regroup ? 1.0 : 0.0};
  for (unsigned tier = 0; tier < tiers; ++tier) {
    sums.at(first_tier + tier) = (mine.tiers_due >> tier) & 1U;
  }

  sum_numbers(workers, sums);

  Agreement all{.stop = sums[0] > 0, .save_failed = sums[1] > 0, .regroup = sums[2] > 0};
  for (unsigned tier = 0; tier < tiers; ++tier) {
    all.tiers_due |= (sums.at(first_tier + tier) > 0 ? 1U : 0U) << tier;
  }
  return all;
}

void sum_numbers(Group& workers, std::span<double> numbers) {
  if (workers.size() == 1) {
    return;
  }
  // A collective that fails may still write later, so it needs memory of its own.
  const at::Tensor sums = at::empty({std::ssize(numbers)}, at::kDouble);
  std::ranges::copy(numbers, sums.mutable_data_ptr<double>());
  workers.sum(sums);
  std::copy_n(sums.const_data_ptr<double>(), numbers.size(), numbers.begin());
}

std::vector<std::set<std::string>> exchange_names(Coordinator& workers, std::string_view key,
                                                  const std::set<std::string>& mine) {
  std::string joined;
  for (const std::string& name : mine) {
    joined += name + '\0';
  }
  std::vector<std::set<std::string>> all;
  for (const std::string& message : workers.exchange(key, joined)) {
    std::set<std::string>& names = all.emplace_back();
    std::istringstream stream(message);
    for (std::string name; std::getline(stream, name, '\0');) {
      names.insert(name);
    }
  }
  return all;
}

std::set<std::string> unite(Coordinator& workers, std::string_view key,
                            const std::set<std::string>& mine) {
  std::set<std::string> all;
  for (std::set<std::string>& names : exchange_names(workers, key, mine)) {
    all.merge(names);
  }
  return all;
}

MetricLengths unite_metrics(Coordinator& workers, std::string_view key, const MetricLengths& mine) {
  std::set<std::string> entries;
  for (const auto& [name, length] : mine) {
    entries.insert(std::to_string(length) + ' ' + name);
  }
  MetricLengths all;
  for (const std::string& entry : unite(workers, key, entries)) {
    all[entry.substr(entry.find(' ') + 1)] = std::stoll(entry);
  }
  return all;
}

}  // namespace trainer
