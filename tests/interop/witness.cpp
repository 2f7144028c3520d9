// A transform that writes <dir>/<step>/<name> as raw bytes: the batch, its logits, and each
// parameter's weights before the step and gradient after it. And a model of one linear layer.
#include <filesystem>
#include <fstream>
#include <string>
#include <vector>

#include <ATen/ops/linear.h>
#include <c10/core/GradMode.h>

#include <trainer/api/plugin.h>
#include <trainer/api/tensor/model.h>
#include <trainer/api/tensor/transform.h>
#include <trainer/sdk/layers/layers.h>

namespace trainer {
namespace {

class Witness final : public Transform {
 public:
  static void declare_options(Options& options) {
    options.declare("dir", OptionType::path, "Where to write");
    options.declare("tokens", OptionType::integer, "Take the place of each row's in training")
        .list();
    options.declare("parameters", OptionType::boolean, "Write their weights and gradients too")
        .by_default(true);
  }

  explicit Witness(Options& options)
      : dir_(options.string("dir")), writes_parameters_(options.boolean("parameters")) {
    for (const Value& token :
         options.has("tokens") ? options.value("tokens").list() : Value::List()) {
      tokens_.push_back(token.integer());
    }
  }

  void declare(const TransformSetup& setup) override {
    graph_ = setup.graph;
    if (!tokens_.empty()) {
      Block& first = *graph_->blocks().front();
      first.forward = [this, forward = first.forward](const Tensors& inputs, const Pass& pass) {
        for (size_t place = 0; pass.mode == Mode::train && place < tokens_.size(); ++place) {
          pass.batch->tokens.select(-1, static_cast<int64_t>(place)).fill_(tokens_[place]);
        }
        return forward(inputs, pass);
      };
    }
    Block& head = *graph_->blocks().back();
    head.forward = [this, forward = head.forward](const Tensors& inputs, const Pass& pass) {
      if (pass.mode == Mode::train) {
        const c10::NoGradGuard no_graph;
        Pass predicting = pass;
        predicting.mode = Mode::predict;
        logits_ = forward(inputs, predicting).at(0).to(at::kFloat);
        batch_ = *pass.batch;
      }
      return forward(inputs, pass);
    };
  }

  void transform_gradients(const TransformStep& step) override {
    const std::filesystem::path folder = dir_ / std::to_string(step.step);
    create_directories(folder);
    const auto write = [&](const std::string& name, const at::Tensor& tensor) {
      std::ofstream(folder / name, std::ios::binary)
          .write(static_cast<const char*>(tensor.const_data_ptr()),
                 static_cast<std::streamsize>(tensor.nbytes()));
    };
    write("tokens", batch_.tokens);
    write("targets", batch_.targets);
    write("logits", logits_);
    if (!writes_parameters_) {
      return;
    }
    for (Parameter* parameter : graph_->parameters()) {
      write("weight:" + parameter->name(), parameter->master());
      if (parameter->trainable()) {
        write("gradient:" + parameter->name(), parameter->gradient());
      }
    }
  }

 private:
  std::filesystem::path dir_;
  bool writes_parameters_;
  std::vector<int64_t> tokens_;
  ModelGraph* graph_ = nullptr;
  Batch batch_;
  at::Tensor logits_;
};

/// Its loss is the squared norm of fc([1, 2, 3, 4]), whatever the rows.
class OneLayer final : public Model {
 public:
  static void declare_options(Options& /*options*/) {}
  explicit OneLayer(Options& /*options*/) {}

  int64_t vocab_size() const override { return 256; }
  BatchShape default_batch(c10::Device /*device*/) const override { return {1, 4}; }

  void declare(ModelGraph& graph) override {
    Block& block = graph.add_block("all");
    Parameter& weight =
        graph.add_parameter(block, "fc.weight", {3, 4}, Role::mlp_input, sdk::constant(0));
    Parameter& bias = graph.add_parameter(block, "fc.bias", {3}, Role::bias, sdk::constant(0));
    block.forward = [&weight, &bias](const Tensors& /*inputs*/, const Pass& pass) {
      const at::Tensor input = weight.value().new_ones({4}).cumsum(0);
      return Tensors{at::linear(input, weight.value(), bias.value())
                         .square()
                         .sum()
                         .mul(pass.batch->weights.sum())};
    };
  }
};

}  // namespace
}  // namespace trainer

TRAINER_PLUGIN(registry) {
  registry.add<trainer::Witness>("witness", "Writes what a step saw and computed to files");
  registry.add<trainer::OneLayer>("one-layer", "A single linear layer");
}
