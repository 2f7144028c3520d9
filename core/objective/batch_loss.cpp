// The head first gives the log-probabilities with no graph. The gradients that the objective's loss
// has for them then weight the head's fused cross-entropy, so the logits never exist whole.
#include "objective/batch_loss.h"

#include <format>
#include <optional>

#include <ATen/ops/tensor.h>
#include <c10/core/GradMode.h>

#include <trainer/sdk/ops/backward.h>

#include "network/network.h"
#include "objective/target_table.h"

namespace trainer {
namespace {

class BatchAtHead final : public ObjectiveBatch {
 public:
  BatchAtHead(const BatchLoss& loss, const ModelHead& head, std::span<const int64_t> numbers)
      : loss_(loss),
        head_(head),
        pass_(head.pass()),
        batch_(*pass_.batch),
        numbers_(numbers),
        weights_(weights_at_head(batch_)),
        share_(batch_.cut ? 1.0 / batch_.cut->workers->size() : 1),
        value_(weights_.new_zeros({})),
        of_table_(value_) {}

  at::Tensor log_probabilities(double temperature) override {
    if (!log_probabilities_.defined()) {
      temperature_ = temperature;
      log_probabilities_ =
          table().spread(head_.log_probabilities(temperature)).requires_grad_(trains());
    } else if (temperature != temperature_) {
      throw Error("the objective asks for log-probabilities at two temperatures");
    }
    return log_probabilities_;
  }

  at::Tensor weights() override { return table().spread(weights_); }

  at::Tensor column(const std::string& name) override {
    const auto found = loss_.columns.find(name);
    if (found == loss_.columns.end()) {
      throw Error(std::format("the objective asks for the column {}, which it has not made", name));
    }
    const at::Tensor rows = at::tensor(at::IntArrayRef(numbers_.data(), numbers_.size()));
    return found->second.index_select(0, rows.to(found->second.device()));
  }

  void add_loss(const at::Tensor& sum) override { of_table_ = of_table_.add(sum, loss_.factor); }

  void add_divergence(const DivergenceKind& kind, double share) override {
    if (loss_.teacher == nullptr) {
      throw Error("the objective asks for a divergence, and has no teacher");
    }
    // Both heads are needed at once, so the student's runs within the teacher's.
    Batch for_teacher = batch_;
    const size_t before = terms_.size();
    for_teacher.objective = [&](const ModelHead& teacher) {
      terms_.push_back(head_.divergence(teacher, kind, weights_.mul(share * loss_.factor)));
      return value_;
    };
    loss_.teacher->evaluate(for_teacher);
    if (terms_.size() == before) {
      throw Error("the teacher computes its loss by itself, and does not offer its logits");
    }
    value_ = value_.add(terms_.back().detach());
  }

  void add_metric(std::string_view name, const at::Tensor& sum, const at::Tensor& count) override {
    pass_.add_metric(name, sum.detach().mul(share_));
    pass_.add_metric(count_of_metric(name), count.mul(share_));
  }

  at::Tensor finish() {
    at::Tensor total = value_.add(of_table_.detach(), share_);
    if (!trains()) {
      return total;
    }
    if (of_table_.requires_grad()) {
      of_table_.backward();
      terms_.push_back(
          head_.cross_entropy(table().pick(log_probabilities_.grad()).neg(), temperature_));
    } else if (terms_.empty()) {
      // The other workers count on this one's backward pass, for its collectives.
      terms_.push_back(head_.cross_entropy(weights_.mul(0), 1));
    }
    sdk::attach_backward(terms_, {total}, [count = terms_.size()](const Tensors& gradients) {
      return Tensors(count, gradients[0]);
    });
    return total;
  }

 private:
  bool trains() const { return pass_.mode == Mode::train; }
  const TargetTable& table() {
    return table_ ? *table_ : table_.emplace(batch_, numbers_, loss_.width);
  }

  const BatchLoss& loss_;
  const ModelHead& head_;
  const Pass& pass_;
  const Batch& batch_;
  std::span<const int64_t> numbers_;
  at::Tensor weights_;
  /// Each worker that has spans of the sequences gets their whole tables, and reports a share.
  double share_;
  std::optional<TargetTable> table_;
  at::Tensor log_probabilities_;
  double temperature_ = 1;
  /// The losses that the head has given, and the sum of their values.
  Tensors terms_;
  at::Tensor value_;
  /// The loss that depends on the log-probabilities.
  at::Tensor of_table_;
};

}  // namespace

void BatchLoss::attach_to(LocalBatch& batch) const {
  batch.complete = [loss = std::make_shared<const BatchLoss>(*this), all = batch.numbers](
                       size_t index, Batch& micro_batch) {
    micro_batch.is_without_dropout = loss->disables_dropout;
    micro_batch.objective = [loss, numbers = all[index]](const ModelHead& head) {
      BatchAtHead at_head(*loss, head, numbers);
      if (!numbers.empty()) {
        loss->objective->add_loss(at_head);
      }
      return at_head.finish();
    };
  };
}

}  // namespace trainer
