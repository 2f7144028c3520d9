// Where each section of a Model Zoo configuration is, in the flat layout and in the Trainer's.
#pragma once

#include <string>
#include <vector>

#include <trainer/sdk/import/config_translation.h>

namespace trainer::mdl::modelzoo {

using sdk::ConfigTranslation;

// The reasons that we give for ignoring a key.
inline constexpr const char* for_their_cluster = "They tune Cerebras' hardware and cluster";
inline constexpr const char* for_their_logs = "They choose what is logged, and where";
inline constexpr const char* idle_there = "Model Zoo ignores them in this configuration";

/// Each prefix ends in a dot.
struct Sections {
  explicit Sections(const ConfigTranslation& books);

  /// The key in the flat layout, or that below the Trainer's `init`.
  std::string either(const std::string& flat, const std::string& in_trainer) const {
    return is_flat ? flat : init + in_trainer;
  }
  /// The key in the flat layout, or that of the callback's argument.
  std::string either(const std::string& flat, const std::string& callback,
                     const std::string& argument) const {
    return is_flat ? flat : this->callback(callback) + argument;
  }
  /// The prefix of a callback's arguments. No key has it if the callback is not used.
  std::string callback(const std::string& name) const;
  bool has_callback(const std::string& name) const;

  bool is_flat = true;
  /// Empty in the flat layout.
  std::string trainer;
  std::string init;
  std::string model = "model.";
  std::string optimizer = "optimizer.";
  /// The optimizer's class, in the Trainer's layout.
  std::string optimizer_class;
  std::string training_data = "train_input.";
  std::string evaluation_data = "eval_input.";
  /// The prefixes of the callbacks' arguments, in their order.
  std::vector<std::string> callbacks;
};

/// Returns the key of each entry, where `key` may hold one mapping or a list of them.
std::vector<std::string> entries_of(const ConfigTranslation& books, const std::string& key);

}  // namespace trainer::mdl::modelzoo
