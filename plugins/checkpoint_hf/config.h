// config.json, as `transformers` 4 and 5 write and read it.
#pragma once

#include <array>
#include <string>
#include <string_view>

#include <trainer/sdk/model/decoder_spec.h>

#include "families.h"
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

struct DeltaKey {
  const char* theirs;
  const char* ours;
  int64_t sdk::DeltaSizes::* field;
};

constexpr std::array<DeltaKey, 5> delta_keys{
    {{"linear_num_key_heads", "model.delta.key_heads", &sdk::DeltaSizes::key_heads},
     {"linear_num_value_heads", "model.delta.value_heads", &sdk::DeltaSizes::value_heads},
     {"linear_key_head_dim", "model.delta.key_dim", &sdk::DeltaSizes::key_dim},
     {"linear_value_head_dim", "model.delta.value_dim", &sdk::DeltaSizes::value_dim},
     {"linear_conv_kernel_dim", "model.delta.convolution_width",
      &sdk::DeltaSizes::convolution_width}}};

/// Our options for the model that `transformers` builds from it. Throws a Refusal that names the
/// file `where` and the field, if our decoder would compute anything else.
OptionValues read_config(const Json& config, const std::string& where);

/// Throws a Refusal which says that no Hugging Face model can be written, and why.
[[noreturn]] void refuse_export(const std::string& cause);

/// The decoder of a checkpoint with these options.
sdk::DecoderSpec spec_to_export(OptionValues options);

struct WrittenConfig {
  /// The language model's config.json, except for the type of the weights and the ids of tokens.
  Json config;
  /// What the weights must be multiplied by, where the family has other multipliers than ours.
  /// `scores` has a value.
  sdk::Multipliers folded;
};

/// `options` are those of `decoder`. `origin` is the config.json of the model that this one came
/// from, or empty; its family and its other fields are kept if they can be. Throws a Refusal if no
/// family fits.
WrittenConfig config_for(const sdk::DecoderSpec& decoder, const OptionValues& options,
                         const Json& origin);

/// The longest sequence that a config.json allows; null if it does not say.
inline Json context_in(const Json& config) {
  return member(text_config_in(config),
                config.contains("n_positions") ? "n_positions" : "max_position_embeddings");
}

}  // namespace trainer::hf
