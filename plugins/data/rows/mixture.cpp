#include <algorithm>
#include <cmath>
#include <format>
#include <queue>
#include <utility>

#include <trainer/api/error.h>
#include <trainer/sdk/io/checksum.h>

#include "rows/datasets.h"

namespace trainer::data {
namespace {

/// The members take turns in a pattern that repeats, so that any row is found at once. Stored runs
/// depend on that pattern.
class Mixture final : public Dataset {
 public:
  explicit Mixture(std::vector<Member> members)
      : members_(std::move(members)), turns_(members_.size()) {
    double total = 0;
    for (const Member& member : members_) {
      total += member.weight;
    }
    for (Member& member : members_) {
      member.weight /= total;
    }
    deal();
  }

  std::optional<int64_t> rows() const override { return std::llround(rows_of_an_epoch(members_)); }

  void read(int64_t number, const Row& row) const override {
    const auto [member, turn] = pattern_[number % period];
    members_[member].rows->read((number / period * turns_[member]) + turn, row);
  }

  std::string fingerprint() const override { return fingerprint_of(members_); }

  std::string summary() const override {
    std::string text = std::format("a mixture, with {} rows in an epoch", *rows());
    for (const Member& member : members_) {
      text += std::format("\n  {:.3g}% {}", 100 * member.weight, member.rows->summary());
    }
    return text;
  }

 private:
  /// Every number up to 16 divides it, so simple ratios are exact.
  static constexpr int64_t period = 720'720;

  struct Turn {
    int32_t member;
    /// Of that member within the period.
    int32_t number;
  };

  /// A member's turn n is due when the mixture has given (n + 1/2) / weight rows.
  void deal() {
    using Due = std::pair<double, int32_t>;
    std::priority_queue<Due, std::vector<Due>, std::greater<>> next;
    const auto queue = [&](int32_t member) {
      next.emplace((turns_[member] + 0.5) / members_[member].weight, member);
    };
    for (int32_t member = 0; member < std::ssize(members_); ++member) {
      queue(member);
    }
    pattern_.reserve(period);
    while (std::ssize(pattern_) < period) {
      const int32_t member = next.top().second;
      next.pop();
      pattern_.push_back({member, turns_[member]++});
      queue(member);
    }
    if (const auto idle = std::ranges::find(turns_, 0); idle != turns_.end()) {
      throw Refusal(std::format(
          "data.mix: {} has under a millionth of the weight, and would never be read; raise it",
          members_[idle - turns_.begin()].name));
    }
  }

  std::vector<Member> members_;
  /// Of each member in a period.
  std::vector<int32_t> turns_;
  std::vector<Turn> pattern_;
};

class Parts final : public Dataset {
 public:
  explicit Parts(std::vector<Member> members) : members_(std::move(members)) {}

  std::optional<int64_t> rows() const override {
    int64_t rows = 0;
    for (const Member& member : members_) {
      rows += *member.rows->rows();
    }
    return rows;
  }

  void read(int64_t number, const Row& row) const override {
    number %= *rows();
    auto member = members_.begin();
    for (; number >= member->rows->rows(); ++member) {
      number -= *member->rows->rows();
    }
    member->rows->read(number, row);
  }

  std::string fingerprint() const override { return fingerprint_of(members_); }

  std::string summary() const override {
    std::string text = std::format("{} sets", members_.size());
    for (const Member& member : members_) {
      text += std::format("\n  {}: {}", member.name, member.rows->summary());
    }
    return text;
  }

  std::vector<DatasetPart> parts() const override {
    std::vector<DatasetPart> parts;
    parts.reserve(members_.size());
    for (const Member& member : members_) {
      parts.push_back({member.name, *member.rows->rows()});
    }
    return parts;
  }

 private:
  std::vector<Member> members_;
};

}  // namespace

std::string fingerprint_of(const std::vector<Member>& members) {
  sdk::Hasher hasher;
  for (const Member& member : members) {
    hasher.update(member.rows->fingerprint() + '\n');
  }
  return hasher.hex_digest();
}

double rows_of_an_epoch(const std::vector<Member>& members) {
  constexpr double minor_share = 0.05;
  double total = 0;
  for (const Member& member : members) {
    total += member.weight;
  }
  const auto is_minor = [&](const Member& member) { return member.weight / total <= minor_share; };
  const bool are_all_minor = std::ranges::all_of(members, is_minor);
  double rows = 0;
  for (const Member& member : members) {
    if (are_all_minor || !is_minor(member)) {
      rows = std::max(rows, static_cast<double>(*member.rows->rows()) / (member.weight / total));
    }
  }
  return rows;
}

std::unique_ptr<Dataset> mixture_of(std::vector<Member> members) {
  return std::make_unique<Mixture>(std::move(members));
}

std::unique_ptr<Dataset> parts_of(std::vector<Member> members) {
  return std::make_unique<Parts>(std::move(members));
}

}  // namespace trainer::data
