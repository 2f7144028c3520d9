#include "token_rows.h"

#include <algorithm>

#include <ATen/ops/arange.h>
#include <ATen/ops/tensor.h>

#include <trainer/api/tensor/group.h>
#include <trainer/sdk/checkpoint/adapters.h>
#include <trainer/sdk/layers/layers.h>

namespace trainer::transforms {

bool TokenTable::serves_as(SiteKind kind) const {
  return std::ranges::any_of(uses, [&](const auto& use) { return use.second->kind() == kind; });
}

std::vector<TokenTable> token_tables(const ModelGraph& graph) {
  std::vector<TokenTable> tables;
  for (Block* block : graph.blocks()) {
    for (Site* site : block->sites) {
      Parameter* weight = &site->weight();
      const auto known = std::ranges::find(tables, weight, &TokenTable::weight);
      // The tokens are looked up first, and any later table is of positions.
      const bool is_new =
          site->kind() == SiteKind::embedding ? tables.empty() : weight->role() == Role::head;
      if (known != tables.end()) {
        known->uses.emplace_back(block, site);
      } else if (is_new) {
        tables.push_back({weight, {{block, site}}});
      }
    }
  }
  return tables;
}

TokenRows::TokenRows(ModelGraph& graph, const TokenTable& table, std::vector<int64_t> ids)
    : table_(table.weight),
      ids_(std::move(ids)),
      offsets_(&graph.add_parameter(
          *table.uses.front().first, table.uses.front().second->name() + sdk::lora_tokens_suffix,
          {table_->shape()[1], std::ssize(ids_)}, table_->role(), sdk::constant(0))),
      placement_(offsets_->name() + ".placement", {table_->shape()[0], std::ssize(ids_)},
                 Role::other, {}) {
  placement_.freeze();
  if (table_->split_axis() == 0) {
    offsets_->share_among_parts();
  }
  const auto which_token = [this](const at::Tensor& tokens, const Pass& /*pass*/) {
    return tokens.unsqueeze(-1).eq(local_ids_).to(at::kFloat);
  };
  const auto change_of_logits = [this](const at::Tensor& input, const Pass& /*pass*/) {
    return input.matmul(offsets_->value().to(input.scalar_type()));
  };
  for (const auto& [block, site] : table.uses) {
    if (std::ranges::count(block->parameters, offsets_) == 0) {
      block->parameters.push_back(offsets_);
    }
    block->activation_bytes_per_token += ids_.size() * sizeof(float);
    site->kind() == SiteKind::embedding
        ? site->add_product({which_token, offsets_}, /*is_deterministic=*/true)
        : site->add_product({change_of_logits, &placement_}, /*is_deterministic=*/true);
  }
}

void TokenRows::start() {
  // A recorded step holds the addresses of these tensors, so a rollback must not make them anew.
  if (!offsets_->is_here() || local_ids_.defined()) {
    return;
  }
  const int64_t first_row = table_->part().start[0];
  std::vector<int64_t> mine = ids_;
  std::erase_if(mine, [&](int64_t id) {
    return id < first_row || id >= first_row + table_->part().extent[0];
  });
  const int64_t first = mine.empty() ? first_row : std::ranges::min(mine);
  const int64_t end = (mine.empty() ? first : std::ranges::max(mine)) + 1;
  const at::Tensor ids = at::tensor(at::IntArrayRef(ids_)).to(offsets_->master().device());
  local_ids_ = ids.sub(first_row);
  const Slice part{{first, 0}, {end - first, std::ssize(ids_)}};
  placement_.place(part, part, solo_group());
  placement_.bind(at::arange(first, end, ids.options()).unsqueeze(1).eq(ids).to(at::kFloat), {});
}

}  // namespace trainer::transforms
