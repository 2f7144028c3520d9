#include "mesh/sequence_cutter.h"

#include <span>

#include <ATen/ops/stack.h>

#include <trainer/api/tensor/group.h>

namespace trainer {

Batch cut_sequences(const Batch& whole, const std::vector<int64_t>& order, Group& workers) {
  if (workers.size() == 1 || whole.cut) {
    return whole;
  }
  const size_t spans_each = order.size() / workers.size();
  const int64_t length = whole.tokens.size(1) / std::ssize(order);
  const auto for_my_spans = [&](const auto& make) {
    std::vector<at::Tensor> parts;
    for (const int64_t span : std::span(order).subspan(workers.rank() * spans_each, spans_each)) {
      parts.push_back(make(span * length));
    }
    return at::stack(parts, 1).flatten(0, 1);
  };
  const auto cut = [&](const at::Tensor& table) {
    return for_my_spans([&](int64_t first) { return table.narrow(1, first, length); });
  };
  const at::Tensor& keys = whole.row_keys;
  return {.tokens = cut(whole.tokens),
          .targets = cut(whole.targets),
          .weights = cut(whole.weights),
          .positions = cut(whole.positions),
          .row_keys = for_my_spans([&](int64_t) { return keys; }),
          .key = whole.key,
          .cut = std::make_shared<RowCut>(RowCut{.workers = &workers,
                                                 .order = order,
                                                 .first_tokens = for_my_spans([&](int64_t first) {
                                                   return keys.new_full(keys.sizes(), first);
                                                 }),
                                                 .positions = whole.positions,
                                                 .segments = whole.segments,
                                                 .row_keys = keys,
                                                 .segment_starts = whole.segment_starts})};
}

}  // namespace trainer
