#include "modelzoo/weights.h"

#include <algorithm>
#include <format>
#include <utility>

#include <trainer/api/error.h>
#include <trainer/sdk/checkpoint/adapters.h>

namespace trainer::mdl::modelzoo {
namespace {

using Part = sdk::DecoderPart;

struct TheirModule {
  Part part;
  /// Within a layer, if the part is in one.
  std::vector<const char*> names;
};

/// In the order in which Model Zoo registers them.
const std::vector<TheirModule> their_modules{
    {Part::token_embedding, {"embedding_layer.word_embeddings"}},
    {Part::position_embedding,
     {"embedding_layer.position_embeddings.embed", "embedding_layer.position_embeddings"}},
    {Part::final_norm, {"ln_f", "transformer_decoder.norm"}},
    {Part::query, {"self_attn.proj_q_dense_layer"}},
    {Part::key, {"self_attn.proj_k_dense_layer"}},
    {Part::value, {"self_attn.proj_v_dense_layer"}},
    {Part::attention_output, {"self_attn.proj_output_dense_layer"}},
    {Part::norm_before_attention, {"norm1"}},
    {Part::norm_before_mlp, {"norm3"}},
    {Part::mlp_up, {"ffn.ffn.0.linear_layer"}},
    {Part::mlp_gate, {"ffn.ffn.0.linear_layer_for_glu"}},
    {Part::mlp_down, {"ffn.ffn.1.linear_layer"}},
    {Part::head, {"lm_head"}}};

}  // namespace

std::vector<Weight> weights_of(const sdk::DecoderSpec& spec) {
  std::vector<sdk::DecoderModule> modules = spec.modules();
  std::ranges::sort(modules, {}, [&](const sdk::DecoderModule& module) {
    return std::pair(module.layer.value_or(module.part == Part::head ? spec.layers : -1),
                     &module.entry_in(their_modules));
  });
  std::vector<Weight> weights;
  for (const sdk::DecoderModule& module : modules) {
    const std::string layer =
        module.layer ? std::format("transformer_decoder.layers.{}.", *module.layer) : "";
    const bool is_rotated =
        spec.arch.rotary && (module.part == Part::query || module.part == Part::key);
    for (const std::string suffix : {".weight", ".bias", sdk::lora_a_suffix, sdk::lora_b_suffix}) {
      Weight& weight = weights.emplace_back(
          Weight{.ours = module.name + suffix,
                 .is_rotated = is_rotated && suffix != sdk::lora_a_suffix,
                 .is_norm = module.shape.size() == 1,
                 .is_declared =
                     suffix == ".bias" ? module.has_bias : suffix == ".weight" && !module.is_tied});
      for (const char* name : module.entry_in(their_modules).names) {
        weight.theirs.push_back(layer + name + suffix);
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
  sdk::TensorMapping mapping{.extents = {shape[0] / head_dim, 2, head_dim / 2},
                             .from = {array.path, {{0, 1, 2}}},
                             .to = {path, {{0, 2, 1}}}};
  if (is_for_us) {
    std::swap(mapping.from.axes, mapping.to.axes);
  }
  if (shape.size() == 2) {
    mapping.extents.push_back(shape[1]);
    mapping.from.axes.push_back({3});
    mapping.to.axes.push_back({3});
  }
  view.add({path, array.dtype, shape}, {mapping});
}

}  // namespace trainer::mdl::modelzoo
