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
  options.declare("seed", integer, "Decides the initial weights, dropout and the order of rows")
      .by_default(0)
      .at_least(0)
      .on_resume(guarded)
      .also_for(checking_coordinates);
  options.declare("steps", integer, "The step at which the run ends; the earliest end given wins")
      .by_default_from("1000, if no other end is given")
      .at_least(1);
  options.declare("more_steps", integer, "End this many steps after the one the run first began at")
      .at_least(1);
  options.declare("epochs", real, "End after this many passes over the data")
      .by_default_from("3 for examples from run.init_from, if no other end is given")
      .above(0);
  options.declare("tokens", integer, "End with the step that brings the tokens trained on to this")
      .at_least(1)
      .at_most(1e15);
  declare_harmless(options, "fit_examples", boolean,
                   "Let examples decide the default sequence length, and a fine-tune's defaults")
      .by_default(true)
      .formerly(false);
  options
      .declare("steps_per_epoch", integer,
               "The batches that count as one epoch; whole_batches leaves out a last, partial one")
      .words({"all_data", "whole_batches"})
      .by_default("all_data")
      .formerly("whole_batches")
      .at_least(1);
  declare_per_start(options, "time_limit_seconds", real,
                    "Save and exit with 75 this long after starting")
      .above(0);
  declare_per_start(options, "threads", integer,
                    "Compute threads a worker; auto shares out the usable cores")
      .by_default("auto")
      .words({"auto"})
      .at_least(1)
      .at_most(4096)
      .affects_rounding()
      .also_for(evaluating)
      .also_for(generating)
      .also_for(checking_coordinates);
  declare_harmless(options, "deterministic", boolean,
                   "On a GPU, use only kernels that repeat their bits")
      .by_default(false)
      .affects_rounding();
  declare_per_start(options, "resume", integer,
                    "The step to go back to, or never to start again; applies once")
      .words({"auto", "never"})
      .by_default("auto")
      .at_least(0);
  declare_per_start(
      options, "reset", string,
      "Options or tables that a resume takes as a new run would, and not from its record")
      .list()
      .by_default(Value::List{});
  options.declare("init_from", path, "The checkpoint from which a new run takes its state")
      .words(sdk::with_bucket_urls())
      .on_resume(guarded);
  options.declare("init_states", choice, "The parts of the state that it takes")
      .words({"model", "optimizer", "scheduler", "scaler", "data", "transforms", "step", "all"})
      .list()
      .by_default(Value::List{"model"})
      .on_resume(guarded);
  declare_harmless(options, "init_strict", boolean,
                   "Refuse a checkpoint that lacks arrays, or has others")
      .by_default(true);
  declare_per_start(options, "accept_changes", boolean,
                    "Resume although the data or a seed has changed")
      .by_default(false);
  declare_per_start(options, "check_memory", boolean, "Refuse a run whose memory plan does not fit")
      .by_default(true);
  declare_harmless(options, "check_loss", boolean, "End the run when a loss is not finite")
      .by_default(true);
  declare_harmless(options, "max_consecutive_skips", integer,
                   "End the run after this many steps in a row with a non-finite gradient")
      .by_default(10)
      .at_least(1);
  declare_harmless(options, "on_divergence", choice,
                   "End the run, or go back and pass over the rows at fault")
      .words({"fail", "rollback"})
      .by_default("fail");
  declare_harmless(options, "spike_threshold", real,
                   "With rollback, a loss over this times the recent mean has diverged")
      .by_default(2.0)
      .above(1);
  declare_harmless(options, "max_rollbacks", integer,
                   "End the run at the divergence after this many")
      .by_default(10)
      .at_least(0);
  declare_per_start(options, "stop_signals", choice,
                    "The signals that make the run save and exit with 75")
      .words({"TERM", "INT", "HUP", "QUIT", "USR1", "USR2", "XCPU"})
      .list()
      .by_default(Value::List{"TERM", "INT", "HUP", "XCPU"});
  declare_per_start(options, "grace_seconds", real,
                    "End the run, unsaved, this long after such a signal")
      .above(0);
}

