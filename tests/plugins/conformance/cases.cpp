// Every op against its reference, values and gradients, on random and often odd shapes.
#include <cmath>

#include <trainer/sdk/conformance/scenarios.h>

#include "compare.h"

namespace trainer::testing {

namespace scenarios = sdk::scenarios;
using sdk::Side;

TEST_CASE("linear") {
  compare_with_reference(36, [](Side& side) { scenarios::linear(side, 900); });
}

TEST_CASE("head and cross-entropy") {
  compare_with_reference(18, [](Side& side) {
    const int64_t tokens = side.between(1, 40);
    scenarios::head(side, tokens, side.width(side.flag() ? 5 : 700));
  });
}

TEST_CASE("attention") {
  compare_with_reference(48, [](Side& side) {
    const int64_t tokens = side.between(1, 140);
    scenarios::attention(side, tokens, side.flag());
  });
}

TEST_CASE("attention over long rows") {
  compare_with_reference(8, [](Side& side) {
    const int64_t tokens = side.between(513, 700);
    scenarios::attention(side, tokens, side.flag());
  });
}

TEST_CASE("attention for a span of the queries") {
  compare_with_reference(36, [](Side& side) {
    const int64_t tokens = side.between(0, 8) == 0 ? side.between(513, 700) : side.between(1, 140);
    scenarios::span_attention(side, tokens, side.flag());
  });
}

TEST_CASE("attention with a cache") {
  compare_with_reference(
      24, [](Side& side) { scenarios::cached_attention(side, side.between(1, 140)); });
}

TEST_CASE("a linear layer for one token") {
  compare_with_reference(18, [](Side& side) {
    const int64_t inputs = side.width(300);
    const int64_t outputs = side.width(900);
    Parameter* weight = side.parameter("weight", {outputs, inputs}, 1 / std::sqrt(inputs));
    Parameter* bias = side.flag() ? side.parameter("bias", {outputs}) : nullptr;
    const at::Tensor input = side.input("input", {1, 1, inputs}, side.dtype);
    side.output("output", side.ops.run(sdk::Linear{input, weight, bias}));
  });
}

TEST_CASE("residual sum and norm") {
  compare_with_reference(36, [](Side& side) {
    const int64_t tokens = side.between(1, 90);
    scenarios::add_norm(side, tokens, std::max<int64_t>(3, side.width(150)));
  });
}

TEST_CASE("activations") {
  using enum sdk::ActivationKind;
  for (const sdk::ActivationKind kind : {gelu, gelu_tanh, relu, silu}) {
    compare_with_reference(
        12, [kind](Side& side) { scenarios::activation(side, side.between(1, 70), kind); });
  }
}

TEST_CASE("an MLP between norms") {
  compare_with_reference(18, scenarios::mlp);
}

TEST_CASE("dropout") {
  compare_with_reference(12, scenarios::dropout);
}

TEST_CASE("embedding") {
  compare_with_reference(12, scenarios::embedding);
}

TEST_CASE("squared norms") {
  compare_with_reference(8, scenarios::squared_norms);
}

TEST_CASE("AdamW update") {
  compare_with_reference(12, [](Side& side) { scenarios::adamw(side, 2); });
}

}  // namespace trainer::testing
