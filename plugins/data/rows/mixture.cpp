#include "rows/mixture.h"

#include <algorithm>
#include <cmath>
#include <format>
#include <map>
#include <mutex>
#include <utility>

#include <trainer/api/error.h>
#include <trainer/api/random.h>
#include <trainer/sdk/io/checksum.h>

#include "rows/turns.h"

namespace trainer::data {
namespace {

class Mixture final : public Composed {
 public:
  Mixture(std::vector<Member> members, std::shared_ptr<const MixtureHistory> history,
          std::optional<uint64_t> shuffle_key)
      : members_(std::move(members)),
        history_(std::move(history)),
        shuffle_key_(shuffle_key),
        turns_(history_->phases.back().weights) {
    for (size_t member = 0; member < members_.size(); ++member) {
      members_[member].weight = history_->phases.back().weights[member];
      if (turns_.is_idle(member)) {
        throw Refusal(std::format(
            "data.mix: {} has under a millionth of the weight, and would never be read; raise it",
            members_[member].name));
      }
    }
  }

  std::optional<int64_t> rows() const override { return std::llround(rows_of_an_epoch(members_)); }

  MemberRow locate(int64_t number) const override {
    const std::vector<Phase>& phases = history_->phases;
    const Phase& phase =
        *std::prev(std::ranges::upper_bound(phases, number, {}, &Phase::first_row));
    const Turns::Turn turn = turns_of(phase).at(number - phase.first_row);
    const size_t origin = phase.members[turn.member];
    const std::vector<size_t>& present = phases.back().members;
    const auto member = std::ranges::find(present, origin);
    if (member == present.end()) {
      throw Refusal(std::format(
          "sequence {} came from a source that the run no longer has; name it in data.mix again",
          number));
    }
    return {members_[member - present.begin()].rows.get(), phase.taken[origin] + turn.number,
            key_of(origin)};
  }

  std::optional<int64_t> count_tokens(int64_t first, int64_t count) const override {
    const Phase& phase = history_->phases.back();
    if (first < phase.first_row) {
      return std::nullopt;
    }
    const std::vector<Turns::Span> spans = turns_.spans_in(first - phase.first_row, count);
    int64_t tokens = 0;
    for (size_t member = 0; member < members_.size(); ++member) {
      const size_t origin = phase.members[member];
      const std::optional<int64_t> its_tokens = members_[member].rows->count_shuffled(
          phase.taken[origin] + spans[member].first, spans[member].count, key_of(origin));
      if (!its_tokens) {
        return std::nullopt;
      }
      tokens += *its_tokens;
    }
    return tokens;
  }

  std::string fingerprint() const override {
    return members_.size() == 1 ? members_[0].rows->fingerprint() : fingerprint_of(members_);
  }

  bool is_uneven() const override { return any_is_uneven(members_); }

  std::string summary() const override {
    if (members_.size() == 1) {
      return members_[0].rows->summary();
    }
    std::string text = std::format("a mixture, with {} sequences in an epoch", *rows());
    for (const Member& member : members_) {
      text += std::format("\n  {:.3g}% {}", 100 * member.weight, member.rows->summary());
    }
    return text;
  }

 private:
  using Phase = MixtureHistory::Phase;

  std::optional<uint64_t> key_of(size_t origin) const {
    const int64_t stream = history_->origins[origin].stream;
    return shuffle_key_ && stream != MixtureHistory::alone
               ? std::optional(random::derive(*shuffle_key_, stream))
               : shuffle_key_;
  }

  /// Training reads only the last phase, and `trainer data show` any.
  const Turns& turns_of(const Phase& phase) const {
    if (&phase == &history_->phases.back()) {
      return turns_;
    }
    const std::scoped_lock lock(mutex_);
    return earlier_turns_.try_emplace(phase.weights, phase.weights).first->second;
  }

  std::vector<Member> members_;
  std::shared_ptr<const MixtureHistory> history_;
  std::optional<uint64_t> shuffle_key_;
  Turns turns_;
  mutable std::mutex mutex_;
  mutable std::map<std::vector<double>, Turns> earlier_turns_;
};

class Parts final : public Composed {
 public:
  explicit Parts(std::vector<Member> members) : members_(std::move(members)) {}

  std::optional<int64_t> rows() const override {
    int64_t rows = 0;
    for (const Member& member : members_) {
      rows += *member.rows->rows();
    }
    return rows;
  }

  MemberRow locate(int64_t number) const override {
    number %= *rows();
    auto member = members_.begin();
    for (; number >= member->rows->rows(); ++member) {
      number -= *member->rows->rows();
    }
    return {member->rows.get(), number};
  }

  std::string fingerprint() const override { return fingerprint_of(members_); }

  bool is_uneven() const override { return any_is_uneven(members_); }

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

std::unique_ptr<Dataset> mixture_of(std::vector<Member> members,
                                    std::shared_ptr<const MixtureHistory> history,
                                    std::optional<uint64_t> shuffle_key) {
  return std::make_unique<Mixture>(std::move(members), std::move(history), shuffle_key);
}

std::unique_ptr<Dataset> parts_of(std::vector<Member> members) {
  return std::make_unique<Parts>(std::move(members));
}

}  // namespace trainer::data
