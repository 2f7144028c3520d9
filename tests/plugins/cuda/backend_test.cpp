// The backend under whole models, its start-up check, and its copies to the host.
#include <format>

#include <ATen/ops/randn.h>

#include <trainer/api/tensor/device_queue.h>

#include "tensor_testing.h"
// After LibTorch's headers.
#include "messages.h"
#include "under_test.h"

namespace trainer::testing {
namespace {

constexpr int64_t tokens = 19;
constexpr int64_t vocabulary = 77;

std::string model_options(std::string_view arch, std::string_view more = "") {
  return std::format(
      "arch = '{}'\nlayers = 2\nwidth = 96\nheads = 6\nkv_heads = 2\nmlp_width = 40\n"
      "vocab_size = {}\ndropout = 0.2\ninit_std = 0.1\n{}",
      arch, vocabulary, more);
}

struct Ours : DecoderRig {
  Ours(std::string_view model_settings, at::ScalarType dtype, std::string_view options = "")
      : DecoderRig(backend_name(), model_settings, tokens, dtype, backend_options(options)) {
    start();
  }
};

NamedTensors reference_step(std::string_view model, at::ScalarType dtype, const Batch& batch) {
  return DecoderRig("reference", model, tokens, dtype).start().step(batch);
}

Batch seeded_batch() {
  // CUDA cannot start if LibTorch has been used before the plugin is loaded.
  const Loaded<Backend> first(backend_name());
  seed_tensors(1);
  return random_batch(3, tokens, vocabulary);
}

}  // namespace

TEST_CASE("whole models match the reference, with our kernels and without") {
  const Batch batch = seeded_batch();
  for (const std::string arch : {"gpt2", "llama"}) {
    for (const at::ScalarType dtype : {at::kFloat, at::kBFloat16, at::kHalf}) {
      const NamedTensors expected = reference_step(model_options(arch), dtype, batch);
      for (const std::string kernels : {"kernels = true", "kernels = false"}) {
        INFO(arch, " in ", std::string(c10::toString(dtype)), " with ", kernels);
        check_close(Ours(model_options(arch), dtype, kernels).step(batch), expected,
                    dtype == at::kFloat ? 5e-5 : 6e-2, 1e-2);
      }
    }
  }
}

TEST_CASE("the library's attention dropout is the same when recomputed, and differs by batch") {
  Batch batch = seeded_batch();
  constexpr std::string_view library = "attention_dropout = 'library'";
  Ours plain(model_options("llama"), at::kBFloat16, library);
  const NamedTensors first = plain.step(batch);
  // A GPU may add up the queries' gradients in any order.
  const double tolerance = is_on_gpu() ? 2e-2 : 0;
  for (const char* recompute : {"recompute = 'layer'", "recompute = 'cheap'"}) {
    check_close(Ours(model_options("llama", recompute), at::kBFloat16, library).step(batch), first,
                tolerance);
  }
  ++batch.key;
  CHECK(!plain.step(batch).at("loss").equal(first.at("loss")));
  CHECK(!plain.backend->as<DeviceQueue>()->record([] {}));
}

TEST_CASE("N8 a shadow follows its master, and a fused one each of its members") {
  const Batch batch = seeded_batch();
  Ours ours(model_options("llama"), at::kBFloat16);
  DecoderRig reference("reference", model_options("llama"), tokens, at::kBFloat16);
  const NamedTensors before = ours.step(batch);
  for (DecoderRig* rig : {static_cast<DecoderRig*>(&ours), &reference.start()}) {
    for (Parameter* parameter : rig->network.graph().parameters()) {
      if (parameter->name().ends_with("v_proj.weight") || parameter->role() == Role::embedding) {
        parameter->master().neg_();
        parameter->mark_written();
      }
    }
  }
  const NamedTensors expected = reference.step(batch);
  check_close(ours.step(batch), expected, 6e-2, 1e-2);
  CHECK(relative_error(before.at("norm.weight"), expected.at("norm.weight")) > 0.3);
}

TEST_CASE("a wrong kernel is switched off at the start, and no other is" *
          doctest::skip(is_on_gpu())) {
  const Batch batch = seeded_batch();
  const NamedTensors expected = reference_step(model_options("llama"), at::kBFloat16, batch);
  for (const std::string fault : {"norm", "activation", "rotary", "cross-entropy", "dropout",
                                  "biases", "embedding", "AdamW", "heads' norms", "one-pass"}) {
    INFO(fault);
    const CapturedLog log;
    Ours ours(model_options("llama"), at::kBFloat16, "fault = \"" + fault + '"');
    check_mentions(log.text(), {fault, "switched off"});
    CHECK(std::ranges::count(log.text(), '\n') == 1);
    check_close(ours.step(batch), expected, 6e-2, 1e-2);
  }
}

TEST_CASE("an array of several pieces comes to the host whole, and goes back") {
  const Ours ours(model_options("gpt2"), at::kFloat, "kernels = false");
  DeviceMemory& memory = ours.backend->memory();
  const at::Tensor source = at::randn({9'000'001}).to(ours.backend->device());
  const at::Tensor target = source.neg();
  ours.backend->as<DeviceQueue>()->mark()();
  const std::shared_ptr<std::byte> staging = memory.allocate_staging(source.nbytes());
  memory.to_host(source.const_data_ptr(), {staging.get(), source.nbytes()});
  memory.from_host({staging.get(), source.nbytes()}, target.data_ptr());
  CHECK(target.equal(source));
}

}  // namespace trainer::testing
