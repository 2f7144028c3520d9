#include <trainer/sdk/layers/sequences.h>

#include <ATen/ops/stack.h>

#include <trainer/api/tensor/model.h>
#include <trainer/sdk/layers/split.h>
#include <trainer/sdk/ops/backward.h>

namespace trainer::sdk {

// A shared row's gradient is summed in fp32, since it may have hundreds of repeats.
at::Tensor repeat_shared_rows(const at::Tensor& rows, const RowCut& cut) {
  at::Tensor tokens = rows.detach().index_select(0, cut.row_of_token);
  if (needs_backward({rows}, {})) {
    attach_backward({rows}, {tokens}, [cut, count = rows.size(0)](const Tensors& gradients) {
      const at::Tensor repeats = cut.tokens_by_row.slice(0, count);
      const at::Tensor passed = gradients[0].index_select(0, cut.tokens_by_row.slice(0, 0, count));
      const at::Tensor shared = passed.slice(0, 0, cut.shared_rows);
      shared.copy_(shared.to(at::kFloat)
                       .index_add(0, cut.row_of_token.index_select(0, repeats),
                                  gradients[0].index_select(0, repeats).to(at::kFloat)));
      return Tensors{passed};
    });
  }
  return tokens;
}

at::Tensor drop_repeats(const at::Tensor& tokens, const RowCut& cut) {
  const int64_t count = cut.first_tokens.size(0);
  at::Tensor rows = tokens.detach().index_select(0, cut.tokens_by_row.slice(0, 0, count));
  if (needs_backward({tokens}, {})) {
    attach_backward({tokens}, {rows}, [cut, count](const Tensors& gradients) {
      return Tensors{gradients[0]
                         .index_select(0, cut.row_of_token)
                         .index_fill_(0, cut.tokens_by_row.slice(0, count), 0)};
    });
  }
  return rows;
}

at::Tensor whole_sequences(const at::Tensor& rows, const RowCut& cut) {
  at::Tensor spans = cut.row_of_token.defined() ? repeat_shared_rows(rows, cut) : rows;
  if (cut.is_joined()) {
    spans = spans.reshape({std::ssize(cut.order) / cut.workers->size(), -1, rows.size(2)});
  }
  return cut.workers->size() > 1 ? join_spans(spans, cut) : spans;
}

at::Tensor own_rows(const at::Tensor& sequences, const RowCut& cut) {
  at::Tensor rows = sequences;
  if (cut.workers->size() > 1) {
    const int64_t each = std::ssize(cut.order) / cut.workers->size();
    const Tensors all = sequences.chunk(std::ssize(cut.order), 1);
    Tensors mine;
    for (int64_t index = 0; index < each; ++index) {
      mine.push_back(all[cut.order[(cut.workers->rank() * each) + index]]);
    }
    rows = at::stack(mine, 1).flatten(0, 1);
  }
  if (cut.is_joined()) {
    rows = rows.reshape({-1, 1, rows.size(2)});
  }
  return cut.row_of_token.defined() ? drop_repeats(rows, cut) : rows;
}

}  // namespace trainer::sdk
