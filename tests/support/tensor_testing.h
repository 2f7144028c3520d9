// For tests of models, ops and optimizers, which link trainer_engine.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include <ATen/Context.h>
#include <ATen/ops/arange.h>
#include <ATen/ops/ones.h>
#include <ATen/ops/randint.h>
#include <ATen/ops/scalar_tensor.h>

#include <trainer/sdk/conformance/comparison.h>

#include "network/network.h"
#include "testing.h"

namespace trainer::testing {

using sdk::NamedTensors;
using sdk::relative_error;

inline void seed_tensors(uint64_t seed) {
  at::manual_seed(seed);
}

inline void check_close(const NamedTensors& actual, const NamedTensors& expected, double tolerance,
                        double least = 1e-30) {
  REQUIRE(actual.size() == expected.size());
  for (const auto& entry : expected) {
    INFO(entry.first);
    CHECK(relative_error(actual.at(entry.first), entry.second, least) <= tolerance);
  }
}

/// Drawn from LibTorch's generator.
inline Batch random_batch(int64_t rows, int64_t tokens, int64_t vocabulary) {
  return {.tokens = at::randint(vocabulary, {rows, tokens}, at::kLong),
          .targets = at::randint(vocabulary, {rows, tokens}, at::kLong),
          .weights = at::ones({rows, tokens}),
          .positions = at::arange(tokens).repeat({rows, 1}),
          .row_keys = at::randint(INT64_MIN, INT64_MAX, {rows}, at::kLong)};
}

/// A decoder on a backend, declared but not yet allocated.
struct DecoderRig {
  DecoderRig(std::string_view backend_name, std::string_view model_options, int64_t tokens,
             at::ScalarType dtype = at::kFloat, std::string_view backend_options = "")
      : backend(backend_name, backend_options),
        model("decoder", model_options),
        network(tokens, *backend, dtype) {
    backend->start({.dtype = dtype, .ops = &network.ops()});
    model->declare(network.graph());
  }

  DecoderRig& start() {
    network.allocate(true);
    network.initialise(0);
    return *this;
  }

  /// The summed loss, and every gradient of the mean loss.
  NamedTensors step(Batch batch) {
    for (at::Tensor* table :
         {&batch.tokens, &batch.targets, &batch.weights, &batch.positions, &batch.row_keys}) {
      *table = table->to(backend->device());
    }
    NamedTensors results{
        {"loss",
         network.compute_gradients({&batch, 1}, batch.weights.sum().reciprocal()).at("loss")}};
    for (Parameter* parameter : network.trainable_parameters()) {
      results[parameter->name()] = parameter->gradient().clone();
    }
    return results;
  }

  Loaded<Backend> backend;
  Loaded<Model> model;
  Network network;
};

}  // namespace trainer::testing
