#include <algorithm>
#include <filesystem>
#include <format>
#include <string>
#include <system_error>
#include <vector>

#include "sections.h"
#include "values.h"

namespace trainer::orbax::maxtext_config {
namespace {

bool has_our_columns(Translation& keys, const std::string& key) {
  using Names = std::vector<std::string>;
  const Names columns = keys.texts(key);
  return keys.boolean("use_sft", false)
             ? columns == Names{"messages"} || columns == Names{"prompt", "completion"}
             : columns.empty() || columns == Names{"text"};
}

/// Why we cannot read the data of `split` (train or eval), with the remedy. Empty if we can.
std::string obstacle_to(Translation& keys, const std::string& type, const std::string& split) {
  const std::string remedy = "Write the records out as JSON Lines or as token files";
  if (type != "hf") {
    return std::format("trainer does not read the files of dataset_type={}. {}", type, remedy);
  }
  const std::string files_key = std::format("hf_{}_files", split);
  const std::string files = keys.text(files_key);
  if (keys.text("hf_path") != "json" || files.empty()) {
    return std::format("Of Hugging Face's datasets, trainer reads only hf_path=json with {}. {}",
                       files_key, remedy);
  }
  if (is_url(files) || is_url(keys.text("hf_data_dir"))) {
    return std::format("{} is at a URL. Mount or copy the files", files_key);
  }
  const bool has_columns = has_our_columns(keys, split + "_data_columns");
  if (!keys.boolean(std::format("tokenize_{}_data", split), true) || !has_columns) {
    return "trainer reads text from the columns text, messages, or prompt and completion. Rename "
           "yours, or write token files";
  }
  return "";
}

void translate_files(Translation& keys, const std::string& type, const std::string& split) {
  const std::string option = "data." + split;
  if (const std::string obstacle = obstacle_to(keys, type, split); !obstacle.empty()) {
    keys.set(option, path_to_replace(option), "dataset_type");
    keys.note(std::format("{}, and name them in {}.", obstacle, option));
    return;
  }
  const std::string files_key = std::format("hf_{}_files", split);
  const std::filesystem::path folder = keys.text("hf_data_dir");
  keys.set(option, absolute_path(folder / keys.text(files_key)), files_key);
  keys.set("data.format", "jsonl", "hf_path");
  if (split == "train") {
    keys.set("data.as_listed", true, "MaxText reads every file that is named");
  }
}

void translate_tokenizer(Translation& keys, const std::string& type) {
  const std::string path = keys.text("tokenizer_path");
  // The hf pipeline loads a Hugging Face tokenizer, whatever `tokenizer_type` says.
  const bool is_our_kind = keys.text("tokenizer_type") == "huggingface" || type == "hf";
  std::error_code ignored;
  if (is_our_kind && !path.empty() &&
      (std::filesystem::is_directory(path, ignored) ||
       (path.ends_with(".json") && !is_url(path)))) {
    keys.set("data.tokenizer", absolute_path(path), "tokenizer_path");
    return;
  }
  if (is_our_kind && std::ranges::count(path, '/') == 1 && path.find_first_of("./") != 0) {
    keys.set("data.tokenizer", path, "tokenizer_path, as a name on the Hub");
    return;
  }
  keys.set("data.tokenizer", path_to_replace("data.tokenizer"), "tokenizer_path");
  keys.note(
      std::format("trainer reads a tokenizer as `transformers` does. Set data.tokenizer "
                  "to a folder with the tokenizer.json that stands for {}.",
                  path.empty() ? "MaxText's tokenizer" : path));
}

void translate_rows(Translation& keys) {
  const bool packs = keys.boolean("packing", true);
  keys.set("data.packing", packs, "packing");
  if (keys.boolean("use_sft", false)) {
    if (!keys.boolean("sft_train_on_completion_only", false)) {
      keys.refuse("sft_train_on_completion_only",
                  "trainer lacks a loss on the prompts of chats; set it to true");
    }
    keys.set("data.overlong", "cut", "MaxText truncates long examples");
    keys.require("chat_template_path", "",
                 "this key; put the template in the tokenizer's folder, as chat_template.jinja");
    keys.require("chat_template", "",
                 "this key; put the template in the tokenizer's folder, as chat_template.jinja");
  } else {
    keys.require(
        "packing", true,
        "sequences of one padded text; import with packing=true, which also keeps texts apart");
    for (const char* const key : {"add_bos", "add_eos"}) {
      keys.require(key, true,
                   "a switch for the tokens around a document, which are the tokenizer's");
    }
  }
  keys.require("reuse_example_batch", false, "training on one batch throughout");
  keys.set("data.shuffle", keys.boolean("enable_data_shuffling", true), "enable_data_shuffling");
  keys.note(
      "The sequences are cut and ordered trainer's way: a long text continues in the next "
      "sequence, and the shuffle differs.");
}

void translate_evaluation(Translation& keys, const std::string& type) {
  const int64_t interval = keys.integer("eval_interval", -1);
  if (interval <= 0) {
    keys.set("data.eval_fraction", 0.0, "eval_interval");
    return;
  }
  translate_files(keys, type, "eval");
  keys.set("eval.every", interval, "eval_interval");
  if (const int64_t batches = keys.integer("eval_steps", -1); batches > 0) {
    keys.set("eval.batches", batches, "eval_steps");
  }
  if (const double target = keys.real("target_eval_loss", 0); target > 0) {
    keys.set("eval.target_loss", target, "target_eval_loss");
  }
}

}  // namespace

void translate_data(Translation& keys) {
  const std::string type = keys.text("dataset_type", "tfds");
  if (type == "synthetic") {
    keys.set("data.train", "synthetic", "dataset_type");
    keys.note(
        "MaxText's synthetic data is one batch, which a model learns by heart. Here each sequence "
        "is new, so the loss stays high.");
  } else {
    translate_files(keys, type, "train");
    translate_tokenizer(keys, type);
    translate_rows(keys);
    translate_evaluation(keys, type);
    keys.set("data.seed", keys.integer("data_shuffle_seed", 0), "data_shuffle_seed");
    // That pipeline repeats its data without end.
    if (type != "c4_mlperf") {
      keys.set("run.epochs", take_count(keys, "num_epoch", 1), "num_epoch");
      keys.set("run.steps_per_epoch", "whole_batches", "MaxText takes no partial batch");
    }
  }
  keys.pass_over("eval_interval eval_steps target_eval_loss", "There is no evaluation");
  keys.pass_over(
      "dataset_path dataset_name eval_dataset_name train_split eval_split hf_path hf_name "
      "hf_data_dir "
      "hf_train_files hf_eval_files hf_eval_split hf_access_token grain_* olmo_* tokenizer_path "
      "tokenizer_type tokenize_train_data tokenize_eval_data train_data_columns eval_data_columns "
      "add_bos add_eos use_truncation packing num_epoch max_segments_per_seq max_corpus_chars "
      "enable_data_shuffling data_shuffle_seed reuse_example_batch generate_padding_batch_* "
      "expansion_factor_real_data colocated_python_data_input use_sft sft_train_on_completion_only "
      "use_chat_template chat_template chat_template_path default_prompt",
      type == "synthetic" ? "The data is synthetic" : "They are for MaxText's input pipelines");
}

}  // namespace trainer::orbax::maxtext_config
