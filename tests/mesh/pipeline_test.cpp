// A device takes its messages strictly in turn, which Gloo, and so the end-to-end tests, do not.
#include <utility>

#include <ATen/ops/ones.h>
#include <ATen/ops/tensor.h>

#include <trainer/api/tensor/op_table.h>

#include "network/stage_runner.h"
#include "pretend_world.h"
// After LibTorch's headers.
#include "messages.h"
#include "testing.h"

namespace trainer::testing {
namespace {

/// The ranks of a sender and a receiver.
using Message = std::pair<int, int>;

/// Notes a stage's messages. Each one that it receives says that it holds one scalar.
class Diary final : public Group {
 public:
  Diary(int rank, int size, std::vector<Message>* messages)
      : rank_(rank), size_(size), messages_(messages) {}

  int rank() const override { return rank_; }
  int size() const override { return size_; }
  Wait begin_sum(const at::Tensor& /*values*/) override { return {}; }
  Wait begin_gather(const at::Tensor& /*mine*/, const at::Tensor& /*all*/) override { return {}; }
  Wait begin_scatter_sum(const at::Tensor& /*all*/, const at::Tensor& /*mine*/) override {
    return {};
  }
  Wait begin_send(const at::Tensor& /*values*/, int to) override { return note({rank_, to}); }

  Wait begin_receive(const at::Tensor& values, int from) override {
    values.zero_();
    if (messages_ == nullptr) {
      values.narrow(0, 0, 3).copy_(at::tensor({1, 0, static_cast<int>(at::kFloat)}));
    }
    return note({from, rank_});
  }

 private:
  Wait note(Message message) {
    if (messages_ != nullptr) {
      messages_->push_back(message);
    }
    return [] {};
  }

  int rank_;
  int size_;
  std::vector<Message>* messages_;
};

std::vector<Message> messages_of(int stage, int stages, int micro_batches) {
  std::vector<Message> messages;
  PretendWorker worker(shape_of({{Axis::pipeline, stages}}, stages), stage);
  worker.make_group = [&](const std::string& name) {
    return std::make_unique<Diary>(stage, stages, name == "device" ? &messages : nullptr);
  };
  ModelGraph graph(1, 1);
  for (int index = 0; index < stages; ++index) {
    Block& block = graph.add_block(std::to_string(index));
    Parameter& weight = graph.add_parameter(block, block.name, {1}, Role::bias, nullptr);
    block.forward = [&weight](const Tensors& inputs, const Pass& /*pass*/) {
      return Tensors{inputs.empty() ? weight.value().sum() : inputs[0].add(weight.value().sum())};
    };
  }
  const Loaded<Backend> backend("reference");
  const Layout layout(graph, worker.mesh());
  StageRunner runner(graph, layout, worker.mesh(), *backend);
  worker.mesh().connect(nullptr);
  runner.allocate(at::kFloat, /*with_gradients=*/true);
  Pass pass{.add_metric = [](std::string_view, const at::Tensor&) {}};
  const OpTable ops;
  pass.ops = &ops;
  pass.loss_gradient = at::ones({});
  runner.train(std::vector(micro_batches, pass));
  return messages;
}

std::vector<Message> between(std::vector<Message> messages, int stage, int next) {
  std::erase_if(messages, [&](const Message& message) {
    return message != Message(stage, next) && message != Message(next, stage);
  });
  return messages;
}

}  // namespace

TEST_CASE("neighbouring stages send and receive in one order") {
  for (const int stages : {2, 3, 5}) {
    for (const int micro_batches : {1, 2, 3, 8}) {
      for (int stage = 0; stage + 1 < stages; ++stage) {
        INFO("stage ", stage, " of ", stages, ", ", micro_batches, " micro-batches");
        const auto seen_by = [&](int rank) {
          return between(messages_of(rank, stages, micro_batches), stage, stage + 1);
        };
        CHECK(std::ssize(seen_by(stage)) == 2 * micro_batches);
        CHECK((seen_by(stage) == seen_by(stage + 1)));
      }
    }
  }
}

}  // namespace trainer::testing
