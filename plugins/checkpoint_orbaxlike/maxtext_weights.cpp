#include "maxtext_weights.h"

#include <algorithm>
#include <cmath>
#include <format>
#include <string>
#include <utility>

namespace trainer::orbax::maxtext {
namespace {

using Part = sdk::DecoderPart;

/// How MaxText orders the axes of a weight.
enum class Order {
  same,
  transposed,     ///< [inputs, outputs]
  output_heads,   ///< [inputs, heads, head_dim]
  rotated_heads,  ///< The same, with each head's channels in the order of its rotary positions.
  input_heads,    ///< [heads, head_dim, outputs]
};

struct TheirWeight {
  Part part;
  /// Within a layer, if the part is in one.
  StatePath path;
  Order order;
};

const std::vector<TheirWeight> their_weights{
    {Part::token_embedding, {"token_embedder", "embedding"}, Order::same},
    {Part::final_norm, {"decoder", "decoder_norm", "scale"}, Order::same},
    {Part::head, {"decoder", "logits_dense", "kernel"}, Order::transposed},
    {Part::norm_before_attention, {"pre_self_attention_layer_norm", "scale"}, Order::same},
    {Part::norm_before_mlp, {"post_self_attention_layer_norm", "scale"}, Order::same},
    {Part::query, {"self_attention", "query", "kernel"}, Order::rotated_heads},
    {Part::key, {"self_attention", "key", "kernel"}, Order::rotated_heads},
    {Part::value, {"self_attention", "value", "kernel"}, Order::output_heads},
    {Part::attention_output, {"self_attention", "out", "kernel"}, Order::input_heads},
    {Part::mlp_gate, {"mlp", "wi_0", "kernel"}, Order::transposed},
    {Part::mlp_up, {"mlp", "wi_1", "kernel"}, Order::transposed},
    {Part::mlp_down, {"mlp", "wo", "kernel"}, Order::transposed}};

sdk::Link link_of(const sdk::DecoderModule& module, const StoredDecoder& decoder) {
  using Axes = std::vector<std::vector<size_t>>;
  const TheirWeight& weight = module.entry_in(their_weights);
  const auto link = [&](Shape extents, Axes ours, Axes theirs) {
    return sdk::Link{std::move(extents),
                     {{module.name + ".weight"}, std::move(ours)},
                     {weight.path, std::move(theirs)}};
  };
  const Shape& shape = module.shape;
  const int64_t dim = decoder.spec.head_dim;
  switch (weight.order) {
    case Order::transposed:
      return link(shape, {{0}, {1}}, {{1}, {0}});
    case Order::output_heads:
      return link({shape[0] / dim, dim, shape[1]}, {{0, 1}, {2}}, {{2}, {0}, {1}});
    case Order::rotated_heads:
      return link({shape[0] / dim, 2, dim / 2, shape[1]}, {{0, 1, 2}, {3}},
                  decoder.rotates_pairs ? Axes{{3}, {0}, {2, 1}} : Axes{{3}, {0}, {1, 2}});
    case Order::input_heads:
      return link({shape[0], shape[1] / dim, dim}, {{0}, {1, 2}}, {{1}, {2}, {0}});
    case Order::same:
      break;
  }
  return shape.size() == 1 ? link(shape, {{0}}, {{0}}) : link(shape, {{0}, {1}}, {{0}, {1}});
}

void prepend(StatePath& path, const StatePath& root) {
  path.insert(path.begin(), root.begin(), root.end());
}

}  // namespace

std::vector<sdk::Link> links_of(const StoredDecoder& decoder, const Family& family) {
  std::vector<sdk::DecoderModule> modules = decoder.spec.modules();
  std::erase_if(modules, [](const sdk::DecoderModule& module) { return module.is_tied; });
  // All layers of one weight follow one another, since they may share its chunks.
  std::ranges::stable_sort(modules, {},
                           [](const auto& module) { return &module.entry_in(their_weights); });
  std::vector<sdk::Link> links;
  for (const sdk::DecoderModule& module : modules) {
    sdk::Link& link = links.emplace_back(link_of(module, decoder));
    if (module.layer && decoder.scanned) {
      prepend(link.to.path, {"decoder", "layers"});
      link.to.axes.emplace(link.to.axes.begin() + 1);
      link.to.start.resize(link.to.axes.size());
      link.to.start[1] = *module.layer;
    } else if (module.layer) {
      prepend(link.to.path, {"decoder", std::format("layers_{}", *module.layer)});
    }
    prepend(link.from.path, family.our_root);
    prepend(link.to.path, family.their_root);
    if (module.part == Part::query || module.part == Part::final_norm) {
      link.scale = std::pow(
          module.part == Part::query ? decoder.query_gain : decoder.last_norm_gain, family.power);
    }
  }
  return links;
}

Shape their_shape(const sdk::Link& link, const StoredDecoder& decoder) {
  Shape shape = link.box_in(link.to).extent;
  if (!link.to.start.empty()) {
    shape[1] = decoder.spec.layers;
  }
  return shape;
}

}  // namespace trainer::orbax::maxtext
