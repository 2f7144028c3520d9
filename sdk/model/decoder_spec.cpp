#include <trainer/sdk/model/decoder_spec.h>

#include <array>
#include <format>
#include <utility>

#include <trainer/sdk/io/spelling.h>

namespace trainer::sdk {
namespace {

/// Every format stores these, and every checkpoint must state them.
constexpr std::array<std::string_view, 7> size_options{
    "layers", "width", "heads", "kv_heads", "head_dim", "mlp_width", "vocab_size"};

/// The model's other options. They do not change what given weights compute in evaluation.
constexpr std::array<std::string_view, 7> training_options{
    "preset",  "init_std", "embedding_init_std", "output_init_std", "mlp_output_init_std",
    "dropout", "recompute"};

/// Checks the values of a file as the host checks those of a user.
void fill_options(Options& options, const OptionValues& values, const std::string& origin) {
  constexpr std::string_view prefix = "model.";
  if (const auto name = values.find("model.name");
      name != values.end() && name->second != Value("decoder")) {
    throw Refusal(std::format("{} has model.name = {}, and only a decoder can be converted", origin,
                              name->second.to_toml()));
  }
  DecoderSpec::declare_options(options);
  for (const auto& [key, value] : values) {
    if (!key.starts_with(prefix) || key == "model.name" || value.empty()) {
      continue;
    }
    if (const std::string name = key.substr(prefix.size()); options.find(name) != nullptr) {
      options.set(name, value, origin);
    } else if (std::ranges::count(training_options, name) == 0) {
      throw Refusal(std::format("{} has {}, which no layout has a place for", origin, key));
    }
  }
  const auto require = [&](std::string_view name) {
    if (!options.has(name)) {
      throw Refusal(std::format("{} does not tell its model.{}", origin, name));
    }
  };
  require("arch");
  std::ranges::for_each(size_options, require);
}

}  // namespace

DecoderSpec DecoderSpec::from_options(const OptionValues& values, const std::string& origin) {
  Options options("model");
  fill_options(options, values, origin);
  return resolve(options);
}

DecoderSpec DecoderSpec::for_export(const OptionValues& values, std::string_view supported,
                                    std::string_view trouble) {
  Options options("model");
  fill_options(options, values, "the checkpoint");
  DecoderSpec spec = resolve(options);
  const std::vector<std::string> listed = split(supported, ' ');
  for (const Option* option : options.declared()) {
    const std::string& name = option->name();
    const Value& value = options.value(name);
    // False is a choice too, where the default may be true.
    if (value.empty() || (value == Value(false) && option->describe_default().empty()) ||
        std::ranges::count(size_options, name) > 0) {
      continue;
    }
    const bool is_word = value.holds<std::string>();
    const std::string text = is_word ? value.string() : value.to_toml();
    if (std::ranges::count(listed, name + '=' + text) == 0 &&
        (is_word || std::ranges::count(listed, name) == 0)) {
      throw Refusal(std::format("{}: it has no place for model.{} = {}", trouble, name, text));
    }
  }
  return spec;
}

DecoderModules DecoderSpec::layer_modules(int64_t layer) const {
  using enum DecoderPart;
  DecoderModules found;
  const auto add = [&](DecoderPart part, const char* name, Shape shape, bool has_bias) {
    found[part] = {part, layer, std::format("layers.{}.{}", layer, name), std::move(shape),
                   has_bias};
  };
  const bool norm_bias = other_biases && arch.norm == Architecture::Norm::layer;
  add(norm_before_attention, "input_layernorm", {width}, norm_bias);
  add(query, "self_attn.q_proj", {heads * head_dim, width}, qkv_bias);
  add(key, "self_attn.k_proj", {kv_heads * head_dim, width}, qkv_bias);
  add(value, "self_attn.v_proj", {kv_heads * head_dim, width}, qkv_bias);
  if (qk_norm) {
    add(query_norm, "self_attn.q_norm", {head_dim}, false);
    add(key_norm, "self_attn.k_norm", {head_dim}, false);
  }
  add(attention_output, "self_attn.o_proj", {width, heads * head_dim}, other_biases);
  add(norm_before_mlp, "post_attention_layernorm", {width}, norm_bias);
  if (arch.gated_mlp) {
    add(mlp_gate, "mlp.gate_proj", {mlp_width, width}, other_biases);
  }
  add(mlp_up, "mlp.up_proj", {mlp_width, width}, other_biases);
  add(mlp_down, "mlp.down_proj", {width, mlp_width}, other_biases);
  return found;
}

DecoderModules DecoderSpec::outer_modules() const {
  using enum DecoderPart;
  DecoderModules found;
  const auto add = [&](DecoderPart part, const char* name, Shape shape) -> DecoderModule& {
    return found[part] = {part, std::nullopt, name, std::move(shape)};
  };
  add(token_embedding, "embed_tokens", {vocab_size, width});
  if (!arch.rotary) {
    add(position_embedding, "embed_positions", {max_positions.value_or(0), width});
  }
  add(final_norm, "norm", {width}).has_bias =
      other_biases && arch.norm == Architecture::Norm::layer;
  add(head, "lm_head", {vocab_size, width}).is_tied = tie_embeddings;
  return found;
}

std::vector<DecoderModule> DecoderSpec::modules() const {
  std::vector<DecoderModule> all;
  for (const auto& [part, module] : outer_modules()) {
    for (int64_t layer = 0; part == DecoderPart::final_norm && layer < layers; ++layer) {
      for (const auto& entry : layer_modules(layer)) {
        all.push_back(entry.second);
      }
    }
    all.push_back(module);
  }
  return all;
}

}  // namespace trainer::sdk
