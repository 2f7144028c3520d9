// What to say to people who type the names of TRL, `transformers`, Axolotl or torchtitan.
// Each function returns a remedy, or nothing for a name that it does not know.
#pragma once

#include <string>
#include <string_view>

namespace trainer {

/// For a key of a file or of an override, with any sections that it was given.
std::string advice_for_key(std::string_view key);
/// For a flag with no section, such as `--learning_rate`.
std::string advice_for_training_flag(std::string_view flag);
std::string advice_for_generation_flag(std::string_view flag);
std::string advice_for_command(std::string_view word);

}  // namespace trainer
