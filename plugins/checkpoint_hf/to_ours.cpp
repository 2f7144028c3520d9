#include <algorithm>
#include <format>
#include <map>
#include <utility>

#include <trainer/sdk/checkpoint/box.h>
#include <trainer/sdk/checkpoint/elements.h>
#include <trainer/sdk/checkpoint/slabs.h>

#include "config.h"
#include "dequantized.h"
#include "experts_config.h"
#include "layout.h"
#include "weights.h"

namespace trainer::hf {
namespace {

/// Older releases of `transformers` saved these buffers, which newer ones compute.
bool is_buffer(const std::string& name) {
  return name.ends_with(".attn.bias") || name.ends_with(".attn.masked_bias") ||
         name.ends_with("rotary_emb.inv_freq");
}

/// Reads a few rows from all over a matrix, so that no worker has to read the whole of it.
std::vector<double> sample_of(CheckpointReader& reader, const StoredArray& matrix) {
  constexpr int64_t rows = 16;
  std::vector<double> values;
  for (int64_t index = 0; index < rows; ++index) {
    const Slice row{{index * (matrix.shape[0] - 1) / (rows - 1), 0}, {1, matrix.shape[1]}};
    std::ranges::copy(sdk::read_reals(reader, matrix, row), std::back_inserter(values));
  }
  return values;
}

/// Where a multimodal model does not say whether its head is tied, its tensors tell.
Json config_in(const ModelFolder& folder, const CheckpointReader& theirs) {
  Json config = folder.object(config_file);
  if (is_multimodal(config) && member(config, "tie_word_embeddings").is_null() &&
      std::ranges::none_of(theirs.arrays(), [](const StoredArray& array) {
        return array.path.front().ends_with("lm_head.weight");
      })) {
    config["tie_word_embeddings"] = true;
  }
  return config;
}

class Translation {
 public:
  Translation(CheckpointReader& theirs, const ModelFolder& folder)
      : theirs_(theirs),
        config_path_(folder.path_of(config_file)),
        config_(config_in(folder, theirs)),
        options_(read_config(config_, config_path_)),
        naming_(Naming::of(config_).as_in(theirs.arrays())),
        decoder_(sdk::DecoderSpec::from_options(options_, config_path_)) {
    for (const StoredArray& array : theirs.arrays()) {
      left_[array.path.front()] = &array;
    }
  }

  std::unique_ptr<sdk::Rearranged> view() && {
    auto view = std::make_unique<sdk::Rearranged>(theirs_);
    const std::vector<Weight> weights = weights_of(decoder_, naming_);
    for (const Weight& weight : weights) {
      const bool is_shared = decoder_.tie_embeddings && &weight == &weights.front();
      const StoredArray* array = is_shared ? take_tied(weight) : take(weight.theirs, weight);
      if (weight.expert) {
        stack_expert(*view, weight, array);
      } else if (array != nullptr) {
        add_to_ours(*view, weight, *array);
      }
    }
    // What has no place in the model stays visible, so that a strict load refuses to drop it.
    for (const auto& [name, array] : left_) {
      if (!is_buffer(name) && !predicts_further(name) && !naming_.is_carried(name)) {
        view->add_copy(*array, {"model", "unused." + name}, array->dtype);
      }
    }
    view->facts().layout.clear();
    view->facts().options = options();
    return view;
  }

 private:
  OptionValues options() const {
    constexpr int64_t longest_default_sequence = 1024;
    OptionValues options = options_;
    options["data.sequence_length"] = std::min(*decoder_.max_positions, longest_default_sequence);
    if (is_all_in_nf4({config_, config_path_})) {
      options["precision.frozen_dtype"] = "nf4";
    }
    return options;
  }

  bool predicts_further(const std::string& tensor) const {
    const int64_t count = ConfigFields(config_, config_path_).size(further_layers_key, 0, 16, 0);
    for (int64_t layer = decoder_.layers; layer < decoder_.layers + count; ++layer) {
      if (tensor.starts_with(std::format("{}layers.{}.", naming_.body, layer))) {
        return true;
      }
    }
    return false;
  }

  /// Adds our weight once it has the matrix of the last expert.
  void stack_expert(sdk::Rearranged& view, const Weight& weight, const StoredArray* array) {
    const auto& [name, shape] = weight.ours.front();
    if (array == nullptr) {
      throw Refusal(
          std::format("by {} a layer has {} experts, but {} is missing; use the {} that "
                      "belongs to these weights",
                      config_path_, shape[0], weight.theirs, config_file));
    }
    experts_.push_back(weight.mapping(0, array->path).reversed());
    if (std::ssize(experts_) == shape[0]) {
      view.add({{"model", name}, array->dtype, shape}, std::exchange(experts_, {}));
    }
  }

  /// Null if it is absent.
  const StoredArray* take(const std::string& name, const Weight& weight) {
    auto found = left_.extract(name);
    if (const std::string& prefix = naming_.body; !found && name.starts_with(prefix)) {
      found = left_.extract(name.substr(prefix.size()));
    }
    const StoredArray* array = found ? found.mapped() : nullptr;
    if (array != nullptr && (array->shape != weight.their_shape() || !sdk::is_real(array->dtype))) {
      throw Refusal(
          std::format("{} makes {} floats of the shape {}, but it is stored as {} {}; use the {} "
                      "that belongs to these weights",
                      config_path_, found.key(), describe(weight.their_shape()),
                      name_of(array->dtype), describe(array->shape), config_file));
    }
    return array;
  }

  /// A file may store tied weights as the embeddings, as the head, or as both.
  const StoredArray* take_tied(const Weight& embeddings) {
    const StoredArray* table = take(embeddings.theirs, embeddings);
    const StoredArray* head = take(naming_.head_weight(), embeddings);
    if (table != nullptr && head != nullptr &&
        sample_of(theirs_, *table) != sample_of(theirs_, *head)) {
      throw Refusal(std::format(
          "by {} the head is tied, but {} differs from {}; set tie_word_embeddings to false there",
          config_path_, naming_.head_weight(), table->path.front()));
    }
    return table != nullptr ? table : head;
  }

  CheckpointReader& theirs_;
  std::string config_path_;
  Json config_;
  OptionValues options_;
  Naming naming_;
  sdk::DecoderSpec decoder_;
  std::map<std::string, const StoredArray*> left_;
  std::vector<sdk::TensorMapping> experts_;
};

}  // namespace

std::unique_ptr<CheckpointReader> to_ours(CheckpointReader& theirs, const ModelFolder& folder) {
  if (!folder.has(config_file)) {
    throw Refusal(std::format("{} is missing, so the model is unknown; download or copy it too",
                              folder.path_of(config_file)));
  }
  std::unique_ptr<sdk::Rearranged> view = Translation(theirs, folder).view();
  // A folder with only an older tokenizer file is refused later, which is better than silently
  // reading text as bytes.
  if (folder.has(tokenizer_file) || folder.has("vocab.json") || folder.has("tokenizer.model") ||
      folder.has("tekken.json")) {
    view->facts().options["data.tokenizer"] = weakly_canonical(folder.path()).string();
  }
  return view;
}

}  // namespace trainer::hf
