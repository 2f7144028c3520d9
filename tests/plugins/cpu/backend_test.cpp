// The backend under whole models, and under misuse.
#include <cmath>
#include <cstdlib>
#include <format>

#include <ATen/ops/full.h>
#include <ATen/ops/randn.h>
#include <ATen/ops/zeros.h>

#include <trainer/api/error.h>

#include "under_test.h"

namespace trainer::testing {
namespace {

constexpr int64_t tokens = 37;
constexpr int64_t vocabulary = 51;

std::string odd_model(std::string_view arch, std::string_view more = "") {
  return std::format(
      "arch = '{}'\nlayers = 2\nwidth = 36\nheads = 6\nkv_heads = 2\nmlp_width = 50\n"
      "vocab_size = {}\ndropout = 0.2\ninit_std = 0.2\n{}",
      arch, vocabulary, more);
}

Batch seeded_batch() {
  seed_tensors(1);
  return random_batch(3, tokens, vocabulary);
}

}  // namespace

TEST_CASE("the plan counts the bf16 weights that only generating keeps") {
  const CpuOps cpu(at::kBFloat16, "bf16_products = 'own'");
  Workload workload{
      .dtype = at::kBFloat16, .multiplied_weights = 1000, .tokens = 1, .vocabulary = 8};
  CHECK(cpu.backend->working_bytes(workload) == 16);
  workload.generates = true;
  const bool is_native = cpu.backend->support(at::kBFloat16) == Support::native;
  CHECK(cpu.backend->working_bytes(workload) == (is_native ? 2016 : 16));
}

TEST_CASE("the kernels follow the cap on the instruction set") {
  const char* const variable = std::getenv("ONEDNN_MAX_CPU_ISA");
  const std::string cap = variable != nullptr ? variable : "";
  const CapturedLog log;
  const CpuOps cpu;
#ifdef __x86_64__
  const bool avx2 = cap != "sse41" && __builtin_cpu_supports("avx2");
  const bool avx512 = avx2 && cap != "avx2" && __builtin_cpu_supports("avx512bw");
  const bool bf16 = avx512 && cap != "avx512_core" && __builtin_cpu_supports("avx512bf16");
  check_mentions(log.text(), {avx512 ? "avx512 kernels" : avx2 ? "avx2 kernels" : "portable"});
  CHECK(cpu.backend->support(at::kBFloat16) == (bf16 ? Support::native : Support::slow));
#else
  check_mentions(log.text(), {"portable kernels"});
#endif
}

TEST_CASE("whole models match the reference") {
  const Batch batch = seeded_batch();
  for (const std::string arch : {"gpt2", "llama"}) {
    for (const at::ScalarType dtype : {at::kFloat, at::kBFloat16}) {
      INFO(arch, " in ", std::string(c10::toString(dtype)));
      const CapturedLog log;
      DecoderRig cpu("cpu", odd_model(arch), tokens, dtype);
      // Without AVX-512 the products are widened, and so are nearer to fp32 than to bf16.
      const bool widens = log.text().find("avx512 kernels") == std::string::npos;
      DecoderRig reference("reference", odd_model(arch), tokens, widens ? at::kFloat : dtype);
      check_close(cpu.start().step(batch), reference.start().step(batch),
                  dtype == at::kFloat ? 2e-5 : 6e-2, 1e-2);
    }
  }
}

TEST_CASE("recomputation changes no bit") {
  const Batch batch = seeded_batch();
  for (const std::string arch : {"gpt2", "llama"}) {
    for (const at::ScalarType dtype : {at::kFloat, at::kBFloat16}) {
      const auto step = [&](std::string_view more) {
        return DecoderRig("cpu", odd_model(arch, more), tokens, dtype).start().step(batch);
      };
      check_close(step("recompute = 'cheap'"), step(""), 0);
      check_close(step("recompute = 'layer'"), step(""), 0);
    }
  }
}

TEST_CASE("no bit depends on which thread takes a task") {
  const ThreadCount threads(5);
  seed_tensors(2);
  const Batch batch = random_batch(2, 200, vocabulary);
  DecoderRig rig("cpu", odd_model("llama"), 200);
  const NamedTensors first = rig.start().step(batch);
  for (int repeat = 0; repeat < 5; ++repeat) {
    check_close(rig.step(batch), first, 0);
  }
}

TEST_CASE("frozen weights and hooked sites leave the other gradients as they were") {
  const Batch batch = seeded_batch();
  NamedTensors expected = DecoderRig("cpu", odd_model("gpt2"), tokens).start().step(batch);
  DecoderRig rig("cpu", odd_model("gpt2"), tokens);
  for (Parameter* parameter : rig.network.graph().parameters()) {
    const std::string& name = parameter->name();
    if (name.starts_with("layers.0.") && name.find("k_proj") == std::string::npos &&
        name.find("post_attention_layernorm.bias") == std::string::npos) {
      parameter->freeze();
      expected.erase(name);
    }
  }
  rig.network.graph().blocks().back()->sites.at(0)->substitute_weight(
      [](const at::Tensor& weight, const Pass&) { return weight.mul(1); });
  check_close(rig.start().step(batch), expected, 2e-5, 1e-2);
}

TEST_CASE("N8 a bf16 shadow follows its master") {
  const CpuOps cpu(at::kBFloat16);
  sdk::Side side(cpu.table, {.dtype = at::kBFloat16});
  const sdk::Linear op{side.input("input", {5, 9}, at::kBFloat16), side.parameter("w", {7, 9})};
  const at::Tensor before = cpu.table.run(op);
  op.weight->master().neg_();
  op.weight->mark_written();
  CHECK(cpu.table.run(op).equal(before.neg()));
}

TEST_CASE("a NaN in any weight reaches the loss") {
  const Batch batch = seeded_batch();
  for (const std::string activation : {"gelu", "gelu_tanh", "relu", "silu"}) {
    DecoderRig rig("cpu", odd_model("gpt2", "activation = '" + activation + "'"), tokens);
    for (Parameter* parameter : rig.start().network.graph().parameters()) {
      INFO(activation, " ", parameter->name());
      float& element = *parameter->master().data_ptr<float>();
      const float healthy = std::exchange(element, NAN);
      CHECK(std::isnan(rig.network.evaluate(batch).at("loss").item<float>()));
      element = healthy;
    }
  }
}

TEST_CASE("misuse is an error, not a wrong result") {
  const CpuOps cpu;
  sdk::Side side(cpu.table, {});
  Parameter* weight = side.parameter("weight", {7, 9});
  const at::Tensor input = side.input("input", {1, 2, 9}, at::kFloat).mul(1);
  sdk::LinearCrossEntropy head{input, weight, at::zeros({1, 2}, at::kLong), at::ones({1, 2}),
                               at::scalar_tensor(1)};

  SUBCASE("an id outside the table") {
    CHECK_THROWS_WITH_AS(cpu.table.run(sdk::Embedding{at::full({1, 2}, 7, at::kLong), weight}),
                         doctest::Contains("token 7"), Error);
    head.targets.fill_(-1);
    CHECK_THROWS_WITH_AS(cpu.table.run(head), doctest::Contains("target -1"), Error);
  }
  SUBCASE("another gradient than was promised") {
    CHECK_THROWS_WITH(cpu.table.run(head).loss.mul(2).backward(), doctest::Contains("promised"));
  }
  SUBCASE("an input changed before the backward pass") {
    const at::Tensor output = cpu.table.run(sdk::Linear{input, weight});
    input.add_(1);
    CHECK_THROWS_WITH(output.sum().backward(), doctest::Contains("in place"));
  }
  SUBCASE("shapes that do not match") {
    CHECK_THROWS(cpu.table.run(sdk::Linear{at::ones({2, 8}), weight}));
  }
}

TEST_CASE("a strided input runs on the reference, and the log says so") {
  const CpuOps cpu;
  const CapturedLog log;
  const at::Tensor input = at::randn({5, 3}).t();
  CHECK(cpu.table.run(sdk::Activation{input, sdk::ActivationKind::relu}).equal(input.relu()));
  check_mentions(log.text(), {"activation/1", "declined"});
}

TEST_CASE("time_ops logs a table for each period after the first step") {
  const CpuOps cpu(at::kFloat, "time_ops = 2");
  const CapturedLog log;
  const auto step = [&] { cpu.table.run(sdk::SquaredNorms{{at::ones({3})}}); };
  step();
  step();
  CHECK(log.text() == "");
  step();
  check_mentions(log.text(), {"mean of 2 steps", "gradient norm", "outside the kernels", "100.0%"});
}

}  // namespace trainer::testing
