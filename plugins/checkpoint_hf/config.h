// config.json, as `transformers` 4 and 5 write and read it.
#pragma once

#include <array>
#include <string>
#include <string_view>

#include "decoder.h"
#include "model_folder.h"

namespace trainer::hf {

struct ActivationName {
  std::string_view theirs;
  std::string_view ours;
};

/// The first for each of ours is the one that is written.
constexpr std::array<ActivationName, 10> activation_names{{{"silu", "silu"},
                                                           {"swish", "silu"},
                                                           {"relu", "relu"},
                                                           {"gelu", "gelu"},
                                                           {"gelu_python", "gelu"},
                                                           {"gelu_new", "gelu_tanh"},
                                                           {"gelu_fast", "gelu_tanh"},
                                                           {"gelu_accurate", "gelu_tanh"},
                                                           {"gelu_pytorch_tanh", "gelu_tanh"},
                                                           {"gelu_python_tanh", "gelu_tanh"}}};

/// The model that `transformers` builds from it. Throws a Refusal that names the file `where` and
/// the field, if our decoder would compute anything else.
Decoder read_config(const Json& config, const std::string& where);

/// Without the type of the weights, and the ids of tokens. `origin` is that of the model which this
/// one came from, or empty; its family is kept if it can be. Throws a Refusal if no family fits.
Json config_for(const Decoder& decoder, const Json& origin);

/// The most tokens that its model takes; null if it does not say.
inline Json context_in(const Json& config) {
  return member(config, config.contains("n_positions") ? "n_positions" : "max_position_embeddings");
}

}  // namespace trainer::hf
