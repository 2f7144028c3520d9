#include "mesh/context_order.h"

#include <format>

#include <trainer/api/error.h>

namespace trainer {

std::vector<int64_t> context_order(int workers, bool balanced, int64_t sequence_length) {
  balanced = balanced && workers > 1;
  if (balanced && workers % 2 != 0) {
    throw Refusal(std::format(
        "mesh.context is {}, and the balanced order needs an even number; choose one, or set "
        "mesh.balance_context=false",
        workers));
  }
  const int spans = balanced ? 2 * workers : workers;
  if (sequence_length % spans != 0) {
    throw Refusal(
        std::format("mesh.context = {} cuts a sequence into {} spans{}, and data.sequence_length "
                    "is {}; make it a multiple of {}",
                    workers, spans, balanced ? " (two per worker, for mesh.balance_context)" : "",
                    sequence_length, spans));
  }
  std::vector<int64_t> order;
  for (int worker = 0; worker < workers; ++worker) {
    order.push_back(worker);
    if (balanced) {
      order.push_back(spans - 1 - worker);
    }
  }
  return order;
}

}  // namespace trainer
