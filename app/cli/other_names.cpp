#include "cli/other_names.h"

#include <fnmatch.h>

#include <algorithm>
#include <format>
#include <vector>

#include <trainer/sdk/io/spelling.h>

namespace trainer {
namespace {

struct OtherName {
  /// With spaces between them. A name with a dot is a glob for a whole key, one that begins with
  /// dashes counts only as a flag, and any other counts as a flag and in every section.
  const char* theirs;
  /// What means the same here. It is empty where nothing does.
  std::string_view ours;
  std::string_view note = "";
};

using OtherNames = std::vector<OtherName>;

const OtherNames& other_option_names() {
  static const OtherNames names{
      // The batch
      {"gradient_accumulation_steps grad_accum grad_accum_steps grad_accumulation_steps "
       "accumulate_grad_batches accumulation_steps",
       "",
       "gradient accumulation is automatic here. Set data.batch_size to the global batch, which is "
       "the batch per device times the accumulation steps times the devices. "
       "data.micro_batch_size limits what a worker computes at once"},
      {"per_device_train_batch_size per_device_batch_size local_batch_size training.batch_size "
       "--micro_batch_size",
       "",
       "set data.batch_size to the global batch, over all devices and accumulation steps. "
       "data.micro_batch_size only limits what a worker computes at once"},
      {"global_batch_size train_batch_size --batch_size", "data.batch_size",
       "It is the global batch, over all devices and accumulation steps"},
      {"auto_find_batch_size", "", "data.micro_batch_size is chosen to fit the memory by default"},
      {"per_device_eval_batch_size eval_batch_size", "eval.micro_batch_size"},
      // The data
      {"max_length max_seq_length max_seq_len seq_len seq_length sequence_len block_size "
       "context_length cutoff_len --sequence_length",
       "data.sequence_length"},
      {"dataset dataset_name dataset_path datasets datasets.* train_file train_data data_path "
       "data_files --data --train",
       "data.train", "It takes files, folders, globs and hf://datasets/OWNER/NAME"},
      {"eval_dataset validation_file test_datasets test_datasets.* validation.dataset",
       "data.eval"},
      {"val_set_size test_split_size", "data.eval_fraction", "It is a share, from 0 to 1"},
      {"dataset_text_field text_column", "data.columns.text"},
      {"field_messages", "data.columns.messages"},
      {"sample_packing --packing", "data.packing"},
      {"excess_length_strategy", "data.overlong"},
      {"shuffle_dataset", "data.shuffle"},
      {"data_seed", "data.seed"},
      {"tokenizer_name tokenizer_name_or_path tokenizer_path tokenizer_config hf_assets_path "
       "--tokenizer",
       "data.tokenizer"},
      {"eos_token", "data.end_token"},
      {"chat_template chat_template_path", "data.chat.format",
       "It names a known format; without it the tokenizer's own template applies"},
      {"assistant_only_loss completion_only_loss train_on_inputs", "",
       "only answers and completions are trained on, so leave it out. `trainer data show` marks "
       "them"},
      {"padding_free pad_to_sequence_len group_by_length", "",
       "padding is not computed here, so leave it out"},
      // The model
      {"model_name_or_path base_model pretrained_model_name_or_path model_name model_id model_path "
       "initial_load_path --init_from --model",
       "run.init_from", "It takes a model's folder or its name on the Hub"},
      {"model.flavor --preset", "model.preset"},
      {"hidden_size n_embd d_model", "model.width"},
      {"num_hidden_layers num_layers n_layer n_layers", "model.layers"},
      {"num_attention_heads num_heads n_head n_heads", "model.heads"},
      {"num_key_value_heads n_kv_heads", "model.kv_heads"},
      {"intermediate_size", "model.mlp_width"},
      {"max_position_embeddings", "model.max_positions"},
      {"tie_word_embeddings", "model.tie_embeddings"},
      {"gradient_checkpointing activation_checkpointing activation_checkpoint "
       "activation_checkpoint.*",
       "model.recompute=layer"},
      {"attn_implementation flash_attention torch_compile compile compile.* use_liger_kernel", "",
       "fused kernels are the default here, so leave it out"},
      // LoRA
      {"use_peft use_lora adapter --lora", "transform.lora.rank", "Setting it turns LoRA on"},
      {"lora_r lora_rank lora.r lora.rank transform.*.r", "transform.lora.rank"},
      {"lora_alpha lora.alpha", "transform.lora.alpha"},
      {"lora_dropout lora.dropout", "transform.lora.dropout"},
      {"lora_target_modules target_modules lora_target_linear lora.targets",
       "transform.lora.targets", "By default they are the linear layers of attention and the MLPs"},
      {"lora_modules_to_save", "transform.lora.modules_to_save"},
      // Post-training
      {"rl --objective", "objective.name"},
      {"rl_beta --beta", "objective.beta"},
      {"num_generations", "objective.group_size"},
      {"max_completion_length", "objective.max_new_tokens"},
      {"reward_funcs", "objective.reward"},
      // The optimizer and its schedule
      {"learning_rate --lr", "optimizer.lr"},
      {"optim optimizer_type --optimizer", "optimizer.name"},
      {"--weight_decay", "optimizer.weight_decay"},
      {"adam_beta1 adam_beta2 beta1 beta2", "optimizer.betas", "It takes both, as in [0.9, 0.999]"},
      {"adam_epsilon", "optimizer.eps"},
      {"max_grad_norm max_norm grad_clip gradient_clipping gradient_clip_val",
       "optimizer.clip_norm"},
      {"lr_scheduler lr_scheduler_type decay_type --scheduler", "scheduler.name"},
      {"warmup_ratio", "scheduler.warmup_fraction"},
      {"--warmup_steps", "scheduler.warmup_steps"},
      {"min_lr_factor cosine_min_lr_ratio min_lr_rate", "scheduler.final_fraction"},
      {"decay_ratio", "scheduler.decay_fraction", "It needs scheduler.name=wsd"},
      // Precision
      {"bf16", "precision.dtype=bf16"},
      {"fp16", "precision.dtype=fp16"},
      {"torch_dtype mixed_precision mixed_precision_param --dtype", "precision.dtype"},
      {"load_in_4bit", "precision.frozen_dtype=nf4", "It needs LoRA, or other frozen weights"},
      {"load_in_8bit", "precision.frozen_dtype=int8", "It needs LoRA, or other frozen weights"},
      // The run
      {"output_dir out_dir dump_folder", "run.dir"},
      {"max_steps max_iters training.steps --steps", "run.steps"},
      {"num_train_epochs num_epochs max_epochs --epochs", "run.epochs"},
      {"training.seed --seed", "run.seed"},
      {"full_determinism", "run.deterministic"},
      {"resume_from_checkpoint auto_resume_from_checkpoints --resume", "",
       "a run resumes by itself when its command is repeated, so leave it out. run.init_from "
       "starts a new run from a checkpoint"},
      {"load_step", "run.resume"},
      {"logging_steps log_freq log_interval", "log.every"},
      {"log_level", "log.level"},
      {"report_to enable_tensorboard use_tensorboard", "",
       "a run writes metrics.jsonl, and TensorBoard's files unless log.tensorboard is false"},
      {"eval_steps eval_strategy evaluation_strategy eval_interval validation.freq", "eval.every",
       "It takes a number of steps, or epoch"},
      {"save_steps save_strategy checkpoint.interval", "checkpoint.every",
       "It takes a number of steps, or epoch"},
      {"save_total_limit keep_latest_k", "checkpoint.keep"},
      {"checkpoint.folder", "checkpoint.dir"},
      {"load_best_model_at_end", "",
       "with eval.every the best step is kept, and RUN@best names it for any command"},
      {"metric_for_best_model", "checkpoint.keep_best_by"},
      // Workers
      {"nproc_per_node num_processes num_gpus", "", "--workers=N starts N workers on each host"},
      {"use_cpu no_cuda", "backend.name=cpu"},
      {"--device", "backend.name"},
      {"data_parallel_shard_degree dp_shard_size fsdp_config fsdp_config.* deepspeed --fsdp",
       "mesh.fsdp", "It is the number of workers that shard the state, as FSDP and ZeRO-3 do"},
      {"data_parallel_replicate_degree dp_replicate_size", "mesh.data"},
      {"tensor_parallel_degree tensor_parallel_size", "mesh.tensor"},
      {"context_parallel_degree context_parallel_size", "mesh.context"},
      {"pipeline_parallel_degree pipeline_parallel_size", "mesh.pipeline"},
      {"expert_parallel_degree expert_parallel_size", "mesh.expert"},
      {"ddp_timeout", "mesh.timeout_seconds"}};
  return names;
}

const OtherNames& other_generation_names() {
  static const OtherNames names{
      {"max_new_tokens max_tokens n_predict num_tokens", "tokens"},
      {"max_length", "tokens", "It counts only the new tokens"},
      {"top_k", "top-k"},
      {"top_p", "top-p"},
      {"temp", "temperature"},
      {"do_sample greedy", "", "tokens are sampled, unless --temperature=0 takes the likeliest"},
      {"system_prompt", "system"},
      {"ignore_eos ignore_end", "ignore-end"},
      {"dtype torch_dtype", "precision.dtype"},
      {"device", "backend"},
      {"model model_name_or_path checkpoint", "", "give the model or the run without a flag"}};
  return names;
}

const OtherNames& other_command_names() {
  static const OtherNames names{
      {"export convert save", "`trainer ckpt convert RUN FOLDER --to=hf`"},
      {"merge merge_lora", "`trainer ckpt convert RUN FOLDER --to=hf --merge-lora`"},
      {"finetune fine_tune tune sft",
       "`trainer train --run.init_from=MODEL --data.train=FILE --optimizer.lr=2e-5`",
       "`trainer train --help` has examples"},
      {"fit pretrain run launch", "`trainer train`", "`trainer train --help` has examples"},
      {"resume continue", "`trainer train --run.dir=RUN`"},
      {"evaluate validate test", "`trainer eval CHECKPOINT`"},
      {"inference infer predict sample",
       "`trainer generate CHECKPOINT` or `trainer chat CHECKPOINT`"},
      {"preprocess tokenize", "`trainer data tokenize`",
       "Training needs no such step, and `trainer data show` prints what it will see"}};
  return names;
}

std::string with_underscores(std::string_view name) {
  std::string plain = sdk::lower_case(name);
  std::ranges::replace(plain, '-', '_');
  return plain;
}

template <class Matches>
std::string advice_among(const OtherNames& names, std::string_view prefix, const Matches& matches) {
  for (const auto& [theirs, ours, note] : names) {
    if (std::ranges::any_of(sdk::split(theirs, ' '), matches)) {
      return ours.empty() ? std::string(note)
                          : std::format("did you mean {}{}?{}{}", prefix, ours,
                                        note.empty() ? "" : " ", note);
    }
  }
  return "";
}

std::string advice_for_flag(const OtherNames& names, std::string_view flag) {
  const std::string name = with_underscores(flag.substr(flag.starts_with("--") ? 2 : 0));
  return advice_among(names, "--", [&](const std::string& theirs) {
    return theirs == name || theirs == "--" + name;
  });
}

}  // namespace

std::string advice_for_key(std::string_view key) {
  const std::string whole = with_underscores(key);
  const std::vector<std::string> parts = sdk::split(whole, '.');
  // In an inner table, such as a parameter group, the section's option would mean something else.
  const bool is_in_a_section = parts.size() <= 2 || parts.front() == "transform";
  return advice_among(other_option_names(), "", [&](const std::string& theirs) {
    return fnmatch(theirs.c_str(), whole.c_str(), 0) == 0 ||
           (is_in_a_section && theirs == parts.back());
  });
}

std::string advice_for_training_flag(std::string_view flag) {
  return advice_for_flag(other_option_names(), flag);
}

std::string advice_for_generation_flag(std::string_view flag) {
  return advice_for_flag(other_generation_names(), flag);
}

std::string advice_for_command(std::string_view word) {
  return advice_among(
      other_command_names(), "",
      [name = with_underscores(word)](const std::string& theirs) { return theirs == name; });
}

}  // namespace trainer
