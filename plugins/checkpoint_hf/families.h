// The families of `transformers` that have Llama's form, as data. GPT-2 has code of its own.
#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

#include <trainer/sdk/model/decoder_spec.h>

#include "model_folder.h"

namespace trainer::hf {

/// A module that a family names otherwise than we do. Parts that share a name are one matrix.
struct Rename {
  sdk::DecoderPart part;
  const char* name;
};

struct Family {
  bool has_key(const char* key) const { return defaults.contains(key); }
  bool has_experts() const { return has_key("num_experts_per_tok"); }
  bool has_latent_attention() const { return has_key("kv_lora_rank"); }

  /// Its `model_type`, and its class.
  std::string_view type;
  std::string_view architecture;
  /// Every key of config.json that the family heeds, with the value that it has when absent. Only
  /// these are read and written.
  Json defaults;
  /// Keys of which we compute only this value.
  Json required = Json::object();
  /// What else an export must state to be valid.
  Json stated = Json::object();
  /// Our options that no key decides.
  OptionValues traits;
  std::vector<Rename> renames;
  /// Without `layer_types`, every so-manyth layer has full attention; the key, if there is one,
  /// says how many. With 0, no layer has it if there is a window.
  int64_t full_every = 0;
  const char* full_every_key = nullptr;
  /// Its word for full attention in `layer_types`.
  const char* full_attention = "full_attention";
  /// The embeddings are multiplied by the root of the width.
  bool scales_embeddings = false;
  /// `transformers` 4 scaled the positions only of its layers with full attention. Version 5.9
  /// scales all, so the release that saved a config.json tells which the model was trained with.
  bool had_unscaled_windows = false;
  bool needs_heads_to_divide_width = false;
  /// Its published models name their makers' copy of the code that `transformers` has too.
  bool has_own_code = false;
  /// See `Naming::stacks_experts`.
  bool stacks_experts = false;
  /// Its files have those stacks in gpt-oss's order; see `with_plain_stacks`.
  bool interleaves_experts = false;
  const char* shared_experts = "shared_expert";
};

/// An export takes the first that fits, unless the family that the model came from does.
const std::vector<Family>& families();

/// The language model's own settings, in the config.json of a multimodal model or of any other.
Json text_config_in(const Json& config);
bool is_multimodal(const Json& config);
/// Null for GPT-2, and for what we lack.
const Family* family_of(const Json& config);

}  // namespace trainer::hf
