// How many tokens a model sees when it generates.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "assembly/assembly.h"

namespace trainer {

/// Makes the sequence length the model's whole context, before the assembly is declared. `stored`
/// are the checkpoint's settings. For a model that was trained from new weights, returns the length
/// that it was trained at, since it knows nothing of the positions beyond.
std::optional<int64_t> use_whole_context(const Assembly& assembly, const Settings& stored);

/// Ends a remedy with the advice to raise the sequence length, if the model can take these tokens.
std::string or_raise_length(const Assembly& assembly, int64_t tokens);

/// Throws a Refusal if a prompt of so many tokens is beyond the sequence length.
void require_room_for_prompt(const Assembly& assembly, int64_t tokens);

/// Returns whether it has warned that this many tokens are more than the model was trained on.
bool warn_of_untrained_positions(int64_t tokens, std::optional<int64_t> trained_length);

}  // namespace trainer
