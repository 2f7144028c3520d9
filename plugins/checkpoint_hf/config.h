// config.json, as `transformers` 4 and 5 write and read it.
#pragma once

#include <array>
#include <string>
#include <string_view>

#include <trainer/sdk/model/decoder_spec.h>

#include "model_folder.h"

namespace trainer::hf {

struct ActivationName {
  std::string_view theirs;
  std::string_view ours;
};

/// Where several of their names mean one activation, the first is the one that we write.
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

/// Our options for the model that `transformers` builds from it. Throws a Refusal that names the
/// file `where` and the field, if our decoder would compute anything else.
OptionValues read_config(const Json& config, const std::string& where);

/// Throws a Refusal which says that no Hugging Face model can be written, and why.
[[noreturn]] void refuse_export(const std::string& cause);

/// The decoder of a checkpoint with these options. Refuses features that no family has.
sdk::DecoderSpec spec_to_export(OptionValues options);

/// The config.json, except for the type of the weights and the ids of tokens. `dropout` may be
/// empty. `origin` is the config.json of the model that this one came from, or empty; its family is
/// kept if it can be. Throws a Refusal if no family fits.
Json config_for(const sdk::DecoderSpec& decoder, const Value& dropout, const Json& origin);

/// The longest sequence that a config.json allows; null if it does not say.
inline Json context_in(const Json& config) {
  return member(config, config.contains("n_positions") ? "n_positions" : "max_position_embeddings");
}

}  // namespace trainer::hf
