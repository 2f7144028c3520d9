#include "weights.h"

#include <format>
#include <map>
#include <utility>

namespace trainer::hf {

const Naming& Naming::of(const sdk::DecoderSpec& decoder) {
  using Part = sdk::DecoderPart;
  static const Naming llama{.body = "model."};
  static const Naming gpt2{.body = "transformer.",
                           .is_conv1d = true,
                           .layers = "h",
                           .table = {{Part::token_embedding, "wte"},
                                     {Part::position_embedding, "wpe"},
                                     {Part::norm_before_attention, "ln_1"},
                                     {Part::query, "attn.c_attn"},
                                     {Part::key, "attn.c_attn"},
                                     {Part::value, "attn.c_attn"},
                                     {Part::attention_output, "attn.c_proj"},
                                     {Part::norm_before_mlp, "ln_2"},
                                     {Part::mlp_up, "mlp.c_fc"},
                                     {Part::mlp_down, "mlp.c_proj"},
                                     {Part::final_norm, "ln_f"}}};
  return decoder.arch.name == "gpt2" ? gpt2 : llama;
}

std::string Naming::name_of(const sdk::DecoderModule& module) const {
  if (module.part == sdk::DecoderPart::head) {
    return module.name;
  }
  const std::string layer = module.layer ? std::format("{}.{}.", layers, *module.layer) : "";
  return body + (table.empty() ? module.name : layer + module.entry_in(table).name);
}

Shape Weight::their_shape() const {
  Shape joined = shape;
  joined[0] *= static_cast<int64_t>(ours.size());
  return is_transposed ? Shape{joined[1], joined[0]} : joined;
}

sdk::TensorMapping Weight::mapping(size_t part, const StatePath& path) const {
  sdk::TensorMapping mapping{.extents = shape, .from = {{"model", ours[part]}}, .to = {path}};
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    mapping.from.axes.push_back({axis});
    mapping.to.start.push_back(axis == 0 ? static_cast<int64_t>(part) * shape[0] : 0);
  }
  mapping.to.axes = mapping.from.axes;
  if (is_transposed) {
    std::swap(mapping.to.axes[0], mapping.to.axes[1]);
    std::swap(mapping.to.start[0], mapping.to.start[1]);
  }
  return mapping;
}

void add_to_ours(sdk::Rearranged& view, const Weight& weight, const StoredArray& array) {
  if (weight.is_plain()) {
    view.add_copy(array, {"model", weight.ours.front()}, array.dtype);
    return;
  }
  for (size_t part = 0; part < weight.ours.size(); ++part) {
    view.add({{"model", weight.ours[part]}, array.dtype, weight.shape},
             {weight.mapping(part, array.path).reversed()});
  }
}

std::vector<Weight> weights_of(const sdk::DecoderSpec& decoder) {
  const Naming& naming = Naming::of(decoder);
  std::vector<Weight> weights;
  std::map<std::string, size_t> places;
  for (const sdk::DecoderModule& module : decoder.modules()) {
    const auto add = [&](const char* suffix, const Shape& shape) -> Weight& {
      const auto [place, is_new] = places.emplace(naming.name_of(module) + suffix, weights.size());
      Weight& weight =
          is_new ? weights.emplace_back(Weight{place->first, {}, shape}) : weights[place->second];
      weight.ours.push_back(module.name + suffix);
      return weight;
    };
    const bool is_norm = module.shape.size() == 1;
    const bool is_conv1d = naming.is_conv1d && module.layer && !is_norm;
    if (!module.is_tied) {
      add(".weight", module.shape).is_transposed = is_conv1d;
    }
    if (module.has_bias || is_conv1d || (naming.is_conv1d && is_norm)) {
      add(".bias", {module.shape[0]}).is_only_theirs = !module.has_bias;
    }
  }
  return weights;
}

}  // namespace trainer::hf
