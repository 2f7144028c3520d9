#include <string>

#include "sections.h"
#include "values.h"

namespace trainer::orbax::maxtext_config {
namespace {

void translate_local_tier(Translation& keys) {
  const std::string folder = keys.text("local_checkpoint_directory");
  if (folder.empty() || is_url(folder)) {
    keys.refuse("local_checkpoint_directory", "a local tier needs a folder on each host; name one");
  }
  keys.set("checkpoint.local_dir", absolute_path(folder), "local_checkpoint_directory");
  keys.set("checkpoint.local_every", take_count(keys, "local_checkpoint_period", 0),
           "local_checkpoint_period");
  keys.note("MaxText's local checkpoints are not read; a run resumes only from a persistent one.");
}

void translate_backups(Translation& keys) {
  const std::string interval = "multi_tier_checkpointing_backup_interval_";
  if (keys.has(interval + "steps")) {
    keys.set("checkpoint.every", take_count(keys, interval + "steps", 0), interval + "steps");
  } else {
    constexpr int64_t minute = 60;
    keys.set("checkpoint.backup_seconds", take_count(keys, interval + "minutes", 0) * minute,
             interval + "minutes");
  }
}

void translate_saves(Translation& keys, bool is_multi_tier) {
  const bool is_continuous =
      !is_multi_tier && keys.boolean("enable_continuous_checkpointing", false);
  if (is_multi_tier) {
    translate_backups(keys);
  } else if (is_continuous) {
    keys.set("checkpoint.continuous", true, "enable_continuous_checkpointing");
  } else {
    keys.set("checkpoint.every", take_count(keys, "checkpoint_period", 10000), "checkpoint_period");
  }
  const std::string keep_key = "max_num_checkpoints_to_keep";
  if (keys.take(keep_key); keys.has(keep_key)) {
    keys.set("checkpoint.keep", take_count(keys, keep_key, 1), keep_key);
  } else if (is_continuous) {
    keys.note(
        "MaxText would keep every continuous checkpoint, and fill the disk. Here checkpoint.keep "
        "has its default.");
  } else {
    keys.set("checkpoint.keep", "all", keep_key);
  }
  keys.set("checkpoint.keep_best", 0, "as in MaxText");
  keys.set("checkpoint.async", keys.boolean("async_checkpointing", true), "async_checkpointing");
  keys.set("checkpoint.final", keys.boolean("save_checkpoint_on_completion", true),
           "save_checkpoint_on_completion");
  keys.set("checkpoint.read_once", keys.boolean("enable_single_replica_ckpt_restoring", false),
           "enable_single_replica_ckpt_restoring");

  const bool has_one_controller = keys.boolean("enable_single_controller", false);
  for (const std::string option : {"use_ocdbt", "use_zarr3"}) {
    const std::string key = "checkpoint_storage_" + option;
    keys.set("checkpoint." + option, keys.boolean(key, true) && !has_one_controller,
             has_one_controller ? "enable_single_controller" : key);
  }
}

}  // namespace

void translate_checkpoints(Translation& keys) {
  const bool is_regular = keys.boolean("enable_checkpointing", true);
  const bool is_emergency = keys.boolean("enable_emergency_checkpoint", false);
  const bool is_multi_tier = keys.boolean("enable_multi_tier_checkpointing", false);
  if (is_emergency && is_multi_tier) {
    keys.refuse("enable_emergency_checkpoint",
                "MaxText ignores it beside enable_multi_tier_checkpointing; turn one off");
  }
  if (is_emergency || is_multi_tier) {
    keys.set("checkpoint.name", is_multi_tier ? "multitier" : "emergency",
             is_multi_tier ? "enable_multi_tier_checkpointing" : "enable_emergency_checkpoint");
    translate_local_tier(keys);
  } else {
    keys.set("checkpoint.name", is_regular ? "orbax" : "none", "enable_checkpointing");
  }
  if (is_regular || is_emergency || is_multi_tier) {
    translate_saves(keys, is_multi_tier);
  }
  keys.pass_over(
      "checkpoint_period max_num_checkpoints_to_keep async_checkpointing "
      "save_checkpoint_on_completion "
      "enable_continuous_checkpointing enable_single_replica_ckpt_restoring "
      "checkpoint_storage_use_* "
      "local_checkpoint_directory local_checkpoint_period "
      "multi_tier_checkpointing_backup_interval_*",
      "They are for a kind of saving that is off");
}

}  // namespace trainer::orbax::maxtext_config
