#include "mesh/layout.h"

#include <algorithm>
#include <format>

#include <ATen/ceil_div.h>

#include <trainer/api/error.h>

#include "mesh/stages.h"

namespace trainer {
namespace {

/// A token meets every weight once, except in a table that is only looked up.
int64_t cost_of(const Block& block) {
  int64_t cost = 1;
  for (const Parameter* parameter : block.parameters) {
    const bool is_looked_up = std::ranges::any_of(block.sites, [&](const Site* site) {
      return site->kind() == SiteKind::embedding && &site->weight() == parameter;
    });
    cost += is_looked_up ? 0 : element_count(parameter->shape());
  }
  return cost;
}

/// Cuts into pieces of `length`, the last one shorter. Leaves `slice` alone if one would be empty.
bool try_cut(Slice& slice, size_t axis, int64_t length, const Mesh& mesh, Axis along) {
  const int64_t extent = slice.extent.at(axis);
  if (length * (mesh.size(along) - 1) >= extent) {
    return false;
  }
  const int64_t skipped = length * mesh.index(along);
  slice.start[axis] += skipped;
  slice.extent[axis] = std::min(length, extent - skipped);
  return true;
}

/// The parts of a vocabulary need not be equal. They are rounded up, where they can be, so that the
/// matmuls are aligned and the shards of all parts form one regular grid in a checkpoint.
int64_t part_length(const Parameter& parameter, const Mesh& mesh) {
  constexpr int64_t aligned = 64;
  const int64_t extent = parameter.shape().at(parameter.split_axis().value_or(0));
  const int64_t parts = mesh.size(Axis::tensor);
  const int64_t even = at::ceil_div<int64_t>(extent, parts);
  if (parameter.role() == Role::embedding || parameter.role() == Role::head) {
    for (const int64_t multiple :
         {aligned * mesh.size(Axis::fsdp), int64_t{mesh.size(Axis::fsdp)}}) {
      const int64_t rounded = at::ceil_div<int64_t>(even, multiple) * multiple;
      if (extent - (rounded * (parts - 1)) > rounded * 3 / 4) {
        return rounded;
      }
    }
  }
  return even;
}

void check_model_allows(const ModelGraph& graph, const Mesh& mesh) {
  const auto require = [&](Axis axis, bool allowed) {
    if (mesh.size(axis) > 1 && !allowed) {
      throw Refusal(std::format(
          "mesh.{} is {}, but this model cannot be split that way; use mesh.data or mesh.fsdp",
          name_of(axis), mesh.size(axis)));
    }
  };
  require(Axis::tensor, graph.allows_tensor_split());
  require(Axis::expert, graph.allows_expert_split());
  require(Axis::context, graph.allows_context_split());
  if (mesh.size(Axis::pipeline) > std::max<int64_t>(1, std::ssize(graph.blocks()))) {
    throw Refusal(std::format(
        "mesh.pipeline is {}, and each stage needs a block, of which the model has {}; lower it",
        mesh.size(Axis::pipeline), graph.blocks().size()));
  }
  for (const Block* block : graph.blocks()) {
    for (const Site* site : block->sites) {
      if (mesh.size(Axis::tensor) > 1 && site->weight().split_axis() && !site->can_fuse()) {
        throw Refusal(std::format(
            "a transform has changed {}, which mesh.tensor would split; use mesh.fsdp instead",
            site->name()));
      }
    }
  }
}

}  // namespace

std::vector<Parameter*> members_of(Parameter& handle) {
  return handle.members().empty() ? std::vector{&handle} : handle.members();
}

Shape part_sizes(Parameter& handle) {
  if (handle.members().empty()) {
    return handle.part().extent;
  }
  Shape sizes = handle.members().front()->part().extent;
  sizes[0] = 0;
  for (const Parameter* member : handle.members()) {
    sizes[0] += member->part().extent[0];
  }
  return sizes;
}

Layout::Layout(const ModelGraph& graph, Mesh& mesh) : graph_(&graph) {
  check_model_allows(graph, mesh);
  assign_stages(graph, mesh);

  // The replicas share the work of saving.
  std::vector<int64_t> saved_elements(mesh.size(Axis::data));
  for (Parameter* parameter : graph.parameters()) {
    const auto least = std::ranges::min_element(saved_elements);
    *least += element_count(parameter->shape());
    place(*parameter, mesh, static_cast<int>(least - saved_elements.begin()));
    if (parameter->is_here()) {
      parameters_.push_back(parameter);
    }
  }
}

void Layout::assign_stages(const ModelGraph& graph, const Mesh& mesh) {
  std::vector<int64_t> costs;
  for (const Block* block : graph.blocks()) {
    costs.push_back(cost_of(*block));
  }
  const std::vector<size_t> edges = cut_into_stages(costs, mesh.size(Axis::pipeline));
  for (int stage = 0; stage < mesh.size(Axis::pipeline); ++stage) {
    for (size_t index = edges[stage]; index < edges[stage + 1]; ++index) {
      const Block& block = *graph.blocks()[index];
      if (stage == mesh.index(Axis::pipeline)) {
        blocks_.push_back(&block);
      } else if (stage < mesh.index(Axis::pipeline)) {
        trains_before_ |= std::ranges::any_of(block.parameters, &Parameter::trainable);
      }
      for (Parameter* handle : handles_of(block)) {
        for (const Parameter* member : members_of(*handle)) {
          std::vector<int>& stages = placements_[member->name()].stages;
          if (stages.empty() || stages.back() != stage) {
            stages.push_back(stage);
          }
        }
      }
    }
  }
}

void Layout::place(Parameter& parameter, Mesh& mesh, int representing_replica) {
  Placement& placement = placements_.at(parameter.name());
  Slice part = Slice::whole(parameter.shape());
  if (parameter.is_split_by_experts()) {
    try_cut(part, 0, at::ceil_div<int64_t>(part.extent[0], mesh.size(Axis::expert)), mesh,
            Axis::expert);
  }
  int64_t least_rows = part.extent.empty() ? 0 : part.extent[0];
  int64_t most_rows = least_rows;
  if (const auto axis = parameter.split_axis(); axis && mesh.size(Axis::tensor) > 1) {
    const int64_t length = part_length(parameter, mesh);
    if (!try_cut(part, *axis, length, mesh, Axis::tensor)) {
      throw Refusal(std::format("{} {} is too small for mesh.tensor = {}; lower that",
                                parameter.name(), describe(parameter.shape()),
                                mesh.size(Axis::tensor)));
    }
    placement.split_by_tensor = true;
    if (*axis == 0) {
      least_rows -= length * (mesh.size(Axis::tensor) - 1);
      most_rows = length;
    }
  }

  // Either every part is sharded, or none.
  Slice slice = part;
  const int shards = mesh.size(Axis::fsdp);
  const auto fills_all = [&](int64_t rows) {
    return at::ceil_div<int64_t>(rows, shards) * (shards - 1) < rows;
  };
  if (shards > 1 && fills_all(least_rows) && fills_all(most_rows)) {
    placement.split_by_fsdp =
        try_cut(slice, 0, at::ceil_div<int64_t>(part.extent[0], shards), mesh, Axis::fsdp);
  }

  if (std::ranges::count(placement.stages, mesh.index(Axis::pipeline)) == 0) {
    parameter.place_elsewhere();
    return;
  }
  std::vector<Axis> splitting;
  std::vector<Axis> summing{Axis::data, Axis::context};
  (placement.split_by_fsdp ? splitting : summing).push_back(Axis::fsdp);
  (parameter.is_split_by_experts() ? splitting : summing).push_back(Axis::expert);
  if (placement.split_by_tensor) {
    splitting.push_back(Axis::tensor);
  } else if (parameter.is_shared_among_parts()) {
    summing.push_back(Axis::tensor);
  }
  parameter.place(part, slice, mesh.along(splitting));
  placement.summed_over = &mesh.along(summing, placement.stages);
  placement.is_representative =
      mesh.index(Axis::data) == representing_replica &&
      mesh.index(Axis::pipeline) == placement.stages.front() && mesh.index(Axis::context) == 0 &&
      (parameter.is_split_by_experts() || mesh.index(Axis::expert) == 0) &&
      (placement.split_by_fsdp || mesh.index(Axis::fsdp) == 0) &&
      (placement.split_by_tensor || mesh.index(Axis::tensor) == 0);
}

std::vector<Parameter*> Layout::handles_of(const Block& block) const {
  std::vector<Parameter*> handles;
  for (Parameter* parameter : block.parameters) {
    Parameter* handle = &graph_->handle_of(*parameter);
    if (std::ranges::count(handles, handle) == 0) {
      handles.push_back(handle);
    }
  }
  return handles;
}

const Placement& Layout::of(const Parameter& parameter) const {
  return placements_.at((parameter.members().empty() ? parameter : *parameter.members()[0]).name());
}

}  // namespace trainer
