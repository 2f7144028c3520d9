#include "decoder.h"

#include <algorithm>
#include <cmath>
#include <format>
#include <type_traits>
#include <utility>

#include <trainer/api/error.h>

namespace trainer::hf {
namespace {

/// The options of [model] that have not been asked for yet. They come from a checkpoint, unchecked.
class UnreadOptions {
 public:
  explicit UnreadOptions(const OptionValues& options) {
    for (const auto& [key, value] : options) {
      if (key.starts_with(prefix) && !value.empty()) {
        left_[key.substr(prefix.size())] = value;
      }
    }
  }

  Value take(const std::string& name) {
    const auto found = left_.extract(name);
    return found ? found.mapped() : Value();
  }

  template <class T>
  std::optional<T> take_as(const std::string& name) {
    const Value value = take(name);
    if (value.empty()) {
      return std::nullopt;
    }
    if constexpr (std::is_same_v<T, double>) {
      if ((value.holds<double>() || value.holds<int64_t>()) && std::isfinite(value.real()) &&
          value.real() >= 0) {
        return value.real();
      }
    } else if (value.holds<T>()) {
      if constexpr (std::is_same_v<T, bool>) {
        return value.boolean();
      } else if constexpr (std::is_same_v<T, std::string>) {
        return value.string();
      } else if (value.integer() >= 1 && value.integer() <= most_of_an_extent) {
        return value.integer();
      }
    }
    refuse_export(std::format("model.{} cannot be {}", name, value.to_toml()));
  }

  template <class T>
  T require(const std::string& name) {
    const std::optional<T> value = take_as<T>(name);
    if (!value) {
      refuse_export(std::format("it does not tell its model.{}", name));
    }
    return *value;
  }

  /// An option that the decoder has gained since would change what it computes.
  void refuse_rest() const {
    if (!left_.empty()) {
      refuse_export(std::format("no family has a counterpart of model.{}", left_.begin()->first));
    }
  }

 private:
  static constexpr std::string_view prefix = "model.";
  OptionValues left_;
};

std::optional<RopeScaling> scaling_in(UnreadOptions& options) {
  const auto type = options.take_as<std::string>("rope_scaling.type");
  if (!type) {
    return std::nullopt;
  }
  RopeScaling scaling{*type, options.require<double>("rope_scaling.factor")};
  if (type == "llama3") {
    scaling.low_freq_factor = options.require<double>("rope_scaling.low_freq_factor");
    scaling.high_freq_factor = options.require<double>("rope_scaling.high_freq_factor");
    scaling.original_max_positions =
        options.require<int64_t>("rope_scaling.original_max_positions");
  } else if (type != "linear") {
    refuse_export("no family has a counterpart of model.rope_scaling.type = " + *type);
  }
  return scaling;
}

sdk::Multipliers multipliers_in(UnreadOptions& options, const Decoder& decoder) {
  OptionValues given;
  for (const char* name :
       {"score_scale", "logit_scale", "mup.base_width", "mup.base_mlp_width",
        "mup.embeddings_scale", "mup.output_logits_alpha", "mup.attention_logits_alpha"}) {
    if (const auto number = options.take_as<double>(name)) {
      given[name] = *number;
    }
  }
  for (const char* name : {"mup.scale_output_logits_by_d", "mup.scale_qk_dot_by_d"}) {
    if (const auto flag = options.take_as<bool>(name)) {
      given[name] = *flag;
    }
  }
  return sdk::Multipliers::from([&](const std::string& name) { return given[name]; }, decoder.width,
                                decoder.head_dim);
}

}  // namespace

void refuse_export(const std::string& cause) {
  throw Refusal("the checkpoint cannot be written as a Hugging Face model: " + cause);
}

// What another program's layout leaves untold has the decoder's default.
Decoder Decoder::from_options(const OptionValues& options) {
  constexpr int64_t usual_positions = 2048;
  UnreadOptions model(options);
  if (const auto name = model.take_as<std::string>("name"); name && name != "decoder") {
    refuse_export(std::format("its model.name is {}, and only a decoder can be", *name));
  }
  for (const char* idle : {"preset", "init_std", "embedding_init_std", "output_init_std",
                           "mlp_output_init_std", "recompute"}) {
    model.take(idle);
  }
  Decoder decoder{.is_llama = model.require<std::string>("arch") == "llama",
                  .layers = model.require<int64_t>("layers"),
                  .width = model.require<int64_t>("width"),
                  .heads = model.require<int64_t>("heads"),
                  .kv_heads = model.require<int64_t>("kv_heads"),
                  .head_dim = model.require<int64_t>("head_dim"),
                  .mlp_width = model.require<int64_t>("mlp_width"),
                  .vocab_size = model.require<int64_t>("vocab_size")};
  if (decoder.layers > most_of_a_count) {
    refuse_export(std::format("model.layers cannot be {}", decoder.layers));
  }
  const auto rows = options.find("data.sequence_length");
  const bool tells_rows = rows != options.end() && rows->second.holds<int64_t>();
  decoder.max_positions = model.take_as<int64_t>("max_positions")
                              .value_or(tells_rows ? rows->second.integer() : usual_positions);
  const Value bias = model.take("bias");
  decoder.other_biases = bias.empty() ? !decoder.is_llama : bias == Value(true);
  decoder.qkv_bias = decoder.other_biases || bias == Value("qkv");
  decoder.is_tied = model.take_as<bool>("tie_embeddings").value_or(true);
  decoder.qk_norm = model.take_as<bool>("qk_norm").value_or(false);
  decoder.activation =
      model.take_as<std::string>("activation").value_or(decoder.is_llama ? "silu" : "gelu_tanh");
  decoder.norm_eps = model.take_as<double>("norm_eps").value_or(1e-5);
  decoder.rope_theta = model.take_as<double>("rope_theta").value_or(10000);
  decoder.rope_scaling = scaling_in(model);
  decoder.sliding_window = model.take_as<int64_t>("sliding_window");
  decoder.dropout = model.take_as<double>("dropout");
  decoder.multipliers = multipliers_in(model, decoder);
  model.refuse_rest();
  return decoder;
}

OptionValues Decoder::options() const {
  OptionValues options{{"model.arch", is_llama ? "llama" : "gpt2"},
                       {"model.layers", layers},
                       {"model.width", width},
                       {"model.heads", heads},
                       {"model.kv_heads", kv_heads},
                       {"model.head_dim", head_dim},
                       {"model.mlp_width", mlp_width},
                       {"model.vocab_size", vocab_size},
                       {"model.max_positions", max_positions},
                       {"model.bias", qkv_bias == other_biases ? Value(qkv_bias) : Value("qkv")},
                       {"model.tie_embeddings", is_tied},
                       {"model.activation", activation},
                       {"model.norm_eps", norm_eps}};
  if (is_llama) {
    options["model.rope_theta"] = rope_theta;
  }
  if (qk_norm) {
    options["model.qk_norm"] = true;
  }
  if (sliding_window) {
    options["model.sliding_window"] = *sliding_window;
  }
  if (rope_scaling) {
    options["model.rope_scaling.type"] = rope_scaling->type;
    options["model.rope_scaling.factor"] = rope_scaling->factor;
  }
  if (rope_scaling && rope_scaling->type == "llama3") {
    options["model.rope_scaling.low_freq_factor"] = rope_scaling->low_freq_factor;
    options["model.rope_scaling.high_freq_factor"] = rope_scaling->high_freq_factor;
    options["model.rope_scaling.original_max_positions"] = rope_scaling->original_max_positions;
  }
  return options;
}

}  // namespace trainer::hf
