#include "settings/recovery_options.h"

#include <format>

#include "config/recovery.h"
#include "mesh/mesh_shape.h"
#include "restore/option_changes.h"

namespace trainer {
namespace {

/// A user who sets the switch explicitly means the other options for later, so they are allowed.
void refuse_without(const Options& options, std::string_view its_switch, std::string_view needed,
                    std::initializer_list<const char*> keys) {
  for (const char* key : keys) {
    if (!options.was_set(its_switch) && options.was_set(key) && !is_kept(options.origin(key))) {
      options.refuse(key, std::format("it has no effect without {}", needed));
    }
  }
}

}  // namespace

void check_recovery_options(Configuration& configuration) {
  const Options& run = configuration.core("run");
  const Options& elastic = configuration.core("elastic");
  refuse_without(run, "on_divergence", "run.on_divergence = \"rollback\"",
                 {"spike_threshold", "max_rollbacks"});
  refuse_without(elastic, "enabled", "elastic.enabled = true",
                 {"min_replicas", "timeout_seconds", "max_failures", "max_retries", "batch"});
  if (!rolls_back(run)) {
    refuse_without(elastic, "enabled",
                   "elastic.enabled = true, or run.on_divergence = \"rollback\"",
                   {"snapshot_every"});
  }
}

void require_launcher(const Options& elastic, bool has_launcher) {
  if (elastic.boolean("enabled") && !has_launcher) {
    elastic.refuse("enabled", "only a launcher can replace workers; start the run with --workers");
  }
}

int replica_size_of(Configuration& configuration, int workers) {
  const int replicas = MeshShape(configuration.core("mesh"), workers).size(Axis::data);
  if (const Options& elastic = configuration.core("elastic");
      elastic.integer("min_replicas") > replicas) {
    elastic.refuse("min_replicas",
                   std::format("this mesh has only {} (mesh.data); lower it", replicas));
  }
  return workers / replicas;
}

}  // namespace trainer
