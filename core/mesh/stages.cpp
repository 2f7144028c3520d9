#include "mesh/stages.h"

#include <limits>

namespace trainer {

// Minimises the sum of squared costs. Minimising the maximum would leave cheap stages to chance.
std::vector<size_t> cut_into_stages(std::span<const int64_t> costs, size_t stages) {
  struct Best {
    double squares = std::numeric_limits<double>::infinity();
    size_t last_stage_begins = 0;
  };
  // `best[s][b]` is the best way to cut the first b blocks into s stages.
  std::vector best(stages + 1, std::vector<Best>(costs.size() + 1));
  best[0][0].squares = 0;
  for (size_t stage = 1; stage <= stages; ++stage) {
    for (size_t end = 1; end <= costs.size(); ++end) {
      double cost = 0;
      for (size_t first = end; first-- > 0;) {
        cost += static_cast<double>(costs[first]);
        const double squares = best[stage - 1][first].squares + (cost * cost);
        if (squares < best[stage][end].squares) {
          best[stage][end] = {squares, first};
        }
      }
    }
  }
  std::vector<size_t> edges(stages + 1, costs.size());
  for (size_t stage = stages; stage > 0; --stage) {
    edges[stage - 1] = best[stage][edges[stage]].last_stage_begins;
  }
  return edges;
}

}  // namespace trainer
