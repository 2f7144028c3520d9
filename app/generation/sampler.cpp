// The cuts are found by selection, since sorting a large vocabulary would take as long as a small
// model's forward pass. Candidates stay in id order, so rounding rarely changes a sample.
#include "generation/sampler.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <iterator>
#include <vector>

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

}  // namespace

int64_t Sampler::choose(std::span<const float> logits, double draw) const {
  if (!std::ranges::all_of(logits, [](float logit) { return std::isfinite(logit); })) {
    throw Error("the model's logits are not finite, so it cannot generate");
  }
  const auto likeliest = std::ranges::max_element(logits);
  if (temperature == 0) {
    return likeliest - logits.begin();
  }
  const float least =
      top_k > 0 && top_k < std::ssize(logits) ? kth_largest(logits, top_k) : -INFINITY;
  std::vector<TokenChance> chances;
  chances.reserve(logits.size());
  for (int32_t id = 0; id < std::ssize(logits); ++id) {
    if (logits[id] >= least) {
      const double exponent = std::max((logits[id] - *likeliest) / temperature, -1000.0);
      chances.push_back({std::exp(static_cast<float>(exponent)), id});
    }
  }
  if (top_p < 1) {
    const TokenChance last = last_of_nucleus(chances, top_p);
    std::erase_if(chances, [&](const TokenChance& chance) { return last.is_likelier(chance); });
  }
  double remaining = draw * total_weight(chances);
  for (const TokenChance& chance : chances) {
    remaining -= chance.weight;
    if (remaining < 0) {
      return chance.id;
    }
  }
  return likeliest - logits.begin();
}

}  // namespace trainer