void declare_backend(Options& options) {
  declare_name(options, "Where and how to compute")
      .by_default("auto")
      .on_resume(harmless)
      .affects_rounding();
}

void declare_model(Options& options) {
  declare_name(options, "The model").on_resume(fixed);
}

void declare_objective(Options& options) {
  declare_name(options, "What the model learns from the data").on_resume(fixed);
}

void declare_data(Options& options) {
  declare_name(options, "The source of the data").on_resume(guarded).also_for(tokenizing);
  options.declare("sequence_length", integer, "The tokens in a row")
      .by_default_from("the model's, or what the longest example needs")
      .at_least(1)
      .at_most(sequence_length_limit)
      .on_resume(guarded)
      .also_for(generating);
  options.declare("batch_size", integer, "The rows in one update, over all workers")
      .by_default_from("the model's")
      .at_least(1)
      .at_most(1 << 24);
  declare_per_start(
      options, "micro_batch_size", integer,
      "A micro-batch has at most so many times sequence_length tokens; auto is as many as fit, and "
      "explore only times the choices")
      .by_default("auto")
      .words({"auto", "explore"})
      .at_least(1)
      .affects_rounding();
  options.declare("padding_free", boolean, "Compute no padding, and logits only for targets")
      .by_default(true)
      .affects_rounding();
  options.declare("explore.min", integer, "The least micro-batch that explore tries")
      .at_least(1)
      .per_start();
  options.declare("explore.max", integer, "The largest that it tries").at_least(1).per_start();
  options.declare("rampup.start", integer, "The rows of the first steps, which grow to batch_size")
      .at_least(1);
  options.declare("rampup.increment", integer, "The rows that each stage adds").at_least(1);
  options.declare("rampup.rows", integer, "The rows that the stages take between them")
      .at_least(1)
      .at_most(0x1p60);
  options.declare("seed", integer, "Decides the order of rows")
      .by_default_from("run.seed")
      .at_least(0)
      .on_resume(guarded);
  options
      .declare("skip_steps", integer,
               "Each of these steps passes over its rows, and takes the next")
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
  options.declare("filter", string, "Globs, of which one must match whole parts of the name")
      .list();
  options.declare("role", choice, "What the parameters are for")
      .words({"embedding", "attention", "mlp_input", "mlp_output", "head", "norm", "bias", "other"})
      .list();
  options.declare("lr_scale", real, "Multiplies the scheduled rate")
      .by_default_from("the model's, which is 1 without muP")
      .at_least(0);
  options.declare("frozen", boolean, "Leave them as they are, with no gradient or optimizer state")
      .on_resume(fixed);
  options.declare("tags", string, "Names by which a scheduler chooses them").list();
}

void declare_optimizer(Options& options) {
  declare_name(options, "The update rule").on_resume(fixed);
  options.declare("clip_norm", real, "Scale the gradient down to this norm; 0 turns it off")
      .by_default(1.0)
      .at_least(0);
  options.declare("clip_value", real, "Then limit each element to this size; 0 turns it off")
      .by_default(0.0)
      .at_least(0);
  options
      .declare("skip_unused", boolean,
               "A parameter whose gradient is all zero gets no update, and does not count one")
      .by_default(false)
      .on_resume(fixed);
  declare_harmless(options, "offload", boolean,
                   "Keep the masters and the state in host memory, and update block by block")
      .by_default(false);
  Tables& groups = options.declare_tables("group", "Settings for some parameters; the later wins");
  groups.declare = declare_group;
  groups.overrides = true;
}

void declare_tags(Options& options) {
  options.declare("tags", string, "Drive only the groups with one of these tags, or the untagged")
      .list()
      .by_default_from("all parameters");
}

void declare_scheduler(Options& options) {
  declare_name(options, "The schedule of the learning rate");
  declare_tags(options);
  Tables& decay = options.declare_tables("weight_decay", "The schedule of the weight decay");
  decay.declare = declare_tags;
  decay.kind = Kind::scheduler;
  decay.is_single = true;
  Tables& extra = options.declare_tables("extra", "More schedules; the later wins");
  extra.kind = Kind::scheduler;
  extra.declare = [](Options& entry) {
    declare_tags(entry);
    entry.declare("drives", choice, "What it gives").words({"lr", "weight_decay"}).by_default("lr");
  };
}

