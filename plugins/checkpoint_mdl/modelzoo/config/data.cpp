#include <filesystem>
#include <format>

#include "modelzoo/config/parts.h"

namespace trainer::mdl::modelzoo {
namespace {

/// Model Zoo reads the .h5 files directly in each folder.
Value files_in(ConfigTranslation& books, const std::string& key) {
  Value::List globs;
  for (const std::filesystem::path& folder : books.paths(key)) {
    std::string glob;
    for (const char letter : folder.string()) {
      glob += letter == '*' || letter == '?' || letter == '[' ? std::format("[{}]", letter)
                                                              : std::string(1, letter);
    }
    globs.emplace_back((std::filesystem::path(glob) / "*.h5").string());
  }
  if (globs.empty()) {
    books.refuse(key, "it is missing; name the folder of the .h5 files");
  }
  return globs.size() == 1 ? globs.front() : Value(globs);
}

/// Returns whether the loader makes synthetic sequences.
bool translate_loader(ConfigTranslation& books, const std::string& input) {
  const std::string processor = books.text(input + "data_processor");
  const bool is_synthetic = processor == "Gpt2SyntheticDataProcessor" ||
                            processor == "DummyDataProcessor" ||
                            processor == "DummyIterableDataProcessor";
  if (!is_synthetic && processor != "GptHDF5MapDataProcessor" &&
      processor != "GptHDF5DataProcessor") {
    books.refuse(
        input + "data_processor",
        "trainer lacks loaders other than GptHDF5MapDataProcessor and GptHDF5DataProcessor");
    books.pass_over("*", "", input);
    return true;
  }
  books.require(input + "data_transforms", {}, "transforms of the data");
  books.require(input + "dataset_map_fn", {}, "transforms of the data");
  books.require(input + "sort_files", true, "files in no order");
  books.require(input + "num_samples", {},
                "epochs of a set length; data.subset takes a share of the sequences");
  books.pass_over(
      "num_workers prefetch_factor persistent_workers use_worker_cache micro_batch_size",
      for_their_cluster, input);
  books.pass_over("use_vsl", "The files tell it themselves", input);
  books.pass_over("drop_last pad_last",
                  "Training batches are always full, and an evaluation takes every sequence",
                  input);
  books.pass_over("vocab_size repeat", idle_there, input);
  return is_synthetic;
}

void translate_training_files(ConfigTranslation& books, const std::string& input) {
  const std::vector<std::string> mixture = entries_of(books, input + "mixture");
  for (size_t index = 0; index < mixture.size(); ++index) {
    const std::string table = std::format("data.mix.{}.", index);
    books.set(table + "train", files_in(books, mixture[index] + ".data_dir"), "data_dir");
    books.carry(mixture[index] + ".weight", table + "weight");
    books.carry(mixture[index] + ".data_subset", table + "subset");
  }
  if (mixture.empty()) {
    books.set("data.train", files_in(books, input + "data_dir"), "data_dir");
    books.carry(input + "data_subset", "data.subset");
  }
  // Model Zoo knows no splits, and may evaluate on the files that it trains on.
  books.set("data.as_listed", true, "data_dir");
  const bool shuffles = books.boolean(input + "shuffle", false);
  const bool is_streamed = books.text(input + "data_processor") == "GptHDF5DataProcessor";
  books.set("data.shuffle", shuffles && !is_streamed ? Value("modelzoo") : Value(shuffles),
            "shuffle");
  if (shuffles) {
    books.set("data.seed", books.integer(input + "shuffle_seed", 0), "shuffle_seed");
  }
  books.pass_over(input + "shuffle_seed " + input + "shuffle_buffer",
                  "The sequences are not shuffled in that way");
  if (is_streamed || (!mixture.empty() && !shuffles)) {
    books.note(
        "The sequences come in another order than Model Zoo's, so a resumed run may see some again "
        "and miss others.");
  }
}

void translate_evaluation_files(ConfigTranslation& books, const std::string& key) {
  const std::vector<std::string> loaders = entries_of(books, key);
  int sets = 0;
  for (const std::string& loader : loaders) {
    const std::string input = loader + '.';
    books.carry(input + "batch_size", "eval.batch_size");
    books.require(input + "max_sequence_length", books.option("data.sequence_length"),
                  "evaluation on sequences of another length");
    books.pass_over("shuffle shuffle_seed", "An evaluation takes its sequences in order", input);
    if (translate_loader(books, input)) {
      books.pass_over("*", "Random sequences are not evaluated", input);
      continue;
    }
    std::vector<std::string> members = entries_of(books, input + "mixture");
    for (const std::string& member : members.empty() ? std::vector{loader} : members) {
      const bool is_alone =
          loaders.size() == 1 && members.empty() && !books.has(member + ".data_subset");
      const std::string table = is_alone ? "data." : std::format("data.eval_set.{}.", sets++);
      books.set(table + "eval", files_in(books, member + ".data_dir"), "data_dir");
      if (!is_alone) {
        books.set(table + "name", std::format("set{}", sets));
        books.carry(member + ".data_subset", table + "subset");
        books.pass_over(member + ".weight", "Each set is evaluated by itself");
      }
    }
  }
}

/// Model Zoo's batch size is that of one micro-batch, and on GPUs that of one device.
int64_t passes_of_a_step(ConfigTranslation& books, const Sections& sections,
                         std::optional<int64_t> devices) {
  const std::string accumulation =
      sections.either("optimizer.grad_accum_steps", "loop.grad_accum_steps");
  const bool is_on_csx = books.peek(sections.either("runconfig.target_device",
                                                    "backend.backend_type")) == Value("CSX");
  if (is_on_csx) {
    books.pass_over(accumulation, idle_there);
  }
  const int64_t passes = is_on_csx ? 1 : books.integer(accumulation, 1);
  const std::string distributed =
      sections.either("runconfig.enable_distributed", "backend.enable_distributed");
  const bool is_distributed = books.boolean(distributed, false);
  if (is_distributed && !devices) {
    books.refuse(distributed,
                 "the batch is then that of one GPU; give their number as --devices=N");
  }
  if (is_on_csx && devices) {
    books.note(
        "--devices has no effect, since on Cerebras' hardware batch_size is that of all systems.");
  }
  return passes * (is_on_csx ? 1 : devices.value_or(1));
}

}  // namespace

void translate_data(ConfigTranslation& books, const Sections& sections,
                    std::optional<int64_t> devices) {
  const std::string& input = sections.training_data;
  const int64_t rows = books.integer(input + "batch_size", 0);
  const int64_t passes = passes_of_a_step(books, sections, devices);
  int64_t batch = 0;
  if (rows < 1 || __builtin_mul_overflow(rows, passes, &batch)) {
    books.refuse(input + "batch_size", "it must be given, as a number of sequences");
  }
  books.set("data.batch_size", batch,
            passes == 1 ? "batch_size"
                        : std::format("batch_size × {} accumulation steps and devices", passes));
  const std::string length = books.has(input + "max_sequence_length")
                                 ? input + "max_sequence_length"
                                 : sections.model + "max_position_embeddings";
  books.set("data.sequence_length", books.integer(length, 1024), length);
  if (translate_loader(books, input)) {
    books.set("data.train", "synthetic", "data_processor");
    books.pass_over("*", "The sequences are random", input);
  } else {
    translate_training_files(books, input);
  }

  translate_evaluation_files(
      books, sections.evaluation_data.substr(0, sections.evaluation_data.size() - 1));
  if (books.option("data.eval").empty() && books.option("data.eval_set.0.eval").empty()) {
    books.set("data.eval_fraction",
              books.option("data.train") == Value("synthetic") ? Value() : Value(0.0),
              "there is no data to evaluate on");
    books.pass_over("eval_frequency eval_steps", "There is no data to evaluate on",
                    sections.either("runconfig.", "loop."));
  }
}

}  // namespace trainer::mdl::modelzoo
