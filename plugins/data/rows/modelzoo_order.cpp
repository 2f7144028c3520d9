#include <algorithm>
#include <cmath>
#include <format>
#include <map>
#include <mutex>
#include <numeric>
#include <random>
#include <utility>

#include <trainer/api/error.h>

#include "rows/datasets.h"

namespace trainer::data {
namespace {

/// From here on PyTorch's releases shuffle in different ways.
constexpr int64_t most_permuted_rows = UINT32_MAX / 20;

/// What torch.randperm gives with a CPU generator of that seed.
std::vector<uint32_t> torch_permutation(uint32_t count, uint64_t seed) {
  std::vector<uint32_t> order(count);
  std::iota(order.begin(), order.end(), 0);
  std::mt19937 generator(static_cast<uint32_t>(seed));
  for (uint32_t place = 0; place + 1 < count; ++place) {
    std::swap(order[place], order[place + (generator() % (count - place))]);
  }
  return order;
}

class ModelZooOrder final : public Composed {
 public:
  ModelZooOrder(std::vector<Member> members, uint64_t seed)
      : members_(std::move(members)), seed_(seed) {
    double total = 0;
    for (const Member& member : members_) {
      total += member.weight;
    }
    const double epoch = rows_of_an_epoch(members_);
    for (const Member& member : members_) {
      ends_.push_back((ends_.empty() ? 0 : ends_.back()) +
                      static_cast<int64_t>(epoch * (member.weight / total)));
    }
    if (ends_.back() >= most_permuted_rows) {
      throw Refusal(
          std::format("data.shuffle = \"modelzoo\" takes fewer than {} sequences, and there are "
                      "{}; set it to true",
                      most_permuted_rows, ends_.back()));
    }
  }

  std::optional<int64_t> rows() const override { return ends_.back(); }

  MemberRow locate(int64_t number) const override {
    const int64_t index = index_of(number);
    const auto end = std::ranges::upper_bound(ends_, index);
    return {members_[end - ends_.begin()].rows.get(),
            index - (end == ends_.begin() ? 0 : *std::prev(end))};
  }

  std::optional<int64_t> count_tokens(int64_t /*first*/, int64_t count) const override {
    const std::optional<int64_t> length = members_.front().rows->common_length();
    const bool is_common = std::ranges::all_of(
        members_, [&](const Member& member) { return member.rows->common_length() == length; });
    return length && is_common ? std::optional(count * *length) : std::nullopt;
  }

  std::string fingerprint() const override { return fingerprint_of(members_); }

  bool is_uneven() const override { return any_is_uneven(members_); }

  std::string summary() const override {
    std::string text = std::format("{} sequences in Model Zoo's order", ends_.back());
    for (const Member& member : members_) {
      text += "\n  " + member.rows->summary();
    }
    return text;
  }

 private:
  int64_t index_of(int64_t number) const {
    const int64_t epoch = number / ends_.back();
    const std::scoped_lock lock(mutex_);
    if (!orders_.contains(epoch)) {
      // A step may reach into the next epoch.
      std::erase_if(orders_, [&](const auto& known) { return std::abs(known.first - epoch) > 1; });
      orders_[epoch] = torch_permutation(ends_.back(), seed_ + epoch);
    }
    return orders_[epoch][number % ends_.back()];
  }

  std::vector<Member> members_;
  uint64_t seed_;
  /// Each member owns a run of consecutive indices.
  std::vector<int64_t> ends_;
  mutable std::mutex mutex_;
  mutable std::map<int64_t, std::vector<uint32_t>> orders_;
};

}  // namespace

std::unique_ptr<Dataset> in_model_zoos_order(std::vector<Member> members, uint64_t seed) {
  return std::make_unique<ModelZooOrder>(std::move(members), seed);
}

}  // namespace trainer::data
