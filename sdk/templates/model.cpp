// Predicts each byte from the one before: an embedding, a hidden layer and a head.
#include <cmath>

#include <ATen/ops/gelu.h>

#include <trainer/api/plugin.h>
#include <trainer/sdk/layers/layers.h>

namespace {

using namespace trainer;

class MyPlugin final : public Model {
 public:
  static void declare_options(Options& options) {
    options.declare("width", OptionType::integer, "The width of a token's embedding")
        .by_default(64)
        .at_least(1)
        .on_resume(OnResume::fixed);
  }

  explicit MyPlugin(Options& options) : width_(options.integer("width")) {}

  int64_t vocab_size() const override { return 256; }
  BatchShape default_batch(c10::Device /*device*/) const override { return {16, 64}; }

  // Nothing is allocated here. The SDK's layers use the backend's fast ops, and take adapters.
  void declare(ModelGraph& graph) override {
    Block& first = graph.add_block("embedding");
    const sdk::EmbeddingLayer embed(graph, first, {"embed_tokens", vocab_size()}, std::nullopt,
                                    width_, sdk::normal(1));
    first.forward = [embed](const Tensors& /*inputs*/, const Pass& pass) {
      return Tensors{embed(pass)};
    };

    Block& last = graph.add_block("head");
    const sdk::LinearLayer hidden = linear(graph, last, "up_proj", width_, Role::mlp_input);
    const sdk::LinearLayer head = linear(graph, last, "lm_head", vocab_size(), Role::head);
    last.forward = [hidden, head](const Tensors& inputs, const Pass& pass) {
      // Plain ATen calls mix with the layers.
      const at::Tensor features = at::gelu(hidden(inputs[0].to(pass.dtype), pass));
      if (pass.mode == Mode::predict) {
        return Tensors{head.logits(features, pass)};
      }
      return Tensors{head.cross_entropy(features, pass)};
    };
  }

 private:
  sdk::LinearLayer linear(ModelGraph& graph, Block& block, const std::string& name, int64_t outputs,
                          Role role) const {
    return {graph,
            block,
            {.projections = {{name, outputs}},
             .inputs = width_,
             .role = role,
             .initializer = sdk::normal(1 / std::sqrt(width_))}};
  }

  int64_t width_;
};

}  // namespace

TRAINER_PLUGIN(registry) {
  registry.add<MyPlugin>("my_plugin", "Predicts each byte from the one before");
}
