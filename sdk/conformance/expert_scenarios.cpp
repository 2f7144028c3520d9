#include <cmath>

#include <trainer/sdk/conformance/scenarios.h>
#include <trainer/sdk/ops/experts.h>

namespace trainer::sdk::scenarios {

void experts(Side& side, int64_t tokens) {
  const int64_t count = side.between(1, 20);
  const int64_t active = side.between(1, 4);
  const int64_t width = side.width(side.flag() ? 40 : 450);
  const int64_t hidden = side.width(100);
  // At one extreme the first expert gets every route, and at the other some go to no expert.
  const int64_t reached = side.flag() ? count + 1 : side.between(1, side.flag() ? 1 : count);
  const Routes routes = Routes::to(side.ids({tokens, active}, reached), count);

  GroupedLinear widen{
      .input = side.input("input", {tokens, width}, side.dtype),
      .weights = {side.parameter("up", {count, hidden, width}, 1 / std::sqrt(width))},
      .routes = routes,
      .gathers = true,
      .precision = only_int8(side.matmul)};
  if (side.flag()) {
    widen.weights.push_back(side.parameter("gate", {count, hidden, width}, 1 / std::sqrt(width)));
  }
  side.output("hidden", side.ops.run(widen));

  const at::Tensor outputs = side.ops.run(
      GroupedLinear{side.input("rows", {tokens * active, hidden}, side.dtype),
                    {side.parameter("down", {count, width, hidden}, 1 / std::sqrt(hidden))},
                    routes,
                    false,
                    only_int8(side.matmul)});
  side.output("output", side.ops.run(CombineExperts{
                            outputs, side.input("gates", {tokens, active}, at::kFloat), routes}));
}

}  // namespace trainer::sdk::scenarios
