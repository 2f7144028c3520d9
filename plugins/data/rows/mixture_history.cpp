#include "rows/mixture_history.h"

#include <algorithm>
#include <optional>

#include <nlohmann/json.hpp>

#include <trainer/api/error.h>

#include "rows/turns.h"

namespace trainer::data {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(MixtureHistory::Origin, fingerprint, paths_digest, stream)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(MixtureHistory::Phase, first_row, members, weights, taken)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(MixtureHistory, origins, phases)

namespace {

std::vector<double> shares_of(const std::vector<Ingredient>& ingredients) {
  double total = 0;
  for (const Ingredient& ingredient : ingredients) {
    total += ingredient.weight;
  }
  std::vector<double> shares(ingredients.size());
  std::ranges::transform(ingredients, shares.begin(),
                         [total](const Ingredient& one) { return one.weight / total; });
  return shares;
}

bool is_valid(const MixtureHistory& history) {
  const auto is_count = [](int64_t count) { return count >= 0 && count < int64_t{1} << 62U; };
  const auto is_sound = [&](const MixtureHistory::Phase& phase) {
    return is_count(phase.first_row) && !phase.members.empty() &&
           phase.weights.size() == phase.members.size() &&
           phase.taken.size() <= history.origins.size() &&
           std::ranges::max(phase.members) < phase.taken.size() &&
           std::ranges::min(phase.weights) > 0 && std::ranges::all_of(phase.taken, is_count);
  };
  return !history.phases.empty() && history.phases.front().first_row == 0 &&
         std::ranges::all_of(history.phases, is_sound) &&
         std::ranges::is_sorted(history.phases, {}, &MixtureHistory::Phase::first_row) &&
         std::ranges::all_of(history.origins, [&](const MixtureHistory::Origin& origin) {
           return origin.stream == MixtureHistory::alone || is_count(origin.stream);
         });
}

/// For each ingredient, the origin that it is. Files may have moved, or changed in their place.
std::vector<std::optional<size_t>> match(const std::vector<Ingredient>& ingredients,
                                         const std::vector<MixtureHistory::Origin>& origins) {
  std::vector<std::optional<size_t>> matches(ingredients.size());
  std::vector<bool> is_matched(origins.size());
  for (const auto& [by_content, by_paths] : {std::pair(true, true), {true, false}, {false, true}}) {
    for (size_t index = 0; index < ingredients.size(); ++index) {
      const Ingredient& ingredient = ingredients[index];
      for (size_t origin = 0; origin < origins.size() && !matches[index]; ++origin) {
        if (!is_matched[origin] &&
            (!by_content || origins[origin].fingerprint == ingredient.fingerprint) &&
            (!by_paths || origins[origin].paths_digest == ingredient.paths_digest)) {
          matches[index] = origin;
          is_matched[origin] = true;
        }
      }
    }
  }
  return matches;
}

}  // namespace

MixtureHistory MixtureHistory::beginning_with(const std::vector<Ingredient>& ingredients) {
  MixtureHistory history;
  Phase phase{.weights = shares_of(ingredients), .taken = std::vector<int64_t>(ingredients.size())};
  for (const Ingredient& ingredient : ingredients) {
    phase.members.push_back(history.origins.size());
    history.origins.push_back({ingredient.fingerprint, ingredient.paths_digest,
                               ingredients.size() == 1 ? alone : std::ssize(history.origins)});
  }
  history.phases.push_back(std::move(phase));
  return history;
}

MixtureHistory MixtureHistory::parse(const std::string& text) {
  try {
    if (auto history = nlohmann::json::parse(text).get<MixtureHistory>(); is_valid(history)) {
      return history;
    }
  } catch (const nlohmann::json::exception& error) {
    throw Damage(std::string("the checkpoint's record of data.mix is damaged: ") + error.what());
  }
  throw Damage("the checkpoint's record of data.mix is not valid");
}

std::string MixtureHistory::to_text() const {
  return nlohmann::json(*this).dump();
}

bool MixtureHistory::change_at(int64_t row, const std::vector<Ingredient>& ingredients) {
  Phase next{.first_row = row, .weights = shares_of(ingredients)};
  for (size_t index = 0; const std::optional<size_t> known : match(ingredients, origins)) {
    if (!known) {
      const int64_t stream = std::ranges::max(origins, {}, &Origin::stream).stream + 1;
      origins.push_back({.stream = stream});
    }
    Origin& origin = origins[next.members.emplace_back(known.value_or(origins.size() - 1))];
    origin.fingerprint = ingredients[index].fingerprint;
    origin.paths_digest = ingredients[index++].paths_digest;
  }
  const Phase& last = phases.back();
  if (next.members == last.members && next.weights == last.weights) {
    return false;
  }
  if (row < last.first_row) {
    throw Damage("the checkpoint's record of data.mix goes beyond its position in the data");
  }
  next.taken = last.taken;
  next.taken.resize(origins.size());
  const std::vector<Turns::Span> spans = Turns(last.weights).spans_in(0, row - last.first_row);
  for (size_t member = 0; member < spans.size(); ++member) {
    next.taken[last.members[member]] += spans[member].count;
  }
  phases.push_back(std::move(next));
  return true;
}

}  // namespace trainer::data