void declare_precision(Options& options) {
  options.declare("dtype", choice, "Of matmuls; auto is bf16 where it is fast, else fp32")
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
                       "Which passes take them; backward keeps the forward pass exact")
      .words({"all", "backward"})
      .by_default("all")
      .affects_rounding();
  declare_for_training("full_last_steps", integer, "So many steps at the run's end go without them")
      .by_default(0)
      .at_least(0)
      .affects_rounding();
  options.declare("frozen_dtype", choice, "How frozen matrices are held and saved; nf4 gives QLoRA")
      .words({"fp32", "bf16", "fp16", "int8", "nf4"})
      .by_default("fp32")
      .on_resume(OnResume::fixed);
  declare_for_training("master_dtype", choice,
                       "Of trained matrices and their gradients; bf16 is rounded stochastically")
      .words({"fp32", "bf16"})
      .by_default("fp32")
      .on_resume(OnResume::fixed);
  const auto declare_scale = [&](const char* name, const char* help) -> Option& {
    return options.declare(name, real, help).at_least(0x1p-14).at_most(0x1p64);
  };
  declare_scale("loss_scale", "Multiplies the loss; auto is dynamic for fp16, else 1")
      .words({"auto", "dynamic"})
      .by_default("auto");
  declare_scale("initial_loss_scale", "Where a dynamic scale starts").by_default_from("32768");
  declare_scale("min_loss_scale", "The floor of a dynamic scale").by_default_from("2^-14");
  declare_scale("max_loss_scale", "The ceiling of a dynamic scale").by_default_from("32768");
  options.declare("growth_steps", integer, "A dynamic scale doubles after more steps than this")
      .by_default_from("2000")
      .at_least(1);
  options
      .declare("overflow_tolerance", real, "It halves when more than this share of them overflow")
      .by_default_from("0")
      .at_least(0)
      .below(1);
}

void declare_checkpoint(Options& options) {
  declare_name(options, "The checkpoint format, or none").on_resume(harmless).also_for(reading);
  declare_per_start(options, "read_once", boolean,
                    "One worker reads what several need, and sends it on")
      .by_default(false)
      .not_for(converting);
}

void declare_task(Options& options) {
  const auto declare_path = [&](const char* name, const char* help) {
    declare_harmless(options, name, path, help).words(sdk::with_bucket_urls()).per_host();
  };
  declare_path("path", "Its questions: a file, a folder or a glob");
  declare_harmless(options, "name", string, "What begins the names of its results")
      .by_default_from("that of its path");
  declare_harmless(options, "shots", integer, "The solved examples before each question")
      .by_default(0)
      .at_least(0)
      .at_most(1024);
  declare_path("shots_path", "Other questions, of which the first are those examples");
  declare_harmless(options, "limit", integer, "Ask only so many of the first questions")
      .at_least(1);
}

