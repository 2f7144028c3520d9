#include <algorithm>
#include <format>
#include <map>

#include <trainer/api/error.h>
#include <trainer/sdk/checkpoint/adapters.h>
#include <trainer/sdk/checkpoint/slabs.h>

#include "modelzoo/config/parts.h"
#include "modelzoo/layout.h"
#include "modelzoo/masks.h"
#include "modelzoo/metadata.h"
#include "modelzoo/training_state.h"

namespace trainer::mdl::modelzoo {
namespace {

constexpr int64_t longest_default_sequence = 1024;

std::string query_of(int64_t layer) {
  return std::format("transformer_decoder.layers.{}.self_attn.proj_q_dense_layer.weight", layer);
}

/// The name without the prefix `model.`, which Model Zoo adds from release 2.0 on.
std::string bare_name(const StoredArray& array) {
  constexpr std::string_view prefix = "model.";
  return array.path.back().substr(array.path.back().starts_with(prefix) ? prefix.size() : 0);
}

std::map<std::string, const StoredArray*> model_in(const std::vector<StoredArray>& arrays) {
  std::map<std::string, const StoredArray*> model;
  for (const StoredArray& array : arrays) {
    if (array.path.size() == 2 && array.path[0] == "model") {
      model[bare_name(array)] = &array;
    }
  }
  return model;
}

bool are_equal(CheckpointReader& reader, const StoredArray& one, const StoredArray& other) {
  bool equal = one.shape == other.shape && one.dtype == other.dtype;
  std::vector<std::byte> theirs;
  sdk::read_in_slabs(reader, one, [&](const Slice& slab, std::span<const std::byte> elements) {
    if (equal) {
      theirs.resize(elements.size());
      reader.read(other.path, slab, theirs);
      equal = std::ranges::equal(elements, theirs);
    }
  });
  return equal;
}

class Translation {
 public:
  Translation(CheckpointReader& theirs, const std::filesystem::path& file)
      : theirs_(&theirs),
        file_(file),
        trouble_(file_ + " cannot be read in Model Zoo's layout"),
        books_("Model Zoo", params_in(theirs.scalars())),
        sections_(books_),
        left_(model_in(theirs.arrays())),
        view_(std::make_unique<sdk::Rearranged>(theirs)) {}

  std::unique_ptr<CheckpointReader> view(const OptionValues& stated) && {
    left_.contains(query_of(0)) ? take_decoder(stated) : take_any_model();
    view_->facts() = {.format = theirs_->facts().format, .step = theirs_->facts().step.value_or(0)};
    for (const ImportedOption& option : books_.options()) {
      view_->facts().options[option.key] = option.value;
    }
    for (const StoredWeight& found : model_.weights) {
      model_.add(*view_, found, *found.array, {"model", found.weight.ours}, true);
      if (found.mask != nullptr) {
        model_.add(*view_, found, *found.mask,
                   {"model", found.weight.ours + std::string(mask_suffix)}, true);
      }
    }
    // What has no place in our decoder stays visible, so that a strict load refuses to drop it.
    for (const auto& [name, array] : left_) {
      view_->add_copy(*array, array->path, array->dtype);
    }
    view_->scalars().clear();
    if (theirs_->facts().step) {
      view_->scalars()[{"step"}] = *theirs_->facts().step;
    }
    add_state_for_us(*view_, *theirs_, model_, books_);
    return with_masks_applied(std::move(view_));
  }

 private:
  Value param(const std::string& key) const { return books_.peek(sections_.model + key); }

  void take_decoder(const OptionValues& stated) {
    int64_t layers = 0;
    while (left_.contains(query_of(layers))) {
      ++layers;
    }
    const bool is_gated =
        left_.contains("transformer_decoder.layers.0.ffn.ffn.0.linear_layer_for_glu.weight");
    const sdk::Architecture& arch = sdk::Architecture::named(is_gated ? "llama" : "gpt2");
    for (const Weight& weight : weights_of({.arch = arch, .layers = layers})) {
      take(weight);
    }
    settle_head();
    books_.set("model.layers", layers);
    measure(arch, stated);
    // A run's configuration also describes the base that it began with.
    if (model_.trained().size() < model_.weights.size()) {
      std::vector<Weight> weights(model_.weights.size());
      std::ranges::transform(model_.weights, weights.begin(), &StoredWeight::weight);
      translate_lora(books_, sections_, weights);
    }
    books_.check(trouble_);
  }

  /// The file's order is that in which the model registers its weights.
  void take_any_model() {
    for (const StoredArray& array : theirs_->arrays()) {
      if (const std::string name = bare_name(array);
          array.path.front() == "model" && array.dtype != DType::boolean) {
        take({.ours = name, .theirs = {name}, .is_norm = array.shape.size() == 1});
      }
    }
  }

  void take(const Weight& weight) {
    StoredWeight found{weight};
    const auto extract = [&](const std::string& name) {
      const auto array = left_.extract(name);
      return array ? array.mapped() : nullptr;
    };
    for (const std::string& name : weight.theirs) {
      const StoredWeight named{weight, extract(name), extract(name + std::string(mask_suffix)),
                               extract(name + std::string(selection_suffix))};
      found = found.array == nullptr ? named : found;
    }
    if (found.array != nullptr) {
      model_.weights.push_back(std::move(found));
    }
  }

