// The cuts are found by selection, since sorting a large vocabulary would take as long as a small
// model's forward pass. Candidates stay in id order, so rounding rarely changes a sample.
#include "sampling/sampler.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <iterator>
#include <numeric>
#include <vector>

#include <ATen/ops/constant_pad_nd.h>

#include <trainer/api/error.h>

namespace trainer {
namespace {

struct TokenChance {
  /// The weight is proportional to the token's probability.
  float weight;
  int32_t id;

  bool is_likelier(const TokenChance& other) const {
    return weight != other.weight ? weight > other.weight : id < other.id;
  }
};

double total_weight(std::span<const TokenChance> chances) {
  double total = 0;
  for (const TokenChance& chance : chances) {
    total += chance.weight;
  }
  return total;
}

float kth_largest(std::span<const float> logits, int64_t k) {
  std::vector<float> largest(k);
  std::ranges::partial_sort_copy(logits, largest, std::greater());
  return largest.back();
}

/// The least likely among the likeliest that together have `share` of the weight.
TokenChance last_of_nucleus(const std::vector<TokenChance>& chances, double share) {
  const double total = total_weight(chances);
  // Nearly all tokens are below this weight, and together they weigh less than what is left out.
  const double negligible = (1 - share) * total / static_cast<double>(chances.size());
  std::vector<TokenChance> possible;
  std::ranges::copy_if(chances, std::back_inserter(possible),
                       [&](const TokenChance& chance) { return chance.weight >= negligible; });
  double missing = share * total;
  std::span<TokenChance> undecided(possible);
  while (undecided.size() > 1) {
    const std::span upper = undecided.first(undecided.size() / 2);
    std::ranges::nth_element(undecided, undecided.begin() + std::ssize(upper),
                             &TokenChance::is_likelier);
    if (const double weight = total_weight(upper); weight >= missing) {
      undecided = upper;
    } else {
      missing -= weight;
      undecided = undecided.subspan(upper.size());
    }
  }
  return undecided.front();
}

/// Sets the weights of the tokens beyond top-k and top-p to 0.
void cut_unlikely(const Sampler& sampler, std::span<const float> logits, std::span<float> weights) {
  const float least = sampler.top_k > 0 && sampler.top_k < std::ssize(logits)
                          ? kth_largest(logits, sampler.top_k)
                          : -INFINITY;
  std::vector<TokenChance> chances;
  chances.reserve(logits.size());
  for (int32_t id = 0; id < std::ssize(logits); ++id) {
    if (logits[id] >= least) {
      chances.push_back({weights[id], id});
    }
  }
  if (sampler.top_p < 1) {
    const TokenChance last = last_of_nucleus(chances, sampler.top_p);
    std::erase_if(chances, [&](const TokenChance& chance) { return last.is_likelier(chance); });
  }
  std::ranges::fill(weights, 0);
  for (const TokenChance& chance : chances) {
    weights[chance.id] = chance.weight;
  }
}

/// Finds the weight that `remaining` falls into, and leaves what remains within that. Rounding may
/// carry it past the end, and then it is the last that is not 0.
size_t place_among(std::span<const float> weights, double& remaining) {
  size_t place = 0;
  for (size_t index = 0; index < weights.size(); ++index) {
    if (remaining < weights[index]) {
      return index;
    }
    place = weights[index] > 0 ? index : place;
    remaining -= weights[index];
  }
  remaining = INFINITY;
  return place;
}

std::span<float> floats_in_row(const at::Tensor& table, int64_t row) {
  return {table.mutable_data_ptr<float>() + (row * table.stride(0)),
          static_cast<size_t>(table.size(1))};
}

}  // namespace

std::vector<int64_t> choose_tokens(const Sampler& sampler, const at::Tensor& logits,
                                   std::span<const double> draws) {
  const at::Tensor largest = logits.amax(1, /*keepdim=*/true);
  if (!std::isfinite(largest.amax().item<float>()) || !std::isfinite(logits.amin().item<float>())) {
    throw Error("the model's logits are not finite, so it cannot generate");
  }
  std::vector<int64_t> tokens(draws.size());
  if (sampler.temperature == 0) {
    for (int64_t row = 0; row < std::ssize(tokens); ++row) {
      const std::span<const float> mine = floats_in_row(logits, row);
      tokens[row] = std::ranges::find(mine, floats_in_row(largest, row)[0]) - mine.begin();
    }
    return tokens;
  }
  // With the sums of blocks, only a few hundred weights are looked at one by one.
  constexpr int64_t block = 256;
  at::Tensor weights = logits.sub(largest).mul_(std::min(1 / sampler.temperature, 1e30)).exp_();
  for (int64_t row = 0; row < std::ssize(tokens) && (sampler.top_k > 0 || sampler.top_p < 1);
       ++row) {
    cut_unlikely(sampler, floats_in_row(logits, row), floats_in_row(weights, row));
  }
  if (const int64_t rest = weights.size(1) % block; rest > 0) {
    weights = at::constant_pad_nd(weights, {0, block - rest});
  }
  const at::Tensor sums = weights.unflatten(1, {-1, block}).sum(2);
  for (int64_t row = 0; row < std::ssize(tokens); ++row) {
    const std::span<const float> of_blocks = floats_in_row(sums, row);
    double remaining = draws[row] * std::accumulate(of_blocks.begin(), of_blocks.end(), 0.0);
    const size_t first = block * place_among(of_blocks, remaining);
    tokens[row] = static_cast<int64_t>(
        first + place_among(floats_in_row(weights, row).subspan(first, block), remaining));
  }
  return tokens;
}

}  // namespace trainer
