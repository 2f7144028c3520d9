#include "generation/context.h"

#include <algorithm>
#include <format>

#include <trainer/api/log.h>
#include <trainer/api/tensor/model.h>

namespace trainer {

std::optional<int64_t> use_whole_context(const Assembly& assembly, const Settings& stored) {
  // A model may fill a table for all its positions, however few of them a text takes.
  constexpr int64_t longest_by_default = 1 << 20;
  const Value length = value_in(stored, "data.sequence_length");
  const auto trained = length.holds<int64_t>() ? std::optional(length.integer()) : std::nullopt;
  if (const std::optional<int64_t> context = assembly.model().longest_default_sequence(trained)) {
    assembly.configuration().core("data").set(
        "sequence_length", std::min(*context, longest_by_default), "the model's context");
  }
  // Only a run's own record has its seed.
  const bool began_anew =
      setting_of(stored, "run.seed") != nullptr && setting_of(stored, "run.init_from") == nullptr;
  return began_anew ? trained : std::nullopt;
}

std::string or_raise_length(const Assembly& assembly, int64_t tokens) {
  return assembly.model().longest_default_sequence(tokens).value_or(tokens) >= tokens
             ? ", or raise --data.sequence_length"
             : "";
}

void require_room_for_prompt(const Assembly& assembly, int64_t tokens) {
  if (tokens > assembly.sequence_length()) {
    throw Refusal(
        std::format("the prompt has {} tokens, and the model sees at most {}; shorten it{}", tokens,
                    assembly.sequence_length(), or_raise_length(assembly, tokens)));
  }
}

bool warn_of_untrained_positions(int64_t tokens, std::optional<int64_t> trained_length) {
  if (tokens <= trained_length.value_or(tokens)) {
    return false;
  }
  log::warning(std::format(
      "the model sees all {} tokens, but was trained on at most {} at once, so it may write badly",
      tokens, *trained_length));
  return true;
}

}  // namespace trainer
