// Finds the architecture of llama.cpp that computes what our decoder does.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include <trainer/sdk/model/decoder_spec.h>

namespace trainer::gguf {

struct Architecture {
  bool is(std::string_view other) const { return name == other; }

  const char* name;
  /// The features that a model must have, and those that it may have, divided by spaces. Each is
  /// `OPTION` or `OPTION=VALUE` of `[model]`, where that differs from a plain Llama's.
  std::string needs;
  std::string allows;
  /// A model with this feature is of the architecture's own family, though others may fit it too.
  std::string mark;
  /// The channels that rotate together are neighbours, and not in the two halves of a head.
  bool rotates_neighbours = false;
  /// It cannot use the embeddings as its head.
  bool needs_head = false;
  /// Whether it has layers with a sliding window, and whether their positions are scaled too.
  enum class Windows { none, scaled, unscaled } windows = Windows::none;
};

struct Model {
  /// `options` are as a ModelExporter gets them. Throws a Refusal if no architecture fits.
  explicit Model(const OptionValues& options);

  sdk::DecoderSpec spec;
  const Architecture* architecture = nullptr;
  /// The longest sequence on which llama.cpp computes the same.
  int64_t context = 0;
  /// Each so-manyth layer has full attention, and the others a window or a gated delta rule; 0 if
  /// none has it. Empty if llama.cpp gives all layers full attention.
  std::optional<int64_t> full_every;
  /// What the architecture does not multiply by itself, and so goes into the weights.
  sdk::Multipliers folded;
};

}  // namespace trainer::gguf
