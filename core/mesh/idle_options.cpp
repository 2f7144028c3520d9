#include "mesh/idle_options.h"

#include <algorithm>

#include "config/recovery.h"

namespace trainer {
namespace {

void warn_of_idle_elastic_options(const Options& elastic, const Options& run, int replicas) {
  if (elastic.boolean("enabled")) {
    if (replicas == 1) {
      elastic.warn_of_no_effect("batch", "with one replica (mesh.data)");
    }
    return;
  }
  for (const char* key :
       {"min_replicas", "timeout_seconds", "max_failures", "max_retries", "batch"}) {
    elastic.warn_of_no_effect(key, "without elastic.enabled = true");
  }
  if (!rolls_back(run)) {
    elastic.warn_of_no_effect(
        "snapshot_every", R"(without elastic.enabled = true, or run.on_divergence = "rollback")");
  }
}

}  // namespace

void warn_of_idle_mesh_options(Configuration& configuration, const MeshShape& shape,
                               bool is_on_cpu) {
  const Options& mesh = configuration.core("mesh");
  const Options& elastic = configuration.core("elastic");
  const Options& profile = configuration.core("profile");
  if (shape.size(Axis::context) == 1) {
    mesh.warn_of_no_effect("balance_context", "without mesh.context");
  }
  if (shape.size(Axis::fsdp) == 1 && shape.size(Axis::tensor) == 1) {
    mesh.warn_of_no_effect("sharding_tolerance", "without mesh.fsdp or mesh.tensor");
  }
  if (std::ranges::all_of(all_axes, [&](Axis axis) { return shape.size(axis) == 1; })) {
    if (!elastic.boolean("enabled")) {
      mesh.warn_of_no_effect("timeout_seconds", "with one worker");
    }
    if (profile.value("all_workers") == Value(true)) {
      profile.warn_of_no_effect("all_workers", "with one worker");
    }
  }
  if (is_on_cpu && profile.value("wait_for_device") == Value(false)) {
    profile.warn_of_no_effect("wait_for_device", "on a CPU");
  }
  warn_of_idle_elastic_options(elastic, configuration.core("run"), shape.size(Axis::data));
}

}  // namespace trainer
