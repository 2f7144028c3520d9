#include "mesh/sharding_assertion.h"

#include <algorithm>
#include <format>
#include <functional>
#include <ranges>
#include <string>
#include <vector>

#include <trainer/api/error.h>

namespace trainer {

void assert_sharded(const ModelGraph& graph, const Layout& layout, const Mesh& mesh,
                    double tolerance) {
  constexpr int most_named = 5;
  struct Offender {
    int64_t elements;
    std::string line;
  };
  std::vector<Offender> offenders;
  double all = 0;
  double unsplit = 0;
  for (const Parameter* parameter : graph.parameters()) {
    const int64_t elements = element_count(parameter->shape());
    const Placement& placement = layout.of(*parameter);
    const bool lacks_fsdp = mesh.size(Axis::fsdp) > 1 && !placement.split_by_fsdp;
    const bool lacks_tensor = mesh.size(Axis::tensor) > 1 && !placement.split_by_tensor;
    all += static_cast<double>(elements);
    if (lacks_fsdp || lacks_tensor) {
      unsplit += static_cast<double>(elements);
      offenders.push_back(
          {elements,
           std::format("  {} {}: {} elements, not split along {}{}{}\n", parameter->name(),
                       describe(parameter->shape()), elements, lacks_fsdp ? "fsdp" : "",
                       lacks_fsdp && lacks_tensor ? " or " : "", lacks_tensor ? "tensor" : "")});
    }
  }
  if (unsplit <= tolerance * all) {
    return;
  }
  std::ranges::stable_sort(offenders, std::greater(), &Offender::elements);
  std::string lines;
  for (const Offender& offender : offenders | std::views::take(most_named)) {
    lines += offender.line;
  }
  throw Refusal(std::format(
      "this mesh leaves {:.2f}% of the weights unsplit, and mesh.sharding_tolerance allows "
      "{:.2f}%. The largest:\n{}Choose another mesh, or raise mesh.sharding_tolerance",
      100 * unsplit / all, 100 * tolerance, lines));
}

}  // namespace trainer
