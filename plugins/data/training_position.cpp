#include "training_position.h"

#include <format>
#include <utility>

#include <trainer/api/error.h>
#include <trainer/sdk/io/checksum.h>

namespace trainer::data {
namespace {

constexpr const char* history_key = "mixture";

std::string digest_of_paths(const Value& paths) {
  return sdk::Hasher()
      .update((paths.holds<Value::List>() ? paths : Value(Value::List{paths})).to_toml())
      .hex_digest();
}

/// Without their fingerprints.
std::vector<Ingredient> ingredients_in(const std::map<std::string, Value>& options) {
  if (options.contains("data.train")) {
    return {{.paths_digest = digest_of_paths(options.at("data.train"))}};
  }
  std::vector<Ingredient> ingredients;
  for (int index = 0; options.contains(std::format("data.mix.{}.train", index)); ++index) {
    const auto stated = options.find(std::format("data.mix.{}.weight", index));
    if (const double weight = stated == options.end() ? 1 : stated->second.real(); weight > 0) {
      ingredients.push_back(
          {.paths_digest = digest_of_paths(options.at(std::format("data.mix.{}.train", index))),
           .weight = weight});
    }
  }
  return ingredients;
}

}  // namespace

std::shared_ptr<const MixtureHistory> TrainingPosition::begin(const std::vector<Source>& sources,
                                                              const std::vector<Member>& members,
                                                              bool can_change) {
  ingredients_.clear();
  for (size_t index = 0; index < sources.size(); ++index) {
    const std::vector<std::string>& entries = sources[index].selection.entries;
    ingredients_.push_back({members[index].rows->fingerprint(),
                            digest_of_paths(Value::List(entries.begin(), entries.end())),
                            sources[index].weight});
  }
  fingerprint_ = fingerprint_of(members);
  can_change_ = can_change;
  history_ = std::make_shared<MixtureHistory>(MixtureHistory::beginning_with(ingredients_));
  return history_;
}

StateScalars TrainingPosition::save_state() const {
  if (!history_ || history_->is_plain()) {
    return {};
  }
  return {{{history_key}, history_->to_text()}};
}

void TrainingPosition::restore_state(const StateScalars& scalars) {
  if (const auto found = scalars.find({history_key}); found != scalars.end()) {
    restored_ =
        MixtureHistory::parse(found->second.holds<std::string>() ? found->second.string() : "");
  }
}

std::optional<MixtureHistory> TrainingPosition::history_told_by(
    const DataPosition& position) const {
  std::vector<Ingredient> before = ingredients_in(position.options);
  // A single source that replaces another continues at that one's position.
  if (before.empty() || (before.size() == 1 && ingredients_.size() == 1)) {
    return std::nullopt;
  }
  if (before.size() == 1) {
    before[0].fingerprint = position.fingerprint;
  } else if (position.fingerprint == fingerprint_ && before.size() == ingredients_.size()) {
    for (size_t index = 0; index < before.size(); ++index) {
      before[index].fingerprint = ingredients_[index].fingerprint;
    }
  }
  return MixtureHistory::beginning_with(before);
}

// The result depends on the state and the options alone, so it is the same after a rollback as
// after a kill and a new start from that state.
void TrainingPosition::continue_from(const DataPosition& position) {
  std::optional<MixtureHistory> history = std::exchange(restored_, std::nullopt);
  if (!history_) {
    return;
  }
  if (!history) {
    history = history_told_by(position);
  }
  if (!history || position.next_row == 0) {
    *history_ = MixtureHistory::beginning_with(ingredients_);
    return;
  }
  if (history->change_at(position.next_row, ingredients_) && !can_change_) {
    throw Refusal(
        "data.mix has changed, and Model Zoo's order (data.shuffle) cannot continue each source "
        "where it was; undo the change, or begin another run with run.init_from and without the "
        "state 'data'");
  }
  *history_ = std::move(*history);
}

}  // namespace trainer::data
