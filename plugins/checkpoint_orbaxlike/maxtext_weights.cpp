#include "maxtext_weights.h"

#include <algorithm>
#include <cmath>
#include <format>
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

sdk::TensorMapping mapping_of(const sdk::DecoderModule& module, const StoredDecoder& decoder) {
  using Axes = std::vector<std::vector<size_t>>;
  const TheirWeight& weight = module.entry_in(their_weights);
  const auto mapping = [&](Shape extents, Axes ours, Axes theirs) {
    return sdk::TensorMapping{std::move(extents),
                              {{module.name + ".weight"}, std::move(ours)},
                              {weight.path, std::move(theirs)}};
  };
  const Shape& shape = module.shape;
  const int64_t dim = decoder.spec.head_dim;
  switch (weight.order) {
    case Order::transposed:
      return mapping(shape, {{0}, {1}}, {{1}, {0}});
    case Order::output_heads:
      return mapping({shape[0] / dim, dim, shape[1]}, {{0, 1}, {2}}, {{2}, {0}, {1}});
    case Order::rotated_heads:
      return mapping({shape[0] / dim, 2, dim / 2, shape[1]}, {{0, 1, 2}, {3}},
                     decoder.rotates_pairs ? Axes{{3}, {0}, {2, 1}} : Axes{{3}, {0}, {1, 2}});
    case Order::input_heads:
      return mapping({shape[0], shape[1] / dim, dim}, {{0}, {1, 2}}, {{1}, {2}, {0}});
    case Order::same:
      break;
  }
  return shape.size() == 1 ? mapping(shape, {{0}}, {{0}}) : mapping(shape, {{0}, {1}}, {{0}, {1}});
}

void prepend(StatePath& path, const StatePath& root) {
  path.insert(path.begin(), root.begin(), root.end());
}

}  // namespace

std::vector<sdk::TensorMapping> mappings_of(const StoredDecoder& decoder, const Family& family) {
  std::vector<sdk::DecoderModule> modules = decoder.spec.modules();
  std::erase_if(modules, [](const sdk::DecoderModule& module) { return module.is_tied; });
  // All layers of one weight follow one another, since they may share its chunks.
  std::ranges::stable_sort(modules, {},
                           [](const auto& module) { return &module.entry_in(their_weights); });
  std::vector<sdk::TensorMapping> mappings;
  for (const sdk::DecoderModule& module : modules) {
    sdk::TensorMapping& mapping = mappings.emplace_back(mapping_of(module, decoder));
    if (module.layer && decoder.scanned) {
      prepend(mapping.to.path, {"decoder", "layers"});
      mapping.to.axes.emplace(mapping.to.axes.begin() + 1);
      mapping.to.start.resize(mapping.to.axes.size());
      mapping.to.start[1] = *module.layer;
    } else if (module.layer) {
      prepend(mapping.to.path, {"decoder", std::format("layers_{}", *module.layer)});
    }
    prepend(mapping.from.path, family.our_root);
    prepend(mapping.to.path, family.their_root);
    if (module.part == Part::query || module.part == Part::final_norm) {
      mapping.scale = std::pow(
          module.part == Part::query ? decoder.query_gain : decoder.last_norm_gain, family.power);
    }
  }
  return mappings;
}

Shape their_shape(const sdk::TensorMapping& mapping, const StoredDecoder& decoder) {
  Shape shape = mapping.box_in(mapping.to).extent;
  if (!mapping.to.start.empty()) {
    shape[1] = decoder.spec.layers;
  }
  return shape;
}

}  // namespace trainer::orbax::maxtext
