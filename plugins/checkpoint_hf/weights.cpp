#include "weights.h"

#include <algorithm>
#include <format>
#include <map>
#include <utility>

namespace trainer::hf {
namespace {

void add_single_experts(const sdk::DecoderModule& module, const std::string& name,
                        std::vector<Weight>& weights) {
  const size_t last = name.rfind('.');
  for (int64_t expert = 0; expert < module.shape[0]; ++expert) {
    weights.push_back(
        {.theirs = std::format("{}.{}{}.weight", name.substr(0, last), expert, name.substr(last)),
         .ours = {{module.weight_name(), module.shape}},
         .expert = expert});
  }
}

}  // namespace

Naming Naming::of(const Json& config) {
  using Part = sdk::DecoderPart;
  if (const Family* family = family_of(config)) {
    const bool has_more = hf::is_multimodal(config);
    return {.body = has_more ? "model.language_model." : "model.",
            .renames = family->renames,
            .is_multimodal = has_more,
            .stacks_experts = family->stacks_experts,
            .shared_experts = family->shared_experts};
  }
  return {.body = "transformer.",
          .layers = "h",
          .renames = {{Part::token_embedding, "wte"},
                      {Part::position_embedding, "wpe"},
                      {Part::norm_before_attention, "ln_1"},
                      {Part::query, "attn.c_attn"},
                      {Part::key, "attn.c_attn"},
                      {Part::value, "attn.c_attn"},
                      {Part::attention_output, "attn.c_proj"},
                      {Part::norm_before_mlp, "ln_2"},
                      {Part::mlp_up, "mlp.c_fc"},
                      {Part::mlp_down, "mlp.c_proj"},
                      {Part::final_norm, "ln_f"}},
          .is_conv1d = true};
}

Naming Naming::as_in(const std::vector<StoredArray>& tensors, std::string_view skipped) const {
  Naming found = *this;
  for (const StoredArray& tensor : tensors) {
    const std::string& stored = tensor.path.front();
    const std::string name = stored.substr(stored.starts_with(skipped) ? skipped.size() : 0);
    if (!name.starts_with("mtp.") && name.find(".mlp.experts.") != std::string::npos) {
      found.stacks_experts = !name.ends_with(".weight");
      // Mixtral has names of its own only where it was saved in its published form.
      std::erase_if(found.renames, [](const Rename& rename) {
        return std::string_view(rename.name).starts_with("block_sparse_moe.");
      });
    }
    const bool is_inner = name.find("language_model.") != std::string::npos;
    if (const size_t end = name.find("layers."); end != std::string::npos) {
      // Qwen3.5 also loads as a language model alone, whose adapters then have the plain names.
      const bool is_plain = is_multimodal && name.starts_with("model.layers.");
      found.body = is_inner || is_plain ? name.substr(0, end) : found.body;
    } else if (const size_t start = name.find("lm_head."); is_inner && start != std::string::npos) {
      found.head = name.substr(0, start) + "lm_head";
    }
  }
  return found;
}

std::string Naming::name_of(const sdk::DecoderModule& module) const {
  if (module.part == sdk::DecoderPart::head) {
    return head;
  }
  constexpr std::string_view shared = ".shared_expert.";
  if (const size_t start = module.name.find(shared); start != std::string::npos) {
    return body + std::string(module.name).replace(start + 1, shared.size() - 2, shared_experts);
  }
  const auto renamed = std::ranges::find(renames, module.part, &Rename::part);
  const std::string layer = module.layer ? std::format("{}.{}.", layers, *module.layer) : "";
  return body + (renamed == renames.end() ? module.name : layer + renamed->name);
}

bool Naming::is_carried(const std::string& tensor) const {
  // Qwen3.5 has layers that predict further tokens, which `transformers` does not load either.
  return tensor.starts_with("mtp.") ||
         (is_multimodal && !tensor.starts_with(body) && tensor != head_weight());
}

Shape Weight::their_shape() const {
  Shape joined = ours.front().shape;
  if (expert) {
    return {joined[1], joined[2]};
  }
  for (size_t part = 1; part < ours.size(); ++part) {
    joined[axis] += ours[part].shape[axis];
  }
  return is_transposed ? Shape{joined[1], joined[0]} : joined;
}

sdk::TensorMapping Weight::mapping(size_t part, const StatePath& path) const {
  const auto& [name, shape] = ours[part];
  if (expert) {
    sdk::TensorMapping mapping{
        .extents = their_shape(), .from = {{"model", name}, {}, {*expert, 0, 0}}, .to = {path}};
    mapping.from.axes.assign(1, {});
    for (const size_t index : {0, 1}) {
      mapping.from.axes.push_back({index});
      mapping.to.axes.push_back({index});
    }
    return mapping;
  }
  sdk::TensorMapping mapping{
      .extents = shape, .from = {{"model", name}}, .to = {path, {}, Shape(shape.size(), 0)}};
  for (size_t index = 0; index < shape.size(); ++index) {
    mapping.from.axes.push_back({index});
  }
  for (size_t earlier = 0; earlier < part; ++earlier) {
    mapping.to.start[axis] += ours[earlier].shape[axis];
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
    view.add_copy(array, {"model", weight.ours.front().name}, array.dtype);
    return;
  }
  for (size_t part = 0; part < weight.ours.size(); ++part) {
    view.add({{"model", weight.ours[part].name}, array.dtype, weight.ours[part].shape},
             {weight.mapping(part, array.path).reversed()});
  }
}

std::vector<Weight> weights_of(const sdk::DecoderSpec& decoder, const Naming& naming) {
  std::vector<Weight> weights;
  std::map<std::string, size_t> places;
  for (const sdk::DecoderModule& module : decoder.modules()) {
    const std::string name = naming.name_of(module);
    const auto add_to = [&](const std::string& theirs, const char* suffix,
                            const Shape& shape) -> Weight& {
      const auto [place, is_new] = places.emplace(theirs, weights.size());
      Weight& weight = is_new ? weights.emplace_back(Weight{place->first}) : weights[place->second];
      weight.ours.push_back({module.name + suffix, shape});
      return weight;
    };
    if (module.is_experts() && !naming.stacks_experts) {
      add_single_experts(module, name, weights);
      continue;
    }
    if (module.is_experts()) {
      const std::string stack = module.part == sdk::DecoderPart::expert_down
                                    ? name
                                    : name.substr(0, name.rfind('.')) + ".gate_up_proj";
      add_to(stack, ".weight", module.shape).axis = 1;
      if (module.has_bias) {
        add_to(stack + "_bias", ".bias", {module.shape[0], module.shape[1]}).axis = 1;
      }
      continue;
    }
    const auto add = [&](const char* suffix, const Shape& shape) -> Weight& {
      return add_to(name + suffix, suffix, shape);
    };
    const bool is_norm = module.shape.size() == 1;
    const bool is_conv1d = naming.is_conv1d && module.layer && !is_norm;
    if (!module.is_tied) {
      add(module.is_bare ? "" : ".weight", module.shape).is_transposed = is_conv1d;
    }
    if (module.has_bias || is_conv1d || (naming.is_conv1d && is_norm)) {
      add(".bias", {module.shape[0]}).is_only_theirs = !module.has_bias;
    }
  }
  return weights;
}

}  // namespace trainer::hf
