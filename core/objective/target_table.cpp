#include "objective/target_table.h"

#include <ATen/ops/arange.h>
#include <ATen/ops/constant_pad_nd.h>
#include <ATen/ops/searchsorted.h>
#include <ATen/ops/tensor.h>

#include <trainer/api/tensor/group.h>

namespace trainer {
namespace {

at::Tensor at_head(const at::Tensor& of_tokens, const Batch& batch) {
  const at::Tensor flat = of_tokens.flatten();
  return batch.target_rows.defined() ? flat.index_select(0, batch.target_rows) : flat;
}

/// For each row of the batch, the index of its sequence among `numbers`.
at::Tensor sequences_of_rows(const Batch& batch, std::span<const int64_t> numbers) {
  const int64_t rows = batch.tokens.size(0);
  const RowCut* cut = batch.cut.get();
  if (cut == nullptr || !cut->is_joined()) {
    const int64_t spans = cut != nullptr ? std::ssize(cut->order) / cut->workers->size() : 1;
    return at::arange(rows, batch.tokens.options()).div(spans, "floor");
  }
  const at::Tensor of_rows =
      cut->tokens_by_row.defined()
          ? cut->origins[0].index_select(0, cut->tokens_by_row.slice(0, 0, rows))
          : cut->origins[0];
  return at::searchsorted(
      at::tensor(at::IntArrayRef(numbers.data(), numbers.size())).to(of_rows.device()), of_rows);
}

}  // namespace

at::Tensor weights_at_head(const Batch& batch) {
  return at_head(batch.weights, batch);
}

TargetTable::TargetTable(const Batch& batch, std::span<const int64_t> numbers, int64_t width)
    : sequences_(std::ssize(numbers)),
      width_(width),
      context_workers_(batch.cut ? batch.cut->workers : nullptr) {
  at::Tensor firsts = sequences_of_rows(batch, numbers).mul(width);
  if (batch.cut) {
    firsts = firsts.add(batch.cut->first_tokens);
  }
  places_ = at_head(firsts.unsqueeze(1)
                        .add(at::arange(batch.tokens.size(1), firsts.options()))
                        .masked_fill_(batch.weights.eq(0), sequences_ * width),
                    batch);
}

at::Tensor TargetTable::spread(const at::Tensor& of_tokens) const {
  const int64_t size = sequences_ * width_;
  const at::Tensor table =
      of_tokens.new_zeros({size + 1}).index_add_(0, places_, of_tokens).slice(0, 0, size);
  if (context_workers_ != nullptr && context_workers_->size() > 1) {
    context_workers_->sum(table);
  }
  return table.view({sequences_, width_}).variable_data();
}

at::Tensor TargetTable::pick(const at::Tensor& table) const {
  return at::constant_pad_nd(table.flatten(), {0, 1}).index_select(0, places_);
}

}  // namespace trainer
