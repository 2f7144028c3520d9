#include <ATen/TensorOperators.h>
#include <ATen/ops/randn.h>

#include "update_rig.h"

namespace trainer::testing {
namespace {

constexpr int64_t tokens = 9;
constexpr std::string_view small_llama =
    "arch = 'llama'\nlayers = 2\nwidth = 40\nheads = 2\nmlp_width = 70\nvocab_size = 50";

struct CompressedDecoder {
  explicit CompressedDecoder(const std::string& toml)
      : configuration(toml), transforms(*configuration), rig("reference", small_llama, tokens) {
    transforms.declare(rig.network, 0);
    rig.start();
  }

  Parameter& named(std::string_view name) {
    return **std::ranges::find(rig.network.graph().parameters(), name, &Parameter::name);
  }
  at::Tensor round(const at::Tensor& values, std::string_view like = "norm.weight") {
    return named(like).rounding()(values, rig.network.ops());
  }

  Configured configuration;
  Transforms transforms;
  DecoderRig rig;
};

std::string entry(std::string_view format, std::string_view filter = "*") {
  return std::format("[[transform]]\nname = 'compression'\nformat = '{}'\nfilter = '{}'\n", format,
                     filter);
}

TEST_CASE("a block of three in mx8-e4m3") {
  CHECK(CompressedDecoder(entry("mx8-e4m3"))
            .round(tensor_of({1.0, 0.3, -0.07}))
            .equal(tensor_of({1.0, 0.3125, -0.0703125})));
}

TEST_CASE("mx8-e4m3 is LibTorch's float8 under a shared scale") {
  seed_tensors(1);
  const at::Tensor blocks = at::randn({200, 32}) * (at::randn({200, 32}) * 3).exp();
  const at::Tensor scale = (blocks.abs().amax(1, true).log2().floor() - 8).exp2();
  const at::Tensor expected =
      (blocks / scale).clamp(-448, 448).to(at::kFloat8_e4m3fn).to(at::kFloat) * scale;
  CHECK(CompressedDecoder(entry("mx8-e4m3"))
            .round(blocks.view({50, 128}))
            .equal(expected.view({50, 128})));
}

TEST_CASE("ties go to even, the largest are clamped, and blocks keep to themselves") {
  CHECK(CompressedDecoder(entry("mx8-e3m4"))
            .round(tensor_of({31.9, 16.5, 17.5, 1.5 / 64, 0.5 / 64, 0}))
            .equal(tensor_of({30, 16, 18, 2.0 / 64, 0, 0})));
  CompressedDecoder widest(entry("mx10-e2m7"));
  CHECK(widest.round(tensor_of({-7.99, 1 + (1.5 / 128), 0.5 / 128}))
            .equal(tensor_of({-7.96875, 1 + (2.0 / 128), 0})));
  const at::Tensor rows = at::ones({2, 33});
  rows[0][0] = INFINITY;
  rows[1].slice(0, 0, 32).zero_();
  const at::Tensor rounded = widest.round(rows);
  CHECK(rounded[0].slice(0, 0, 32).isnan().all().item<bool>());
  CHECK(rounded.flatten().slice(0, 32).equal(rows.flatten().slice(0, 32)));
}

TEST_CASE(
    "the model computes with the rounded weights, and their gradient passes straight through") {
  seed_tensors(2);
  const Batch batch = random_batch(2, tokens, 50);
  // K shares a product with Q and V, and the last entry wins.
  CompressedDecoder compressed(entry("mx10-e2m7", "*e*_proj") + entry("mx8-e4m3", "k_proj") +
                               entry("mx8-e3m4", "embed_tokens"));
  CHECK(compressed.round(tensor_of({0.3}), "layers.0.self_attn.k_proj.weight").item<float>() ==
        0.3125);
  DecoderRig plain("reference", small_llama, tokens);
  plain.start();
  for (int step = 0; step < 2; ++step) {
    NamedTensors exact;
    for (Parameter* parameter : plain.network.graph().parameters()) {
      Parameter& same = compressed.named(parameter->name());
      const at::Tensor& values = exact[same.name()] = same.master().mul_(1.3).clone();
      same.mark_written();
      parameter->master().copy_(same.rounding() ? compressed.round(values, same.name()) : values);
    }
    check_close(compressed.rig.step(batch), plain.step(batch), 0);
    for (const auto& [name, values] : exact) {
      CHECK(compressed.named(name).master().equal(values));
    }
  }
}

}  // namespace
}  // namespace trainer::testing