  std::vector<StoredWeight>::iterator find(std::string_view ours) {
    return std::ranges::find_if(model_.weights,
                                [&](const StoredWeight& one) { return one.weight.ours == ours; });
  }

  bool has(std::string_view ours) { return find(ours) != model_.weights.end(); }

  /// A tied head is stored twice; or in old files once, under either name.
  void settle_head() {
    const auto head = find("lm_head.weight");
    const auto embedding = find("embed_tokens.weight");
    if (head == model_.weights.end()) {
      return;
    }
    const Value is_tied = param("share_embedding_weights");
    if (embedding == model_.weights.end()) {
      head->weight.ours = "embed_tokens.weight";
      std::rotate(model_.weights.begin(), head, head + 1);
    } else if (is_tied.empty() ? are_equal(*theirs_, *head->array, *embedding->array)
                               : is_tied == Value(true)) {
      model_.weights.erase(head);
    }
  }

  int64_t extent_of(const std::string& ours, size_t axis) {
    const auto found = find(ours + ".weight");
    if (found == model_.weights.end() || found->array->shape.size() != 2 ||
        found->array->shape[axis] == 0) {
      throw Refusal(std::format(
          "{}: it has no matrix for {}. That layout is known for GPT-2 and Llama", trouble_, ours));
    }
    return found->array->shape[axis];
  }

  int64_t heads(const OptionValues& stated, int64_t rows) const {
    Value heads = param("num_heads");
    if (heads.empty() && !stated.contains("model.heads")) {
      throw Refusal(std::format(
          "{} does not tell how many heads its model has; state that as model.heads, along with "
          "model.activation, model.norm_eps and model.rope_theta unless they are Model Zoo's "
          "defaults",
          file_));
    }
    heads = heads.empty() ? stated.at("model.heads") : heads;
    if (!heads.holds<int64_t>() || heads.integer() < 1 || rows % heads.integer() != 0) {
      throw Refusal(std::format("{}: its queries have {} rows, which {} heads cannot share",
                                trouble_, rows, heads.to_toml()));
    }
    return heads.integer();
  }

  void measure(const sdk::Architecture& arch, const OptionValues& stated) {
    const int64_t query_rows = extent_of("layers.0.self_attn.q_proj", 0);
    const int64_t head_dim = model_.head_dim = query_rows / heads(stated, query_rows);
    OptionValues options;
    if (!books_.children(sections_.model.substr(0, sections_.model.size() - 1)).empty()) {
      translate_arithmetic(books_, sections_, arch, head_dim, Source::checkpoint);
    } else {
      options["model.activation"] = arch.gated_mlp ? "silu" : "gelu";
      for (const char* key : {"model.activation", "model.norm_eps", "model.rope_theta"}) {
        if (stated.contains(key)) {
          options[key] = stated.at(key);
        }
      }
    }
    options.insert({{"model.arch", arch.name},
                    {"model.vocab_size", extent_of("embed_tokens", 0)},
                    {"model.width", extent_of("embed_tokens", 1)},
                    {"model.heads", query_rows / head_dim},
                    {"model.kv_heads", extent_of("layers.0.self_attn.k_proj", 0) / head_dim},
                    {"model.head_dim", head_dim},
                    {"model.mlp_width", extent_of("layers.0.mlp.up_proj", 0)},
                    {"model.tie_embeddings", !has("lm_head.weight")},
                    {"model.bias", has("layers.0.self_attn.o_proj.bias")   ? Value(true)
                                   : has("layers.0.self_attn.q_proj.bias") ? Value("qkv")
                                                                           : Value(false)}});
    Value positions = param("max_position_embeddings");
    if (!arch.rotary) {
      positions = options["model.max_positions"] = extent_of("embed_positions", 0);
    }
    if (positions.holds<int64_t>()) {
      options["data.sequence_length"] = std::min(positions.integer(), longest_default_sequence);
    }
    for (const auto& [key, value] : options) {
      books_.set(key, value);
    }
  }

  CheckpointReader* theirs_;
  std::string file_;
  std::string trouble_;
  ConfigTranslation books_;
  Sections sections_;
  /// The model's arrays that have not been matched to a weight of ours yet.
  std::map<std::string, const StoredArray*> left_;
  std::unique_ptr<sdk::Rearranged> view_;
  StoredModel model_;
};

}  // namespace

bool is_layout_of(const CheckpointReader& stored) {
  const auto model = model_in(stored.arrays());
  const StateScalars& scalars = stored.scalars();
  return model.contains(query_of(0)) ||
         (!model.empty() && scalars.contains({"step"}) &&
          scalars.contains({"optimizer", "param_groups", "0", "params", "0"}));
}

std::unique_ptr<CheckpointReader> to_ours(CheckpointReader& theirs,
                                          const std::filesystem::path& file,
                                          const OptionValues& stated) {
  return Translation(theirs, file).view(stated);
}

}  // namespace trainer::mdl::modelzoo
