// LoRA adapters as the library `peft` stores them.
#pragma once

#include <filesystem>
#include <memory>
#include <numeric>
#include <string>
#include <vector>

#include <trainer/api/checkpointer.h>
#include <trainer/sdk/checkpoint/read_limits.h>
#include <trainer/sdk/model/decoder_spec.h>

#include "exported_model.h"
#include "model_folder.h"

namespace trainer::hf {

constexpr const char* adapter_layout_name = "peft";
constexpr const char* adapter_config_file = "adapter_config.json";
constexpr const char* adapter_weights_file = "adapter_model.safetensors";
/// The subfolder that holds an adapter's base model, if that is not a published model.
constexpr const char* base_folder = "base";

/// What precedes the model's own names in an adapter's file.
constexpr const char* adapter_prefix = "base_model.model.";
/// The part of a module that holds the rows of its `trainable_token_indices`. In spite of the name
/// they replace the module's own.
constexpr const char* token_rows_part = "token_adapter.trainable_tokens_delta";

/// A linear layer or an embedding of the Hugging Face model.
struct Module {
  std::string name;
  /// The names of our layers whose outputs lie side by side in it.
  std::vector<std::string> layers;
  int64_t inputs = 0;
  /// Of each of those layers.
  std::vector<int64_t> outputs;
  bool is_embedding = false;

  /// Where the outputs of one of them begin, or for their number, where all end.
  int64_t first_output(size_t part) const {
    return std::reduce(outputs.begin(), outputs.begin() + part);
  }
  int64_t all_outputs() const { return first_output(outputs.size()); }
  bool is_head() const { return layers.front() == "lm_head"; }
  /// Whether its weight has a row for each token.
  bool is_token_table() const { return is_head() || layers.front() == "embed_tokens"; }
  StatePath our_weight() const { return {"model", layers.front() + ".weight"}; }

  std::string stored(std::string_view part) const {
    return adapter_prefix + name + '.' + std::string(part);
  }
  std::string stored_a() const {
    return stored(is_embedding ? "lora_embedding_A" : "lora_A.weight");
  }
  std::string stored_b() const {
    return stored(is_embedding ? "lora_embedding_B" : "lora_B.weight");
  }
};

/// The modules that can have an adapter. The head is among them even if it is tied.
std::vector<Module> modules_of(const sdk::DecoderSpec& decoder, const Naming& naming);

/// Whether the whole of `part` has the same values as the beginning of `whole`.
bool begins_with(CheckpointReader& reader, const StoredArray& whole, CheckpointReader& other,
                 const StoredArray& part);

/// The folder of the model that this adapter is for, which is downloaded if it is on the Hub.
/// Throws a Refusal if there is none.
std::filesystem::path base_of(const ModelFolder& adapter);

/// The base model together with the adapter. `theirs` holds all the tensors of the folder.
std::unique_ptr<CheckpointReader> adapted_model(CheckpointReader& theirs, const ModelFolder& folder,
                                                const sdk::ReadLimits& limits);

/// Fills the folder `unfinished`, which is to become the conversion's destination.
void write_adapter(const Conversion& conversion, const ExportedModel& model,
                   const std::filesystem::path& unfinished, uint64_t shard_bytes,
                   const sdk::ReadLimits& limits);

}  // namespace trainer::hf
