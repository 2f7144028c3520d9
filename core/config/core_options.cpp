#include "config/core_options.h"

#include <algorithm>
#include <array>
#include <string>
#include <utility>

#include <trainer/sdk/io/url.h>

#include "config/assignment.h"

namespace trainer {
namespace {

using enum OptionType;
using enum OnResume;
using enum OptionUse;

Option& declare_name(Options& options, std::string help) {
  return options.declare("name", string, std::move(help));
}

/// A resume may change such an option, even that of a finished run.
Option& declare_harmless(Options& options, const char* name, OptionType type, const char* help) {
  return options.declare(name, type, help).on_resume(harmless);
}

/// Such an option is harmless too, and a resume does not keep its value.
Option& declare_per_start(Options& options, const char* name, OptionType type, const char* help) {
  return declare_harmless(options, name, type, help).per_start();
}

void declare_run(Options& options) {
  declare_per_start(options, "dir", path, "The folder for the run's logs and checkpoints")
      .by_default_from("runs/<configuration's name>, or runs/<data>-<backend>-<checkpointer>");
  options
      .declare("seed", integer,
               "The seed for the initial weights, dropout and the order of the data")
      .by_default(0)
      .at_least(0)
      .on_resume(guarded)
      .also_for(checking_coordinates);
  options
      .declare("steps", integer,
               "The step at which the run ends; if several limits are set, the earliest applies")
      .by_default_from("1000, if no other end is given")
      .at_least(1);
  options
      .declare("more_steps", integer,
               "End the run this many steps after the step at which it first started")
      .at_least(1);
  options.declare("epochs", real, "End the run after this many epochs")
      .by_default_from("3 for examples from run.init_from, if no other end is given")
      .above(0);
  options.declare("tokens", integer, "End the run once it has trained on this many tokens")
      .at_least(1)
      .at_most(1e15);
  declare_harmless(
      options, "fit_examples", boolean,
      "Derive the default sequence length, and the defaults for fine-tuning, from the examples")
      .by_default(true)
      .formerly(false);
  options
      .declare("steps_per_epoch", integer,
               "The steps in one epoch; whole_batches drops the last batch if it is partial")
      .words({"all_data", "whole_batches"})
      .by_default("all_data")
      .formerly("whole_batches")
      .at_least(1);
  declare_per_start(options, "time_limit_seconds", real,
                    "Save a checkpoint and exit with code 75 this long after starting")
      .above(0);
  declare_per_start(options, "threads", integer,
                    "Compute threads per worker; auto divides the usable cores among the workers")
      .by_default("auto")
      .words({"auto"})
      .at_least(1)
      .at_most(4096)
      .affects_rounding()
      .also_for(evaluating)
      .also_for(generating)
      .also_for(checking_coordinates);
  declare_harmless(options, "deterministic", boolean,
                   "On a GPU, use only deterministic kernels, for bitwise reproducible results")
      .by_default(false)
      .affects_rounding();
  declare_per_start(options, "resume", integer,
                    "The step to resume from, or never to start from scratch; applies only once")
      .words({"auto", "never"})
      .by_default("auto")
      .at_least(0);
  declare_per_start(
      options, "reset", string,
      "Options or tables whose recorded values a resume drops, to resolve them as a new run would")
      .list()
      .by_default(Value::List{});
  options
      .declare("init_from", path, "The checkpoint or pretrained model that a new run starts from")
      .words(sdk::with_bucket_urls())
      .on_resume(guarded);
  options.declare("init_states", choice, "The parts of the state to load from run.init_from")
      .words({"model", "optimizer", "scheduler", "scaler", "data", "transforms", "step", "all"})
      .list()
      .by_default(Value::List{"model"})
      .on_resume(guarded);
  declare_harmless(options, "init_strict", boolean,
                   "Refuse a run.init_from checkpoint with missing or unexpected arrays")
      .by_default(true);
  declare_per_start(options, "accept_changes", boolean,
                    "Resume although the data or a seed has changed")
      .by_default(false);
  declare_per_start(options, "check_memory", boolean, "Refuse a run whose memory plan does not fit")
      .by_default(true);
  declare_harmless(options, "check_loss", boolean, "End the run when a loss is not finite")
      .by_default(true);
  declare_harmless(options, "max_consecutive_skips", integer,
                   "End the run after this many consecutive steps with a non-finite gradient")
      .by_default(10)
      .at_least(1);
  declare_harmless(options, "on_divergence", choice,
                   "On divergence, end the run, or roll back and skip the batches that caused it")
      .words({"fail", "rollback"})
      .by_default("fail");
  declare_harmless(
      options, "spike_threshold", real,
      "With rollback, a loss above this multiple of its recent mean counts as divergence")
      .by_default(2.0)
      .above(1);
  declare_harmless(options, "max_rollbacks", integer,
                   "End the run if it diverges again after this many rollbacks")
      .by_default(10)
      .at_least(0);
  declare_per_start(options, "stop_signals", choice,
                    "The signals that make the run save a checkpoint and exit with code 75")
      .words({"TERM", "INT", "HUP", "QUIT", "USR1", "USR2", "XCPU"})
      .list()
      .by_default(Value::List{"TERM", "INT", "HUP", "XCPU"});
  declare_per_start(options, "grace_seconds", real,
                    "Exit without saving if the run has not stopped this long after a stop signal")
      .above(0);
}

void declare_backend(Options& options) {
  declare_name(options, "The compute backend")
      .by_default("auto")
      .on_resume(harmless)
      .affects_rounding();
}

void declare_model(Options& options) {
  declare_name(options, "The model").on_resume(fixed);
}

void declare_objective(Options& options) {
  declare_name(options, "The training objective").on_resume(fixed);
}

void declare_data(Options& options) {
  declare_name(options, "The source of the data").on_resume(guarded).also_for(tokenizing);
  options.declare("sequence_length", integer, "The maximum number of tokens in a sequence")
      .by_default_from("the model's, or what the longest example needs")
      .at_least(1)
      .at_most(sequence_length_limit)
      .on_resume(guarded)
      .also_for(generating);
  options
      .declare("batch_size", integer,
               "The global batch size: sequences per update, over all workers and gradient "
               "accumulation steps")
      .by_default_from("the model's")
      .at_least(1)
      .at_most(1 << 24);
  declare_per_start(options, "micro_batch_size", integer,
                    "The micro-batch size for gradient accumulation, in sequences of full length; "
                    "auto is the largest that fits, and explore only benchmarks the sizes")
      .by_default("auto")
      .words({"auto", "explore"})
      .at_least(1)
      .affects_rounding();
  options
      .declare("padding_free", boolean,
               "Skip padding tokens, and compute logits only for target tokens")
      .by_default(true)
      .affects_rounding();
  options.declare("explore.min", integer, "The smallest micro-batch size that explore tries")
      .at_least(1)
      .per_start();
  options.declare("explore.max", integer, "The largest micro-batch size that explore tries")
      .at_least(1)
      .per_start();
  options
      .declare("rampup.start", integer,
               "Batch size ramp-up: the initial batch size, which grows to batch_size")
      .at_least(1);
  options
      .declare("rampup.increment", integer,
               "The sequences that each stage of the ramp-up adds to the batch")
      .at_least(1);
  options.declare("rampup.rows", integer, "The length of the whole ramp-up, in sequences")
      .at_least(1)
      .at_most(0x1p60);
  options.declare("seed", integer, "The seed for the order of the data")
      .by_default_from("run.seed")
      .at_least(0)
      .on_resume(guarded);
  options
      .declare("skip_steps", integer,
               "Each of these steps skips its batch, and trains on the next one")
      .list()
      .by_default(Value::List{})
      .at_least(1);
  for (const char* name :
       {"batch_size", "micro_batch_size", "explore.min", "explore.max", "rampup.start",
        "rampup.increment", "rampup.rows", "seed", "skip_steps"}) {
    options.declaration(name).not_for(evaluating);
  }
}

void declare_group(Options& options) {
  options
      .declare("filter", string,
               "Globs that select parameters; one must match whole dot-separated parts of the name")
      .list();
  options.declare("role", choice, "Select parameters by their role in the model")
      .words({"embedding", "attention", "mlp_input", "mlp_output", "head", "norm", "bias", "other"})
      .list();
  options.declare("lr_scale", real, "Multiplies the scheduled learning rate")
      .by_default_from("the model's, which is 1 without muP")
      .at_least(0);
  options
      .declare("frozen", boolean,
               "Freeze these parameters: they get no gradient or optimizer state")
      .on_resume(fixed);
  options.declare("tags", string, "Tags by which a scheduler can select this group").list();
}

void declare_optimizer(Options& options) {
  declare_name(options, "The optimizer").on_resume(fixed);
  options.declare("clip_norm", real, "Gradient clipping: the maximum global norm; 0 turns it off")
      .by_default(1.0)
      .at_least(0);
  options
      .declare("clip_value", real,
               "Gradient clipping by value, applied after clip_norm; 0 turns it off")
      .by_default(0.0)
      .at_least(0);
  options
      .declare("skip_unused", boolean,
               "Skip a parameter whose gradient is all zero, without advancing its step count")
      .by_default(false)
      .on_resume(fixed);
  declare_harmless(options, "offload", boolean,
                   "CPU offload: keep master weights and optimizer state in host memory, and "
                   "update block by block")
      .by_default(false);
  Tables& groups = options.declare_tables(
      "group", "A parameter group with its own settings; later groups override earlier ones");
  groups.declare = declare_group;
  groups.overrides = true;
}

void declare_tags(Options& options) {
  options
      .declare("tags", string,
               "Apply the schedule only to parameter groups with one of these tags; `untagged` "
               "selects the parameters with none")
      .list()
      .by_default_from("all parameters");
}

void declare_scheduler(Options& options) {
  declare_name(options, "The learning rate schedule");
  declare_tags(options);
  Tables& decay = options.declare_tables("weight_decay", "The weight decay schedule");
  decay.declare = declare_tags;
  decay.kind = Kind::scheduler;
  decay.is_single = true;
  Tables& extra =
      options.declare_tables("extra", "Additional schedules; later ones override earlier ones");
  extra.kind = Kind::scheduler;
  extra.declare = [](Options& entry) {
    declare_tags(entry);
    entry.declare("drives", choice, "The value that this schedule controls")
        .words({"lr", "weight_decay"})
        .by_default("lr");
  };
}

void declare_precision(Options& options) {
  options
      .declare(
          "dtype", choice,
          "The dtype of matmuls, for mixed precision; auto is bf16 where that is fast, else fp32")
      .words({"auto", "fp32", "bf16", "fp16", "cbfloat16"})
      .by_default("auto")
      .affects_rounding();
  const auto declare_for_training = [&](const char* name, OptionType type,
                                        const char* help) -> Option& {
    return options.declare(name, type, help)
        .not_for(evaluating)
        .not_for(generating)
        .not_for(checking_coordinates);
  };
  declare_for_training("matmul", choice, "8-bit matmuls in training: int8 on a CPU, fp8 on a GPU")
      .words({"full", "int8", "fp8"})
      .by_default("full")
      .affects_rounding();
  declare_for_training("matmul_passes", choice,
                       "Where to use 8-bit matmuls; backward keeps the forward pass exact")
      .words({"all", "backward"})
      .by_default("all")
      .affects_rounding();
  declare_for_training("full_last_steps", integer,
                       "Turn 8-bit matmuls off for this many steps at the end of the run")
      .by_default(0)
      .at_least(0)
      .affects_rounding();
  options
      .declare("frozen_dtype", choice,
               "The dtype of frozen matrices, in memory and in checkpoints; nf4 gives QLoRA")
      .words({"fp32", "bf16", "fp16", "int8", "nf4"})
      .by_default("fp32")
      .on_resume(OnResume::fixed);
  declare_for_training("master_dtype", choice,
                       "The dtype of the master weights and gradients of trained matrices; bf16 "
                       "uses stochastic rounding")
      .words({"fp32", "bf16"})
      .by_default("fp32")
      .on_resume(OnResume::fixed);
  const auto declare_scale = [&](const char* name, const char* help) -> Option& {
    return options.declare(name, real, help).at_least(0x1p-14).at_most(0x1p64);
  };
  declare_scale("loss_scale", "The loss scale; auto is dynamic for fp16, else 1")
      .words({"auto", "dynamic"})
      .by_default("auto");
  declare_scale("initial_loss_scale", "The initial value of a dynamic loss scale")
      .by_default_from("32768");
  declare_scale("min_loss_scale", "The minimum of a dynamic loss scale").by_default_from("2^-14");
  declare_scale("max_loss_scale", "The maximum of a dynamic loss scale").by_default_from("32768");
  options
      .declare("growth_steps", integer,
               "A dynamic loss scale doubles after more than this many steps without a change")
      .by_default_from("2000")
      .at_least(1);
  options
      .declare("overflow_tolerance", real,
               "A dynamic loss scale halves when more than this fraction of those steps overflow")
      .by_default_from("0")
      .at_least(0)
      .below(1);
}

void declare_checkpoint(Options& options) {
  declare_name(options, "The checkpoint format, or none").on_resume(harmless).also_for(reading);
  declare_per_start(options, "read_once", boolean,
                    "One worker reads the data that several need, and sends it to the others")
      .by_default(false)
      .not_for(converting);
}

void declare_task(Options& options) {
  const auto declare_path = [&](const char* name, const char* help) {
    declare_harmless(options, name, path, help)
        .words(sdk::with_bucket_urls({sdk::hub_prefix}))
        .per_host();
  };
  declare_path("path", "The task's questions: a file, a folder, a glob or a published data set");
  declare_harmless(options, "name", string, "The prefix for the names of its results")
      .by_default_from("that of its path");
  declare_harmless(options, "shots", integer,
                   "The number of few-shot examples before each question")
      .by_default(0)
      .at_least(0)
      .at_most(1024);
  declare_path("shots_path", "The questions to use as few-shot examples; the first ones are taken");
  declare_harmless(options, "limit", integer, "Evaluate only the first N questions").at_least(1);
}

void declare_eval(Options& options) {
  options.declare_tables("task", "Multiple-choice tasks, scored at each evaluation").declare =
      declare_task;
  declare_harmless(options, "every", integer,
                   "Evaluate on the validation set every N steps; 0 evaluates only at the end")
      .words({"epoch"})
      .by_default_from("epoch for examples from run.init_from, else 0")
      .at_least(0)
      .not_for(evaluating);
  declare_harmless(options, "initial", boolean, "Also evaluate before the first step")
      .by_default_from("true for examples from run.init_from, unless every is 0")
      .not_for(evaluating);
  declare_harmless(options, "target_loss", real,
                   "Early stopping: end the run once the validation loss is at or below this")
      .at_least(0)
      .not_for(evaluating);
  declare_harmless(options, "batches", integer,
                   "The number of validation batches in one evaluation")
      .by_default("all")
      .words({"all"})
      .at_least(1);
  declare_harmless(options, "batch_size", integer, "The sequences in one validation batch")
      .by_default_from("data.batch_size")
      .at_least(1)
      .at_most(1 << 24);
  declare_per_start(options, "micro_batch_size", integer,
                    "The sequences in one validation micro-batch")
      .by_default_from("data.micro_batch_size")
      .at_least(1);
}

void declare_mesh(Options& options) {
  const auto declare_axis = [&](const char* name, int64_t size, const char* help) {
    declare_harmless(options, name, integer, help)
        .by_default(size)
        .at_least(-1)
        .at_most(1 << 20)
        .affects_rounding();
  };
  declare_axis(
      "data", -1,
      "Data parallelism: replicas of the model; one axis may be -1, to take the remaining workers");
  declare_axis("fsdp", 1,
               "FSDP: workers that split the batch and shard the weights and optimizer state");
  declare_axis("expert", 1, "Expert parallelism: workers that split the batch and the experts");
  declare_axis("tensor", 1,
               "Tensor parallelism: workers that split the heads, the MLP and the vocabulary");
  declare_axis("context", 1, "Context parallelism: workers that split the tokens of each sequence");
  declare_axis("pipeline", 1, "Pipeline parallelism: workers that split the layers");
  declare_harmless(
      options, "balance_context", boolean,
      "Balance context parallelism by giving each worker an early and a late span of a sequence")
      .by_default(true)
      .affects_rounding();
  declare_harmless(options, "sharding_tolerance", real,
                   "The fraction of the weights that fsdp or tensor may leave unsharded")
      .by_default(0.02)
      .at_least(0)
      .at_most(1);
  declare_harmless(options, "timeout_seconds", real,
                   "How long a worker waits for another before the run fails")
      .by_default(600.0)
      .above(0)
      .at_most(1e7);
}

void declare_elastic(Options& options) {
  declare_per_start(options, "enabled", boolean,
                    "Continue training when workers are lost, and replace them")
      .by_default(false);
  declare_per_start(options, "min_replicas", integer,
                    "The minimum number of complete replicas; with fewer, the run waits")
      .by_default(1)
      .at_least(1);
  // It decides where a rollback goes, and so outlasts the start.
  declare_harmless(options, "snapshot_every", integer,
                   "Copy the state to host memory every N steps")
      .by_default(5)
      .at_least(1);
  declare_per_start(options, "timeout_seconds", real,
                    "A worker that is silent for this long counts as lost")
      .by_default(30.0)
      .at_least(0.2)
      .at_most(1e6);
  declare_per_start(options, "max_failures", integer, "End the run at this many failures")
      .by_default(100)
      .at_least(1);
  declare_per_start(options, "max_retries", integer,
                    "End the run after more than this many failures without progress")
      .by_default(3)
      .at_least(0);
  declare_per_start(options, "batch", choice,
                    "While replicas are missing, keep the global batch size or scale it down")
      .words({"keep", "scale"})
      .by_default("keep");
}

void declare_log(Options& options) {
  declare_harmless(options, "every", integer,
                   "Log to the console every N steps; metrics.jsonl has every step")
      .by_default(100)
      .by_default_from("100; for examples from run.init_from, at most a twentieth of the run")
      .at_least(1);
  declare_harmless(options, "level", choice, "The lowest level of message to show")
      .words({"debug", "info", "warning", "error"})
      .by_default("info")
      .also_for(evaluating)
      .also_for(generating)
      .also_for(checking_coordinates);
  declare_harmless(options, "tensorboard", boolean, "Write event files for TensorBoard")
      .by_default(true);
  declare_harmless(options, "norms", boolean,
                   "Log the norms of the weights and the gradients, in total and per block")
      .by_default(false);
}

void declare_window(Options& options, const char* first, const char* steps) {
  const auto declare = [&](const char* name, const char* help) -> Option& {
    return declare_harmless(options, name, integer, help).at_least(1).at_most(1e15);
  };
  declare("first", "The first step to record").by_default_from(first);
  declare("steps", "The number of consecutive steps to record").by_default_from(steps);
  declare("every", "Record again every N steps").by_default_from("never");
}

void declare_profile(Options& options) {
  declare_window(options, "3; any of these three options turns the profiler on", "5");
  declare_harmless(options, "all_workers", boolean,
                   "Write a trace on every worker, not only on the first")
      .by_default_from("false");
  declare_harmless(options, "wait_for_device", boolean,
                   "On a GPU, synchronize after each op, so that each op is timed accurately")
      .by_default_from("true");
}

void declare_listener(Options& options) {
  declare_harmless(options, "type", choice, "summary stores the tensors, and norm logs their norms")
      .words({"summary", "norm"});
  declare_harmless(options, "name", string, "The prefix for the names of its results")
      .by_default_from("its type");
  declare_harmless(options, "tensors", string, "Globs over the names of tensors").list();
}

void declare_debug(Options& options) {
  declare_window(options, "1", "all; with `activations` or `every`, 1");
  const auto declare = [&](const char* name, const char* help) {
    declare_harmless(options, name, boolean, help).by_default(false);
  };
  declare("inputs", "Store each batch");
  declare("activations", "Store every activation and gradient");
  declare("statistics", "Log each activation's mean, standard deviation and fraction of zeros");
  options.declare_tables("listener", "Stores chosen tensors, or logs their norms").declare =
      declare_listener;
}

const std::array<CoreSection, 15> sections{{
    {"run", std::nullopt, declare_run},
    {"backend",
     Kind::backend,
     declare_backend,
     {evaluating, generating, checking_coordinates},
     true},
    {"model",
     Kind::model,
     declare_model,
     {translating, converting, evaluating, generating, checking_coordinates}},
    {"data", Kind::data, declare_data, {evaluating, checking_coordinates}},
    {"objective", Kind::objective, declare_objective, {evaluating}},
    {"optimizer", Kind::optimizer, declare_optimizer, {checking_coordinates}},
    {"scheduler", Kind::scheduler, declare_scheduler},
    {"precision", std::nullopt, declare_precision, {evaluating, generating, checking_coordinates}},
    {"checkpoint",
     Kind::checkpointer,
     declare_checkpoint,
     {listing, converting, evaluating, generating}},
    {"eval", std::nullopt, declare_eval, {evaluating}},
    {"mesh", std::nullopt, declare_mesh, {evaluating, generating}, true},
    {"elastic", std::nullopt, declare_elastic},
    {"log", std::nullopt, declare_log, {}, true},
    {"profile", std::nullopt, declare_profile, {}, true},
    {"debug", std::nullopt, declare_debug, {}, true},
}};

}  // namespace

std::span<const CoreSection> core_sections() {
  return sections;
}

void declare_core_options(const CoreSection& section, const Catalog& catalog, Options& options) {
  if (section.declare != nullptr) {
    section.declare(options);
  }
  for (const auto& [kind, name] : catalog.defaults().names) {
    if (section.kind == kind && options.find("name") != nullptr) {
      options.declaration("name").by_default(name);
    }
  }
}

std::unique_ptr<Options> read_core_options(const std::string& section, const Settings& settings,
                                           std::initializer_list<const char*> names) {
  auto options = std::make_unique<Options>(section);
  std::ranges::find(sections, section, &CoreSection::name)->declare(*options);
  for (const char* name : names) {
    if (const Setting* setting = setting_of(settings, section + '.' + name)) {
      assign(*options, name, *setting);
    }
  }
  return options;
}

}  // namespace trainer
