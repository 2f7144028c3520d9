#include "network/weight_formats.h"

#include <algorithm>
#include <map>

namespace trainer {
namespace {

/// What all the sites of one handle do with it.
struct Uses {
  bool is_in_plain_aten = false;
  bool is_router = false;
  bool is_looked_up = false;
  bool is_hidden = true;

  bool needs_fp32() const { return is_in_plain_aten || is_router; }
};

std::map<Parameter*, Uses> uses_of_handles(ModelGraph& graph) {
  std::map<Parameter*, Uses> all;
  for (const Block* block : graph.blocks()) {
    for (const Site* site : block->sites) {
      Parameter& weight = site->weight();
      Uses& uses = all[&graph.handle_of(weight)];
      uses.is_in_plain_aten |= !site->can_fuse() || weight.rounding();
      uses.is_router |= weight.role() == Role::router;
      uses.is_looked_up |= site->kind() == SiteKind::embedding;
      uses.is_hidden &= weight.role() != Role::head && weight.role() != Role::embedding;
    }
  }
  return all;
}

bool trains_whole(const Parameter& handle) {
  return handle.trainable() && std::ranges::all_of(handle.members(), &Parameter::trainable);
}

}  // namespace

void hold_frozen_weights(ModelGraph& graph, const WeightFormat& format) {
  for (const auto& [handle, uses] : uses_of_handles(graph)) {
    if (handle->trainable()) {
      continue;
    }
    if (format.packing != Packing::none && uses.is_hidden && !uses.is_looked_up &&
        !uses.needs_fp32()) {
      handle->hold_packed(format.packing);
    } else {
      handle->hold_once(format.is_only_for_matmuls && uses.needs_fp32() ? at::kFloat
                                                                        : format.dtype);
    }
  }
}

void freeze_for_inference(ModelGraph& graph) {
  for (const auto& [handle, uses] : uses_of_handles(graph)) {
    if (!uses.needs_fp32()) {
      handle->freeze();
    }
  }
}

void hold_masters_in_bf16(ModelGraph& graph) {
  for (const auto& [handle, uses] : uses_of_handles(graph)) {
    if (trains_whole(*handle) && !uses.needs_fp32()) {
      handle->hold_once(at::kBFloat16, at::kBFloat16);
    }
  }
}

void hold_only_as_multiplied(ModelGraph& graph, at::ScalarType dtype) {
  for (const auto& [handle, uses] : uses_of_handles(graph)) {
    if (dtype != at::kFloat && trains_whole(*handle) && !uses.needs_fp32() && !uses.is_looked_up) {
      handle->hold_once(dtype);
    }
  }
}

}  // namespace trainer
