#include <trainer/sdk/layers/split.h>

#include <numeric>
#include <vector>

#include <trainer/api/tensor/model.h>
#include <trainer/sdk/ops/backward.h>

namespace trainer::sdk {
namespace {

/// Calls `copy(a span in all, the same in whole)`. `all` is [workers, rows, spans, tokens, C].
template <class Copy>
void for_spans(const at::Tensor& all, const at::Tensor& whole, const std::vector<int64_t>& order,
               Copy copy) {
  const int64_t spans_each = all.size(2);
  const int64_t length = all.size(3);
  for (int64_t span = 0; span < std::ssize(order); ++span) {
    copy(all[span / spans_each].select(1, span % spans_each),
         whole.narrow(1, order[span] * length, length));
  }
}

}  // namespace

at::Tensor enter_parts(const at::Tensor& input, Group& workers) {
  if (workers.size() == 1 || !needs_backward({input}, {})) {
    return input;
  }
  at::Tensor entered = input.tensor_data();
  attach_backward({input}, {entered}, [&workers](const Tensors& gradients) {
    const bool is_sole = gradients[0].use_count() == 1 && gradients[0].storage().use_count() == 1;
    const at::Tensor sum =
        is_sole ? gradients[0].contiguous() : gradients[0].clone(at::MemoryFormat::Contiguous);
    workers.sum(sum);
    return Tensors{sum};
  });
  return entered;
}

at::Tensor sum_parts(const at::Tensor& part, Group& workers) {
  if (workers.size() == 1) {
    return part;
  }
  at::Tensor sum = part.tensor_data().contiguous();
  workers.sum(sum);
  if (needs_backward({part}, {})) {
    attach_backward({part}, {sum}, [](const Tensors& gradients) { return gradients; });
  }
  return sum;
}

at::Tensor exchange_rows(const at::Tensor& rows, const std::vector<int64_t>& sends,
                         const std::vector<int64_t>& receives, Group& workers) {
  const auto in_elements = [&](std::vector<int64_t> counts) {
    for (int64_t& count : counts) {
      count *= rows.size(1);
    }
    return counts;
  };
  const at::Tensor sent = rows.tensor_data().contiguous();
  at::Tensor received =
      sent.new_empty({std::reduce(receives.begin(), receives.end()), rows.size(1)});
  workers.begin_all_to_all({sent, in_elements(sends)}, {received, in_elements(receives)})();
  if (needs_backward({rows}, {})) {
    attach_backward({rows}, {received},
                    [back = receives, forth = sends, &workers](const Tensors& gradients) {
                      return Tensors{exchange_rows(gradients[0], back, forth, workers)};
                    });
  }
  return received;
}

at::Tensor join_spans(const at::Tensor& spans, const RowCut& cut) {
  Group& workers = *cut.workers;
  const int64_t spans_each = std::ssize(cut.order) / workers.size();
  const int64_t rows = spans.size(0) / spans_each;
  const std::vector<int64_t> all_sizes{workers.size(), rows, spans_each, spans.size(1),
                                       spans.size(2)};
  const at::Tensor mine = spans.tensor_data().contiguous();
  const at::Tensor all = mine.new_empty(all_sizes);
  workers.begin_gather(mine, all)();
  at::Tensor whole = mine.new_empty({rows, std::ssize(cut.order) * spans.size(1), spans.size(2)});
  for_spans(all, whole, cut.order,
            [](const at::Tensor& sent, const at::Tensor& placed) { placed.copy_(sent); });
  if (needs_backward({spans}, {})) {
    attach_backward(
        {spans}, {whole},
        [&workers, order = cut.order, all_sizes, sizes = spans.sizes().vec()](const Tensors& of) {
          const at::Tensor shares = of[0].new_empty(all_sizes);
          for_spans(shares, of[0], order,
                    [](const at::Tensor& sent, const at::Tensor& placed) { sent.copy_(placed); });
          const at::Tensor sum = shares.new_empty(sizes);
          workers.begin_scatter_sum(shares, sum)();
          return Tensors{sum};
        });
  }
  return whole;
}

}  // namespace trainer::sdk