void declare_eval(Options& options) {
  options.declare_tables("task", "Multiple-choice tasks, scored at each evaluation").declare =
      declare_task;
  declare_harmless(options, "every", integer, "Evaluate every so many steps; 0 is only at the end")
      .words({"epoch"})
      .by_default_from("epoch for examples from run.init_from, else 0")
      .at_least(0)
      .not_for(evaluating);
  declare_harmless(options, "initial", boolean, "Also evaluate before the first step")
      .by_default_from("true for examples from run.init_from, unless every is 0")
      .not_for(evaluating);
  declare_harmless(options, "target_loss", real,
                   "End the run at an evaluation with this loss, or less")
      .at_least(0)
      .not_for(evaluating);
  declare_harmless(options, "batches", integer, "The batches in one evaluation")
      .by_default("all")
      .words({"all"})
      .at_least(1);
  declare_harmless(options, "batch_size", integer, "The rows in one evaluation batch")
      .by_default_from("data.batch_size")
      .at_least(1)
      .at_most(1 << 24);
  declare_per_start(options, "micro_batch_size", integer, "The rows in one evaluation pass")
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
  declare_axis("data", -1, "Replicas of the model; one axis may be -1, for the remaining workers");
  declare_axis("fsdp", 1, "Workers that share out the rows and the state");
  declare_axis("expert", 1, "Workers that share out the rows and the experts");
  declare_axis("tensor", 1, "Workers that share out the heads, the MLP and the vocabulary");
  declare_axis("context", 1, "Workers that share out each row's tokens");
  declare_axis("pipeline", 1, "Workers that share out the layers");
  declare_harmless(options, "balance_context", boolean,
                   "Give each worker an early and a late span of a row")
      .by_default(true)
      .affects_rounding();
  declare_harmless(options, "sharding_tolerance", real,
                   "The share of weights that fsdp or tensor may not split")
      .by_default(0.02)
      .at_least(0)
      .at_most(1);
  declare_harmless(options, "timeout_seconds", real, "The longest that a worker waits for another")
      .by_default(600.0)
      .above(0)
      .at_most(1e7);
}

void declare_elastic(Options& options) {
  declare_per_start(options, "enabled", boolean, "Go on without lost workers, and replace them")
      .by_default(false);
  declare_per_start(options, "min_replicas", integer, "With fewer whole replicas, wait for more")
      .by_default(1)
      .at_least(1);
  // It decides where a rollback goes, and so outlasts the start.
  declare_harmless(options, "snapshot_every", integer,
                   "Copy the state to host memory every so many steps")
      .by_default(5)
      .at_least(1);
  declare_per_start(options, "timeout_seconds", real,
                    "A worker that is silent for this long is lost")
      .by_default(30.0)
      .at_least(0.2)
      .at_most(1e6);
  declare_per_start(options, "max_failures", integer, "End the run at this many failures")
      .by_default(100)
      .at_least(1);
  declare_per_start(options, "max_retries", integer,
                    "End it after more failures than this with no step gained")
      .by_default(3)
      .at_least(0);
  declare_per_start(options, "batch", choice,
                    "While replicas are missing, keep the rows of a step or scale them down")
      .words({"keep", "scale"})
      .by_default("keep");
}

void declare_log(Options& options) {
  declare_harmless(options, "every", integer, "Log every so many steps; metrics.jsonl has them all")
      .by_default(100)
      .by_default_from("100; for examples from run.init_from, at most a twentieth of the run")
      .at_least(1);
  declare_harmless(options, "level", choice, "The least important messages to show")
      .words({"debug", "info", "warning", "error"})
      .by_default("info")
      .also_for(evaluating)
      .also_for(generating)
      .also_for(checking_coordinates);
  declare_harmless(options, "tensorboard", boolean, "Write event files for TensorBoard")
      .by_default(true);
  declare_harmless(options, "norms", boolean,
                   "Log the norms of the weights and the gradients, whole and by block")
      .by_default(false);
}

void declare_window(Options& options, const char* first, const char* steps) {
  const auto declare = [&](const char* name, const char* help) -> Option& {
    return declare_harmless(options, name, integer, help).at_least(1).at_most(1e15);
  };
  declare("first", "The first step").by_default_from(first);
  declare("steps", "How many in a row").by_default_from(steps);
  declare("every", "Begin again after so many steps").by_default_from("never");
}

void declare_profile(Options& options) {
  declare_window(options, "3; any of these three options turns the profiler on", "5");
  declare_harmless(options, "all_workers", boolean,
                   "Each worker writes a trace, and not only the first")
      .by_default_from("false");
  declare_harmless(options, "wait_for_device", boolean,
                   "On a GPU, wait after each op, so that its time is its own")
      .by_default_from("true");
}

void declare_listener(Options& options) {
  declare_harmless(options, "type", choice, "summary stores the tensors, and norm logs their norms")
      .words({"summary", "norm"});
  declare_harmless(options, "name", string, "What begins the names of its results")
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
  declare("statistics", "Log each activation's mean, deviation and share of zeros");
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
