// A linear layer as a model's last: its cross-entropy, or what another objective asks of it.
#include <algorithm>
#include <memory>

#include <ATen/ops/arange.h>
#include <c10/core/GradMode.h>

#include <trainer/api/tensor/model_head.h>
#include <trainer/api/tensor/op_table.h>
#include <trainer/sdk/layers/layers.h>
#include <trainer/sdk/ops/fused.h>

namespace trainer::sdk {
namespace {

/// Some tokens of a micro-batch, each as a row of its own, with the head's input for them.
struct SomeTokens {
  /// `select` takes them from a table that has a row for each token.
  template <class Select>
  SomeTokens(const at::Tensor& all_inputs, const Pass& whole, Select select) : pass(whole) {
    const Batch& all = *whole.batch;
    const int64_t length = all.tokens.size(1);
    const auto of_tokens = [&](const at::Tensor& table) { return select(table.reshape({-1, 1})); };
    auto cut = all.cut ? std::make_shared<RowCut>(*all.cut) : std::make_shared<RowCut>();
    at::Tensor keys = all.row_keys;
    if (length > 1 || !all.cut) {
      const at::Tensor firsts = all.cut ? cut->first_tokens : keys.new_zeros(keys.sizes());
      cut->first_tokens = firsts.unsqueeze(1).add(at::arange(length, keys.options())).flatten();
      keys = keys.unsqueeze(1).expand({-1, length}).flatten();
    }
    cut->first_tokens = select(cut->first_tokens);
    batch = {.tokens = of_tokens(all.tokens),
             .targets = of_tokens(all.targets),
             .weights = of_tokens(all.weights),
             .positions = of_tokens(all.positions),
             .row_keys = select(keys),
             .key = all.key,
             .cut = std::move(cut),
             .is_without_dropout = all.is_without_dropout};
    input = select(length > 1 ? all_inputs.reshape({-1, 1, all_inputs.size(2)}) : all_inputs);
    pass.batch = &batch;
    pass.show = {};  // The debugging tools could not place these rows.
  }
  SomeTokens(const SomeTokens&) = delete;
  SomeTokens& operator=(const SomeTokens&) = delete;

  Batch batch;
  Pass pass;
  at::Tensor input;
};

auto range_of(int64_t first, int64_t count) {
  return [=](const at::Tensor& table) { return table.slice(0, first, first + count); };
}

}  // namespace

class LinearLayer::AsHead final : public ModelHead {
 public:
  /// `input` is that of the tokens of `of_targets`, which are those of `whole` that the loss needs.
  AsHead(const LinearLayer& layer, const at::Tensor& input, const Pass& whole,
         const Pass& of_targets, double softcap)
      : layer_(layer), input_(input), whole_(whole), pass_(of_targets), softcap_(softcap) {}

  at::Tensor loss() const {
    if (whole_.batch->objective) {
      return whole_.batch->objective(*this);
    }
    LinearCrossEntropy op = op_with(pass_.batch->weights);
    op.count_correct = pass_.mode == Mode::evaluate;
    const LinearCrossEntropy::Result sums = layer_.score(op, pass_, 1);
    if (op.count_correct) {
      pass_.add_metric("accuracy", sums.correct);
    }
    return sums.loss;
  }

  const Pass& pass() const override { return whole_; }

  at::Tensor log_probabilities(double temperature) const override {
    return log_probabilities_of(pass_.batch->targets, temperature);
  }

  at::Tensor log_probabilities_of(const at::Tensor& targets, double temperature) const override {
    const c10::NoGradGuard no_graph;
    const at::Tensor& weights = pass_.batch->weights;
    LinearCrossEntropy op = op_with(weights.new_full(weights.sizes(), -1));
    op.targets = targets.view_as(op.targets);
    op.by_token = true;
    return layer_.score(op, pass_, temperature).loss;
  }

  at::Tensor cross_entropy(const at::Tensor& weights, double temperature) const override {
    return layer_.score(op_with(weights.view_as(pass_.batch->weights)), pass_, temperature).loss;
  }

  // As a backend's fused head, it takes a chunk of tokens at a time, and both gradients at once.
  at::Tensor divergence(const ModelHead& teacher, const DivergenceKind& kind,
                        const at::Tensor& weights) const override {
    const bool differentiates = pass_.mode == Mode::train;
    const c10::AutoGradMode with_graph(differentiates);
    const at::Tensor passed = needs_backward({input_}, {}) ? sdk::empty_like(input_) : at::Tensor();
    const at::Tensor losses = sdk::empty_like(weights);
    const int64_t most = tokens_per_divergence(layer_.weight_->shape()[0]);
    const int64_t chunks = (weights.size(0) + most - 1) / most;
    const int64_t length = (weights.size(0) + chunks - 1) / chunks;
    for (int64_t first = 0; first < weights.size(0); first += length) {
      const auto part = range_of(first, length);
      const SomeTokens chunk(input_.tensor_data(), pass_, part);
      const at::Tensor input = chunk.input.variable_data().requires_grad_(passed.defined());
      const at::Tensor mine = logits_of(input, chunk.pass);
      const auto [its_losses, gradient] = pass_.ops->run(
          LogitDivergence{mine.variable_data(), teacher.logits(first, length), part(weights), kind,
                          mine.requires_grad() ? pass_.loss_gradient : at::Tensor()});
      part(losses).copy_(its_losses);
      if (gradient.defined()) {
        mine.backward(gradient);
      }
      if (passed.defined()) {
        part(passed.view({-1, 1, passed.size(2)})).copy_(input.grad());
      }
    }
    at::Tensor sum = losses.sum();
    if (differentiates) {
      attach_backward({input_}, {sum},
                      [passed, promised = pass_.loss_gradient](const Tensors& gradients) {
                        require_as_promised(gradients[0], promised);
                        return Tensors{passed};
                      });
    }
    return sum;
  }

  at::Tensor logits(int64_t first, int64_t count) const override {
    const c10::NoGradGuard no_graph;
    const SomeTokens chunk(input_, pass_, range_of(first, count));
    return logits_of(chunk.input, chunk.pass);
  }

 private:
  LinearCrossEntropy op_with(const at::Tensor& weights) const {
    return {.input = input_,
            .targets = pass_.batch->targets,
            .target_weights = weights,
            .loss_gradient = pass_.loss_gradient,
            .softcap = softcap_};
  }

  at::Tensor logits_of(const at::Tensor& rows, const Pass& pass) const {
    return soft_cap(layer_.logits(rows, pass), softcap_).squeeze(1);
  }

  const LinearLayer& layer_;
  const at::Tensor& input_;
  const Pass& whole_;
  const Pass& pass_;
  double softcap_;
};

at::Tensor LinearLayer::cross_entropy(const at::Tensor& input, const Pass& pass,
                                      double softcap) const {
  const at::Tensor& rows = pass.batch->target_rows;
  if (!rows.defined()) {
    return AsHead(*this, input, pass, pass, softcap).loss();
  }
  const SomeTokens targets(input, pass,
                           [&](const at::Tensor& table) { return table.index_select(0, rows); });
  return AsHead(*this, targets.input, pass, targets.pass, softcap).loss();
}

}  // namespace trainer::sdk
