#include "maxtext_weights.h"

#include <cmath>
#include <format>
#include <string>
#include <utility>

namespace trainer::orbax::maxtext {
namespace {

using Axes = std::vector<std::vector<size_t>>;

sdk::Link link(const std::string& our_name, StatePath their_path, Shape extents, Axes ours,
               Axes theirs, double scale = 1) {
  return {std::move(extents),
          {{our_name + ".weight"}, std::move(ours)},
          {std::move(their_path), std::move(theirs)},
          scale};
}

sdk::Link norm(const std::string& our_name, StatePath their_path, int64_t width, double scale = 1) {
  their_path.emplace_back("scale");
  return link(our_name, std::move(their_path), {width}, {{0}}, {{0}}, scale);
}

sdk::Link transposed(const std::string& our_name, StatePath their_path, int64_t out, int64_t in) {
  their_path.emplace_back("kernel");
  return link(our_name, std::move(their_path), {out, in}, {{0}, {1}}, {{1}, {0}});
}

std::vector<sdk::Link> links_of_a_layer(const Llama& llama) {
  const int64_t width = llama.width;
  const int64_t head_dim = llama.head_dim;
  const auto attention = [](const char* name) {
    return StatePath{"self_attention", name, "kernel"};
  };
  const auto rotated = [&](const char* ours, const char* theirs, int64_t heads, double scale) {
    const Axes axes = llama.rotates_pairs ? Axes{{3}, {0}, {2, 1}} : Axes{{3}, {0}, {1, 2}};
    return link(ours, attention(theirs), {heads, 2, head_dim / 2, width}, {{0, 1, 2}, {3}}, axes,
                scale);
  };
  return {norm("input_layernorm", {"pre_self_attention_layer_norm"}, width),
          norm("post_attention_layernorm", {"post_self_attention_layer_norm"}, width),
          rotated("self_attn.q_proj", "query", llama.heads, llama.query_gain),
          rotated("self_attn.k_proj", "key", llama.kv_heads, 1),
          link("self_attn.v_proj", attention("value"), {llama.kv_heads, head_dim, width},
               {{0, 1}, {2}}, {{2}, {0}, {1}}),
          link("self_attn.o_proj", attention("out"), {width, llama.heads, head_dim}, {{0}, {1, 2}},
               {{1}, {2}, {0}}),
          transposed("mlp.gate_proj", {"mlp", "wi_0"}, llama.mlp_width, width),
          transposed("mlp.up_proj", {"mlp", "wi_1"}, llama.mlp_width, width),
          transposed("mlp.down_proj", {"mlp", "wo"}, width, llama.mlp_width)};
}

void prepend(StatePath& path, const StatePath& root) {
  path.insert(path.begin(), root.begin(), root.end());
}

}  // namespace

std::vector<sdk::Link> links_of(const Llama& llama, const Family& family) {
  std::vector<sdk::Link> links{
      link("embed_tokens", {"token_embedder", "embedding"}, {llama.vocab_size, llama.width},
           {{0}, {1}}, {{0}, {1}}),
      norm("norm", {"decoder", "decoder_norm"}, llama.width, llama.last_norm_gain)};
  if (!llama.tied) {
    links.push_back(
        transposed("lm_head", {"decoder", "logits_dense"}, llama.vocab_size, llama.width));
  }
  // All layers of one weight follow one another, since they may share its chunks.
  for (const sdk::Link& pattern : links_of_a_layer(llama)) {
    for (int64_t layer = 0; layer < llama.layers; ++layer) {
      sdk::Link& added = links.emplace_back(pattern);
      added.from.path.front().insert(0, std::format("layers.{}.", layer));
      prepend(added.to.path,
              {"decoder", llama.scanned ? "layers" : std::format("layers_{}", layer)});
      if (llama.scanned) {
        added.to.axes.emplace(added.to.axes.begin() + 1);
        added.to.start.resize(added.to.axes.size());
        added.to.start[1] = layer;
      }
    }
  }
  for (sdk::Link& each : links) {
    prepend(each.from.path, family.our_root);
    prepend(each.to.path, family.their_root);
    each.scale = std::pow(each.scale, family.power);
  }
  return links;
}

Shape their_shape(const sdk::Link& link, const Llama& llama) {
  Shape shape = link.box_in(link.to).extent;
  if (!link.to.start.empty()) {
    shape[1] = llama.layers;
  }
  return shape;
}

}  // namespace trainer::orbax::maxtext
