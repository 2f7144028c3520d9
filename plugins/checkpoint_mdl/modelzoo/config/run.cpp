#include <algorithm>
#include <cmath>
#include <filesystem>
#include <format>
#include <map>

#include <trainer/sdk/io/file.h>
#include <trainer/sdk/io/spelling.h>

#include "modelzoo/config/parts.h"
#include "modelzoo/config/selection.h"

namespace trainer::mdl::modelzoo {
namespace {

namespace fs = std::filesystem;

bool holds_checkpoints(const fs::path& folder) {
  std::error_code ignored;
  return std::ranges::any_of(fs::directory_iterator(folder, ignored), [](const fs::path& file) {
    return file.filename().string().starts_with("checkpoint_") && file.extension() == ".mdl";
  });
}

Value states_to_load(ConfigTranslation& books, const Sections& sections, const std::string& key) {
  static const std::map<std::string, std::string> ours{
      {"model", "model"},          {"optimizer", "optimizer"}, {"sparsity", "transforms"},
      {"dataloader", "data"},      {"grad_scaler", "scaler"},  {"lr_scheduler", "scheduler"},
      {"schedulers", "scheduler"}, {"global_step", "step"},    {"all", "all"}};
  std::string names = sdk::lower_case(sdk::join(books.texts(key), ","));
  std::erase(names, ' ');
  std::set<std::string> states;
  for (const std::string& name : sdk::split(names.empty() ? "all" : names, ',')) {
    if (ours.contains(name)) {
      states.insert(ours.at(name));
    } else {
      books.refuse(key,
                   "it takes all, or some of model, optimizer, sparsity, dataloader, grad_scaler, "
                   "lr_scheduler and global_step");
    }
  }
  if (states.contains("all")) {
    return "all";
  }
  // In Model Zoo the masks are a part of the model's state.
  if (states.contains("model") &&
      !(sparsity_entries(books, sections).empty() && selective_entries(books, sections).empty())) {
    states.insert("transforms");
  }
  return Value::List(states.begin(), states.end());
}

void translate_start(ConfigTranslation& books, const Sections& sections,
                     const fs::path& model_dir) {
  const std::string path_key =
      sections.is_flat ? "runconfig.checkpoint_path" : sections.trainer + "fit.ckpt_path";
  const std::string states_key = sections.either("runconfig.load_checkpoint_states",
                                                 "LoadCheckpointStates", "load_checkpoint_states");
  const std::string checkpoint = sections.either("runconfig.", "checkpoint.");
  const fs::path path = books.path(path_key);
  const bool has_own =
      books.boolean(checkpoint + "autoload_last_checkpoint", true) && holds_checkpoints(model_dir);
  if (path.empty() && books.boolean(checkpoint + "autoload_last_checkpoint", true)) {
    const std::string lack =
        "a search for checkpoints under other names; give the newest as " + path_key;
    books.require(sections.init + "checkpoint.checkpoint_name", "checkpoint_{step}.mdl", lack);
    books.require(sections.init + "checkpoint.checkpoint_root", {}, lack);
  }
  if (path.empty() && !has_own) {
    books.pass_over(std::format("{} {}disable_strict_checkpoint_loading", states_key, checkpoint),
                    "There is no checkpoint to load");
    books.note(
        std::format("No checkpoint is loaded from {}, so the run starts afresh. To resume from "
                    "one, set run.init_from, and run.init_states = \"all\".",
                    model_dir.string()));
    return;
  }
  const Value states = states_to_load(books, sections, states_key);
  books.set("run.init_from", (path.empty() ? model_dir : path).string(),
            path.empty() ? "autoload_last_checkpoint" : path_key);
  books.set("run.init_states", states, "load_checkpoint_states");
  if (books.boolean(checkpoint + "disable_strict_checkpoint_loading", false)) {
    books.set("run.init_strict", false, "disable_strict_checkpoint_loading");
  }
  if (has_own && (!path.empty() || states != Value("all"))) {
    books.note(
        std::format("As the file says, this does not resume the run in {0}. For that, set "
                    "run.init_from = {0} and run.init_states = \"all\".",
                    Value(model_dir.string()).to_toml()));
  }
}

void translate_saving(ConfigTranslation& books, const Sections& sections) {
  const std::string every = sections.either("runconfig.checkpoint_steps", "checkpoint.steps");
  const int64_t steps = books.integer(every, 0);
  books.set("checkpoint.name", "mdl");
  books.set("checkpoint.every", steps > 0 ? Value(steps) : Value(), every);
  if (steps <= 0) {
    books.note(
        "Model Zoo would save no checkpoint. This run does, unless you set checkpoint.name = "
        "\"none\".");
  } else {
    books.set("checkpoint.keep_best", 0, "as in Model Zoo");
  }
  books.carry(sections.either("runconfig.max_checkpoints", "KeepNCheckpoints", "n"),
              "checkpoint.keep", steps > 0 ? Value("all") : Value());
  books.carry(sections.either("runconfig.", "checkpoint.") + "save_initial_checkpoint",
              "checkpoint.initial");
  books.pass_over("checkpoint_name checkpoint_root strict_version",
                  "The run's checkpoints are in its own folder, under the usual names",
                  sections.init + "checkpoint.");
}

void translate_length(ConfigTranslation& books, const Sections& sections) {
  const std::string loop = sections.either("runconfig.", "loop.");
  books.carry(loop + "max_steps", "run.steps");
  books.carry(loop + "num_steps", "run.more_steps");
  books.carry(loop + "num_epochs", "run.epochs");
  if (books.has(loop + "num_epochs")) {
    books.carry(loop + "steps_per_epoch", "run.steps_per_epoch", "whole_batches");
  } else if (!books.has(loop + "max_steps") && !books.has(loop + "num_steps")) {
    books.refuse(loop + "max_steps", "one of max_steps, num_steps and num_epochs is needed");
  }
  books.pass_over(loop + "steps_per_epoch", idle_there);
  if (!books.has(sections.evaluation_data.substr(0, sections.evaluation_data.size() - 1))) {
    return;
  }
  books.carry(loop + "eval_steps", "eval.batches");
  const Value frequency = books.take(loop + "eval_frequency");
  if (!frequency.holds<double>()) {
    books.set("eval.every",
              frequency.empty() && sections.is_flat && books.has(loop + "num_epochs") ? "epoch"
                                                                                      : frequency,
              "eval_frequency");
  } else if (frequency.real() > 0 && frequency.real() < 1) {
    const int64_t steps = books.integer(loop + "num_steps", books.integer(loop + "max_steps", 0));
    books.set(
        "eval.every",
        steps > 0
            ? Value(static_cast<int64_t>(std::ceil(frequency.real() * static_cast<double>(steps))))
            : Value("epoch"),
        "eval_frequency");
  } else if (frequency.real() != 1) {
    books.set("eval.every", books.integer(loop + "eval_frequency", 0), "eval_frequency");
  }
}

void translate_watching(ConfigTranslation& books, const Sections& sections) {
  const int64_t every =
      books.integer(sections.either("runconfig.log_steps", "logging.log_steps"), 1);
  books.set("log.every", every > 0 ? Value(every) : Value(), "log_steps");
  const auto turn_on = [&](const char* ours, const char* flat, const char* callback) {
    if (sections.is_flat ? books.boolean(flat, false) : sections.has_callback(callback)) {
      const std::string arguments = sections.callback(callback);
      books.take(arguments.substr(0, arguments.size() - 1));
      books.set(ours, true, sections.is_flat ? flat : callback);
    }
  };
  turn_on("log.norms", "optimizer.log_summaries", "ComputeNorm");
  turn_on("debug.inputs", "runconfig.log_input_summaries", "LogInputSummaries");
  turn_on("debug.activations", "runconfig.dump_activations", "DumpActivations");
  if (sections.is_flat) {
    books.carry("runconfig.check_loss_values", "run.check_loss");
  }
  books.pass_over(
      "logging summary_dir legacy_event_dirs op_profiler_config experimental.listeners "
      "use_cstorch_optimizer_step enable_act_frequency",
      for_their_logs, "runconfig.");
  books.pass_over("wandb runconfig.wandb optimizer.ws_summary", for_their_logs);
  books.pass_over("logging loggers precision.log_loss_scale", for_their_logs, sections.init);
  books.pass_over(
      "*Listener *Profiler Log* ComputeNorm* Dump* CheckLoss NaNChecker ModelEvalMetrics "
      "ModelZooParamsMetadata FlopUtilization SavePerformanceData SamplesStreamedInfo CountParams "
      "*Notification",
      for_their_logs, sections.init + "callbacks.*.");
}

void pass_over_cluster(ConfigTranslation& books, const Sections& sections) {
  books.pass_over(
      "target_device num_csx compile_dir precision_opt_level lazy_initialization drop_data "
      "retrace_every_iteration num_*_servers num_workers_per_csx "
      "mgmt_* job_* mount_dirs python_paths credentials_path debug_args* ini *_memory_gi "
      "transfer_processes wsc_log_level disable_version_check "
      "cbcore_image log_initialization fabric_type_blacklist hf_cache_dir dist_backend dist_addr "
      "init_method main_process_id sync_batchnorm",
      for_their_cluster, "runconfig.");
  books.pass_over(
      "backend.backend_type backend.cluster_config backend.compile_* backend.validate_only "
      "backend.drop_data backend.retrace_* backend.dist_backend backend.init_method "
      "backend.main_process_id backend.sync_batchnorm device precision.precision_opt_level "
      "callbacks.*Flags callbacks.*.HFCacheDir callbacks.*.DebugArgsPath callbacks.*.AutoRestart "
      "autorestart",
      for_their_cluster, sections.init);
  constexpr const char* commands = "Here the commands train, eval and check choose that";
  books.pass_over("mode compile_only validate_only", commands, "runconfig.");
  books.pass_over("validate validate_all", commands, sections.trainer);
}

}  // namespace

void translate_run(ConfigTranslation& books, const Sections& sections) {
  const std::string folder_key = sections.either("runconfig.model_dir", "model_dir");
  const fs::path named = books.path(folder_key);
  const fs::path model_dir =
      named.empty() ? sdk::absolute_path(books.has(folder_key) ? "." : "model_dir") : named;
  books.set("run.dir", (model_dir / "trainer").string(), "model_dir");
  books.carry(sections.either("runconfig.seed", "seed"), "run.seed");
  translate_length(books, sections);
  translate_start(books, sections, model_dir);
  translate_saving(books, sections);
  translate_watching(books, sections);
  pass_over_cluster(books, sections);
}

}  // namespace trainer::mdl::modelzoo
