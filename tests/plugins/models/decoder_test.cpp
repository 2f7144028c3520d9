// tests/interop compares the decoder's arithmetic with that of `transformers`.
#include <cmath>
#include <random>

#include <ATen/Context.h>

#include <trainer/sdk/model/decoder_spec.h>
#include <trainer/sdk/ops/ops.h>

#include "tensor_testing.h"
// After LibTorch's headers.
#include "messages.h"

namespace trainer::testing {
namespace {

constexpr int64_t tokens = 12;
const std::string small_model = "layers = 2\nwidth = 16\nheads = 2\ninit_std = 0.3\n";

Parameter& parameter_named(DecoderRig& rig, std::string_view name) {
  const auto& parameters = rig.network.graph().parameters();
  const auto found = std::ranges::find(parameters, name, &Parameter::name);
  REQUIRE(found != parameters.end());
  return **found;
}

Batch seeded_batch(int64_t rows) {
  at::manual_seed(0);
  return random_batch(rows, tokens, 256);
}

}  // namespace

TEST_CASE("the gpt2 preset has as many parameters as OpenAI's model") {
  CHECK(DecoderRig("reference", "preset = 'gpt2'", 256).network.parameter_count() == 124439808);
}

TEST_CASE("MaxText's initial weights go by their inputs, and the queries make up for the scores") {
  DecoderRig rig("reference",
                 "arch = 'llama'\nlayers = 1\nwidth = 64\nmlp_width = 256\ninit_std = "
                 "'fan_in'\nscore_scale = 1",
                 tokens);
  rig.start();
  for (const auto& [name, deviation] : {std::pair("embed_tokens.weight", 1.0),
                                        {"layers.0.self_attn.q_proj.weight", 1.0 / 32},
                                        {"layers.0.self_attn.o_proj.weight", 1.0 / 8},
                                        {"layers.0.mlp.down_proj.weight", 1.0 / 16}}) {
    CHECK(std::abs((parameter_named(rig, name).master().std().item<double>() / deviation) - 1) <
          0.05);
  }
}

TEST_CASE("embeddings and output projections may have deviations of their own") {
  DecoderRig rig(
      "reference",
      "layers = 1\nembedding_init_std = 0.5\noutput_init_std = 0.1\nmlp_output_init_std = 0.25",
      tokens);
  rig.start();
  CHECK(std::abs(
            parameter_named(rig, "layers.0.self_attn.o_proj.weight").master().std().item<double>() -
            0.1) < 0.01);
  CHECK(std::abs(parameter_named(rig, "embed_tokens.weight").master().std().item<double>() - 0.5) <
        0.02);
  CHECK(
      std::abs(parameter_named(rig, "layers.0.mlp.down_proj.weight").master().std().item<double>() -
               0.25) < 0.01);
}

TEST_CASE("the model declares exactly the weights that its DecoderSpec lists, in that order") {
  using Weights = std::vector<std::pair<std::string, Shape>>;
  std::mt19937 engine(0);
  const auto up_to = [&](int64_t most) { return 1 + static_cast<int64_t>(engine() % most); };
  for (int round = 0; round < 200; ++round) {
    const bool is_llama = up_to(2) == 1;
    const int64_t kv_heads = up_to(3);
    const OptionValues options{
        {"model.arch", is_llama ? "llama" : "gpt2"},
        {"model.layers", up_to(3)},
        {"model.width", up_to(40)},
        {"model.heads", kv_heads * up_to(3)},
        {"model.kv_heads", kv_heads},
        {"model.head_dim", 2 * up_to(5)},
        {"model.mlp_width", up_to(50)},
        {"model.vocab_size", up_to(300)},
        {"model.max_positions", tokens + up_to(9)},
        {"model.bias", Value::List{true, false, "qkv"}[up_to(3) - 1]},
        {"model.tie_embeddings", up_to(2) == 1},
        {"model.qk_norm", Value::List{false, true, "all_heads"}[is_llama ? up_to(3) - 1 : 0]},
        {"model.norm_placement", Value::List{"before", "after", "both"}[up_to(3) - 1]},
        {"model.layer_types", Value::List{up_to(2) == 1 ? "full_attention" : "linear_attention"}},
        {"model.attention_sinks", up_to(2) == 1},
        {"model.attention_gate", up_to(2) == 1}};
    std::string toml;
    for (const auto& [key, value] : options) {
      toml += key.substr(key.find('.') + 1) + " = " + value.to_toml() + '\n';
    }
    Weights listed;
    for (const auto& module : sdk::DecoderSpec::from_options(options, "the test").modules()) {
      if (!module.is_tied) {
        listed.emplace_back(module.weight_name(), module.shape);
      }
      if (module.has_bias) {
        listed.emplace_back(module.name + ".bias", Shape{module.shape[0]});
      }
    }
    DecoderRig rig("reference", toml, tokens);
    Weights declared;
    for (const auto& parameter : rig.network.graph().parameters()) {
      declared.emplace_back(parameter->name(), parameter->shape());
    }
    REQUIRE_MESSAGE(declared == listed, toml);
  }
}

TEST_CASE("the bias option") {
  const auto biases = [](const std::string& options) {
    DecoderRig rig("reference", "layers = 1\n" + options, tokens);
    return std::ranges::count(rig.network.graph().parameters(), Role::bias, &Parameter::role);
  };
  CHECK(biases("") == 9);
  CHECK(biases("bias = false") == 0);
  CHECK(biases("arch = 'llama'") == 0);
  CHECK(biases("arch = 'llama'\nbias = 'qkv'") == 3);
}

TEST_CASE("D5 sizes that cannot work together are refused") {
  const auto refusal = [](std::string_view options) {
    return refusal_of([&] { const DecoderRig rig("reference", options, tokens); });
  };
  check_mentions(refusal("heads = 5"), {"model.heads", "model.width"});
  check_mentions(refusal("kv_heads = 3"), {"model.kv_heads", "divide"});
  check_mentions(refusal("arch = 'llama'\nhead_dim = 7"), {"model.head_dim", "even"});
  check_mentions(refusal("rope_theta = 5"), {"model.rope_theta", "llama"});
  check_mentions(refusal("max_positions = 8"), {"model.max_positions", "sequence_length"});
}

TEST_CASE("options of newer families are refused where they would do nothing, or not enough") {
  const auto refusal = [](const std::string& options) {
    return refusal_of([&] { const DecoderRig rig("reference", options, tokens); });
  };
  check_mentions(refusal("qk_norm = true"), {"model.qk_norm", "llama"});
  check_mentions(refusal("rope_scaling.factor = 2"), {"model.rope_scaling.factor", "llama"});
  check_mentions(refusal("layer_types = 'sliding_attention'"), {"needs model.sliding_window"});
  check_mentions(refusal("layer_types = 'full_attention'\nsliding_window = 3"), {"no effect"});
  check_mentions(refusal("layer_types = []"), {"model.layer_types", "pattern"});
  check_mentions(refusal("delta.key_dim = 4"), {"model.delta.key_dim", "linear_attention"});
  check_mentions(refusal("arch = 'llama'\nrope_dim = 64"), {"model.rope_dim", "model.head_dim"});
  const std::string scaling = "arch = 'llama'\n[rope_scaling]\nfactor = 2\n";
  check_mentions(refusal(scaling), {"model.rope_scaling.factor", "without"});
  check_mentions(refusal(scaling + "type = 'llama3'"), {"needs", "low_freq_factor"});
  const std::string bands = "low_freq_factor = 4\nhigh_freq_factor = 4\noriginal_max_positions = 9";
  check_mentions(refusal(scaling + "type = 'linear'\n" + bands), {"low_freq_factor", "no effect"});
  check_mentions(refusal(scaling + "type = 'llama3'\n" + bands), {"high_freq_factor", "above"});
}

TEST_CASE("an initial weight depends on its name and place, not on the rest of the model") {
  DecoderRig shallow("reference", "layers = 1", tokens);
  DecoderRig deep("reference", "layers = 8", tokens);
  const std::string name = "layers.0.mlp.up_proj.weight";
  const at::Tensor weight = parameter_named(shallow.start(), name).master();
  CHECK(weight.equal(parameter_named(deep.start(), name).master()));
  CHECK(!weight.equal(parameter_named(deep, "layers.1.mlp.up_proj.weight").master()));
  CHECK(std::abs(weight.mean().item<double>()) < 3e-4);
  CHECK(std::abs(weight.std().item<double>() - 0.02) < 3e-4);
  const at::Tensor output = parameter_named(deep, "layers.0.mlp.down_proj.weight").master();
  CHECK(std::abs(output.std().item<double>() - 0.005) < 1e-4);
}

TEST_CASE("a token sees neither later tokens nor another document") {
  DecoderRig rig("reference", small_model + "arch = 'llama'", tokens);
  Batch batch = seeded_batch(1);
  batch.segments = at::arange(tokens).ge(4).add(1).unsqueeze(0);
  batch.weights.zero_()[0][8] = 1;
  const auto loss_after_changing = [&](int64_t token) {
    Batch changed = batch;
    changed.tokens = batch.tokens.clone();
    changed.tokens[0][token].bitwise_xor_(1);
    return rig.network.evaluate(changed).at("loss").item<float>();
  };
  const auto loss = rig.start().network.evaluate(batch).at("loss").item<float>();
  CHECK(loss_after_changing(3) == loss);
  CHECK(loss_after_changing(4) != loss);
  CHECK(loss_after_changing(8) != loss);
  CHECK(loss_after_changing(9) == loss);
}

TEST_CASE("dropout goes by the row's key, and only in training") {
  DecoderRig rig("reference", small_model + "dropout = 0.3", tokens);
  Batch batch = seeded_batch(2);
  const at::Tensor first = rig.start().step(batch).at("loss");
  const at::Tensor evaluated = rig.network.evaluate(batch).at("loss");
  CHECK(rig.step(batch).at("loss").equal(first));
  batch.row_keys.add_(1);
  CHECK(!rig.step(batch).at("loss").equal(first));
  CHECK(
      DecoderRig("reference", small_model, tokens).start().step(batch).at("loss").equal(evaluated));
}

TEST_CASE("dropout drops its share, independently in each row") {
  const sdk::DropoutMask mask{0.3, at::arange(2), 7};
  const at::Tensor values = mask.apply(at::ones({2, 100000}));
  CHECK(std::abs(values.mean().item<double>() - 1) < 0.01);
  CHECK(std::abs(values.eq(0).sum().item<double>() / 200000 - 0.3) < 0.005);
  CHECK(std::abs(values.eq(0).all(0).sum().item<double>() / 100000 - 0.09) < 0.005);
}

TEST_CASE("a transform's hooks reach a projection inside a fused product") {
  const Batch batch = seeded_batch(2);
  DecoderRig doubled("reference", small_model, tokens);
  parameter_named(doubled.start(), "layers.1.self_attn.k_proj.weight").master().mul_(2);
  const at::Tensor expected = doubled.step(batch).at("loss");

  DecoderRig hooked("reference", small_model, tokens);
  Site& site = *hooked.network.graph().blocks().at(2)->sites.at(1);
  REQUIRE(site.name() == "layers.1.self_attn.k_proj");
  SUBCASE("on the weight") {
    site.substitute_weight([](const at::Tensor& weight, const Pass&) { return weight.mul(2); });
  }
  SUBCASE("on the output") {
    site.add_to_output([&](const at::Tensor& input, const Pass&) {
      return input.matmul(site.weight().value().t());
    });
  }
  const NamedTensors results = hooked.start().step(batch);
  CHECK(relative_error(results.at("loss"), expected) < 1e-6);
  CHECK(relative_error(results.at(site.weight().name()),
                       doubled.step(batch).at(site.weight().name()).mul(2)) < 1e-5);
}

TEST_CASE("a model of plain ATen calls trains as one block") {
  const Loaded<Backend> backend("reference");
  Network network(tokens, *backend, at::kFloat);
  Block& block = network.graph().add_block("bigram");
  Parameter& table = network.graph().add_parameter(
      block, "table", {256, 256}, Role::embedding,
      [](uint64_t, int64_t, std::span<float> values) { std::ranges::fill(values, 0); });
  block.forward = [&](const Tensors&, const Pass& pass) -> Tensors {
    const at::Tensor logits = table.value().index_select(0, pass.batch->tokens.flatten());
    return {logits.log_softmax(1).gather(1, pass.batch->targets.view({-1, 1})).sum().neg()};
  };
  network.allocate(true);
  network.initialise(0);
  Batch batch = seeded_batch(1);
  batch.tokens = batch.positions;
  const MetricSums sums = network.compute_gradients(std::vector(2, batch), at::scalar_tensor(0.5));
  CHECK(sums.at("loss").item<double>() == doctest::Approx(2 * tokens * std::log(256)));
  CHECK(table.gradient()[0][batch.targets[0][0].item<int64_t>()].item<double>() ==
        doctest::Approx((1.0 / 256) - 1));
}

}  // namespace trainer::testing
