#include "network/rounded_weights.h"

#include <algorithm>
#include <utility>

namespace trainer {
namespace {

bool is_rounded(const Parameter* parameter) {
  return static_cast<bool>(parameter->rounding());
}

/// Lists the parameters and fused handles that get a tensor of their own.
std::vector<Parameter*> holders_of_copies(const Layout& layout, bool fused) {
  std::vector<Parameter*> holders;
  for (const Block* block : layout.blocks()) {
    for (Parameter* holder : fused ? layout.handles_of(*block) : block->parameters) {
      if (std::ranges::any_of(members_of(*holder), is_rounded) &&
          std::ranges::count(holders, holder) == 0) {
        holders.push_back(holder);
      }
    }
  }
  return holders;
}

}  // namespace

RoundedWeights::RoundedWeights(const Layout& layout, bool fused) {
  for (Parameter* holder : holders_of_copies(layout, fused)) {
    const at::Tensor values = holder->master().new_empty(holder->master().sizes());
    copies_.push_back({holder, values});
    int64_t first = 0;
    for (Parameter* member : holder->members()) {
      const int64_t rows = member->master().size(0);
      copies_.push_back(
          {member, values.narrow(0, std::exchange(first, first + rows), rows).variable_data()});
    }
  }
}

size_t RoundedWeights::bytes(const Layout& layout, bool fused) {
  size_t bytes = 0;
  for (Parameter* holder : holders_of_copies(layout, fused)) {
    for (const Parameter* member : members_of(*holder)) {
      bytes += element_count(member->slice().extent) * c10::elementSize(member->stored_type());
    }
  }
  return bytes;
}

void RoundedWeights::refresh(const OpTable& ops) {
  for (auto& [parameter, values, version] : copies_) {
    if (!parameter->members().empty() || version == parameter->version()) {
      continue;
    }
    const at::Tensor& master = parameter->master();
    values.copy_(is_rounded(parameter) ? parameter->rounding()(master.to(at::kFloat), ops)
                                       : master);
    // An optimizer's op may have renewed the backend's copy from the master.
    parameter->mark_written();
    version = parameter->version();
  }
}

}  // namespace trainer
