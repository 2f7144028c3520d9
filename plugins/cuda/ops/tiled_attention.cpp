// The reference's arithmetic on one tile of queries at a time, with only the keys that it may see.
#include <algorithm>
#include <vector>

#include "attention_features.h"
#include "recompute.h"

namespace trainer::cuda {
namespace {

/// Where a tile lies in the tensors of the queries and of the keys.
struct QueryTile {
  int64_t first_query = 0;
  int64_t queries = 0;
  int64_t first_key = 0;
  int64_t keys = 0;

  at::Tensor of_queries(const at::Tensor& all) const { return all.narrow(2, first_query, queries); }
  at::Tensor of_keys(const at::Tensor& all) const { return all.narrow(2, first_key, keys); }
  /// `all` has the queries, the keys, the values and the sinks.
  Tensors of_inputs(const Tensors& all) const {
    return {of_queries(all[0]).to(at::kFloat), of_keys(all[1]).to(at::kFloat),
            of_keys(all[2]).to(at::kFloat), all[3]};
  }
};

std::vector<QueryTile> tiles_of(const sdk::Attention& op, const sdk::SplitHeads& parts,
                                const sdk::ScoreBlock& block) {
  int64_t reach = parts[1].size(2);
  for (const int64_t limit : {op.window, op.joined.length}) {
    reach = limit > 0 ? std::min(reach, limit) : reach;
  }
  // A GPU needs millions of scores to hide a launch. The host's tests have too few for two tiles.
  const int64_t most_scores = int64_t{1} << (parts[0].is_cpu() ? 12U : 26U);
  const int64_t length =
      std::clamp<int64_t>(most_scores / (parts[0].size(0) * op.heads * reach), 32, 1024);
  std::vector<QueryTile> tiles;
  for (int64_t first = 0; first < parts[0].size(2); first += length) {
    const int64_t queries = std::min(length, parts[0].size(2) - first);
    const int64_t own_key = block.first_query + first - block.first_key;
    const int64_t first_key = std::max<int64_t>(0, own_key + 1 - reach);
    tiles.push_back({first, queries, first_key, own_key + queries - first_key});
  }
  return tiles;
}

PlainCode code_for(const sdk::Attention& op, const sdk::ScoreBlock& block, const QueryTile& tile) {
  return [&op, &block, &tile](const Tensors& inputs) {
    sdk::Attention with_sinks = op;
    with_sinks.sinks = inputs[3];
    return with_sinks.mix(
        {inputs[0], inputs[1], inputs[2]},
        {block.tokens, block.first_query + tile.first_query, block.first_key + tile.first_key});
  };
}

Tensors tile_gradients(const sdk::Attention& op, const sdk::ScoreBlock& block,
                       const std::vector<QueryTile>& tiles, const Tensors& inputs,
                       const at::Tensor& incoming) {
  Tensors sums;
  for (const at::Tensor& input : inputs) {
    sums.push_back(input.defined() ? input.new_zeros(input.sizes(), at::kFloat) : input);
  }
  for (const QueryTile& tile : tiles) {
    const Tensors shares = gradients_of(code_for(op, block, tile), tile.of_inputs(inputs),
                                        tile.of_queries(incoming).to(at::kFloat));
    const Tensors targets = tile.of_inputs(sums);
    for (size_t index = 0; index < shares.size() && shares[index].defined(); ++index) {
      targets[index].add_(shares[index]);
    }
  }
  return sums;
}

}  // namespace

at::Tensor attend_in_tiles(const sdk::Attention& op, const sdk::SplitHeads& parts,
                           const sdk::ScoreBlock& block) {
  sdk::Attention settings = op;
  settings.qkv.reset();
  settings.sinks.reset();
  // A copy of the sinks, since a sharded parameter is freed before the backward pass.
  const Tensors inputs =
      data_of_all({parts[0], parts[1], parts[2], op.sinks.defined() ? op.sinks.clone() : op.sinks});
  const std::vector<QueryTile> tiles = tiles_of(op, parts, block);
  at::Tensor mixed = sdk::empty_like(parts[0]);
  for (const QueryTile& tile : tiles) {
    tile.of_queries(mixed).copy_(code_for(settings, block, tile)(tile.of_inputs(inputs)));
  }
  if (sdk::needs_backward({parts[0], parts[1], parts[2], op.sinks}, {})) {
    sdk::attach_backward({parts[0], parts[1], parts[2], op.sinks}, {mixed},
                         [settings, block, tiles, inputs](const Tensors& gradients) {
                           return tile_gradients(settings, block, tiles, inputs, gradients[0]);
                         });
  }
  return mixed;
}

}  // namespace trainer::cuda
