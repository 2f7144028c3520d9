// The fields of config.json that describe a mixture of experts.
#pragma once

#include "config_fields.h"
#include "families.h"

namespace trainer::hf {

/// DeepSeek's files have so many more layers after the model's own, which `transformers` skips too.
constexpr const char* further_layers_key = "num_nextn_predict_layers";

/// These two are for a family that has experts. `options` has the number of layers.
void read_experts(const ConfigFields& config, const Family& family, OptionValues& options);
void write_experts(const sdk::DecoderSpec& decoder, const Family& family, Json& config);

}  // namespace trainer::hf
