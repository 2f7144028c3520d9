#include "modelzoo/weights.h"

#include <format>

#include <trainer/api/error.h>
#include <trainer/sdk/checkpoint/adapters.h>

namespace trainer::mdl::modelzoo {

std::vector<Weight> weights_of(int64_t layers, bool is_llama) {
  std::vector<Weight> modules{
      {"embed_tokens", {"embedding_layer.word_embeddings"}},
      {"embed_positions",
       {"embedding_layer.position_embeddings.embed", "embedding_layer.position_embeddings"}},
      {.ours = "norm", .theirs = {"ln_f", "transformer_decoder.norm"}, .is_norm = true}};
  for (int64_t layer = 0; layer < layers; ++layer) {
    const auto add = [&](const char* ours, const char* theirs) -> Weight& {
      return modules.emplace_back(
          Weight{std::format("layers.{}.{}", layer, ours),
                 {std::format("transformer_decoder.layers.{}.{}", layer, theirs)}});
    };
    add("self_attn.q_proj", "self_attn.proj_q_dense_layer").is_rotated = is_llama;
    add("self_attn.k_proj", "self_attn.proj_k_dense_layer").is_rotated = is_llama;
    add("self_attn.v_proj", "self_attn.proj_v_dense_layer");
    add("self_attn.o_proj", "self_attn.proj_output_dense_layer");
    add("input_layernorm", "norm1").is_norm = true;
    add("post_attention_layernorm", "norm3").is_norm = true;
    add("mlp.up_proj", "ffn.ffn.0.linear_layer");
    add("mlp.gate_proj", "ffn.ffn.0.linear_layer_for_glu");
    add("mlp.down_proj", "ffn.ffn.1.linear_layer");
  }
  modules.push_back({"lm_head", {"lm_head"}});

  std::vector<Weight> weights;
  for (const Weight& module : modules) {
    for (const char* suffix : {".weight", ".bias", sdk::lora_a_suffix, sdk::lora_b_suffix}) {
      Weight& weight = weights.emplace_back(module);
      weight.ours += suffix;
      weight.is_rotated = module.is_rotated && !weight.ours.ends_with(sdk::lora_a_suffix);
      for (std::string& name : weight.theirs) {
        name += suffix;
      }
    }
  }
  return weights;
}

void add_moved(sdk::Rearranged& view, const StoredArray& array, const StatePath& path,
               int64_t head_dim, bool is_for_us) {
  if (head_dim == 0) {
    view.add_copy(array, path, array.dtype);
    return;
  }
  const Shape& shape = array.shape;
  if (shape.empty() || shape.size() > 2 || element_count(shape) == 0 || head_dim % 2 != 0 ||
      shape[0] % head_dim != 0) {
    throw Refusal(std::format("{} is {}, which is not rows of rotary heads that are {} wide",
                              describe(array.path), describe(shape), head_dim));
  }
  // The indices are the head, the half, the place in a half, and the column.
  sdk::Link link{.extents = {shape[0] / head_dim, 2, head_dim / 2},
                 .from = {array.path, {{0, 1, 2}}},
                 .to = {path, {{0, 2, 1}}}};
  if (is_for_us) {
    std::swap(link.from.axes, link.to.axes);
  }
  if (shape.size() == 2) {
    link.extents.push_back(shape[1]);
    link.from.axes.push_back({3});
    link.to.axes.push_back({3});
  }
  view.add({path, array.dtype, shape}, {link});
}

}  // namespace trainer::mdl::modelzoo
