// Settles what a checkpoint is written as: its family, its names, and what it keeps of the model
// that it began from.
#pragma once

#include <memory>
#include <optional>
#include <vector>

#include <trainer/sdk/checkpoint/read_limits.h>

#include "config.h"
#include "tokenizer_export.h"
#include "weights.h"

namespace trainer::hf {

struct ExportedModel {
  /// A multimodal model's files may have other names than its class, which an adapter needs.
  enum class Names { stored, in_memory };

  /// `options` are as a ModelExporter gets them, and must outlive this. Throws a Refusal if no
  /// family fits.
  ExportedModel(const OptionValues& options, Names names, const sdk::ReadLimits& limits);

  /// The config.json of the whole model, with these fields of the language model changed.
  Json config_with(const Json& fields) const;
  /// The factor for a weight of ours that makes the family compute the same as our model.
  double folded_scale(const std::string& name) const;

  const OptionValues& options;
  sdk::DecoderSpec decoder;
  ExportedTokenizer tokenizer;
  /// The model that the run began from, if that is a Hugging Face model and is still there.
  std::optional<ModelFolder> source;
  /// Its config.json, or else empty.
  Json source_config = Json::object();
  WrittenConfig written;
  Naming naming;
  /// The tensors that go from the source to the export untouched, and their reader.
  std::vector<StoredArray> carried;
  std::unique_ptr<CheckpointReader> source_weights;

 private:
  void find_source();
  void take_layer_types(const Json& origin);
  void carry_the_rest(const sdk::ReadLimits& limits);
};

}  // namespace trainer::hf
