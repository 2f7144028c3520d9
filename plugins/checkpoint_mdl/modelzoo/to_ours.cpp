#include <algorithm>
#include <format>
#include <map>

#include <trainer/api/error.h>
#include <trainer/api/log.h>
#include <trainer/sdk/checkpoint/slabs.h>

#include "modelzoo/layout.h"
#include "modelzoo/masks.h"
#include "modelzoo/params.h"
#include "modelzoo/weights.h"

namespace trainer::mdl::modelzoo {
namespace {

constexpr int64_t longest_default_row = 1024;

std::string query_of(int64_t layer) {
  return std::format("transformer_decoder.layers.{}.self_attn.proj_q_dense_layer.weight", layer);
}

/// The arrays under `model`, by their names without the prefix that they have from release 2.0.
std::map<std::string, const StoredArray*> model_in(const std::vector<StoredArray>& arrays) {
  constexpr std::string_view prefix = "model.";
  std::map<std::string, const StoredArray*> model;
  for (const StoredArray& array : arrays) {
    if (array.path.size() == 2 && array.path[0] == "model") {
      model[array.path[1].substr(array.path[1].starts_with(prefix) ? prefix.size() : 0)] = &array;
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
        params_(theirs.scalars(), trouble_),
        left_(model_in(theirs.arrays())),
        view_(std::make_unique<sdk::Rearranged>(theirs)) {}

  std::unique_ptr<CheckpointReader> view(const OptionValues& stated) && {
    int64_t layers = 0;
    while (left_.contains(query_of(layers))) {
      ++layers;
    }
    is_llama_ =
        left_.contains("transformer_decoder.layers.0.ffn.ffn.0.linear_layer_for_glu.weight");
    for (const Weight& weight : weights_of(layers, is_llama_)) {
      take(weight);
    }
    settle_head();
    OptionValues options = measure(stated);
    options["model.layers"] = layers;

    for (const Found& found : found_) {
      add(found, *found.array, {"model", found.weight.ours});
      if (found.mask != nullptr) {
        add(found, *found.mask, {"model", found.weight.ours + std::string(mask_suffix)});
      }
    }
    // What has no place in our decoder stays visible, so that a strict load refuses to drop it.
    for (const auto& [name, array] : left_) {
      view_->add_copy(*array, array->path, array->dtype);
    }
    const int64_t step = theirs_->facts().step.value_or(0);
    view_->scalars().clear();
    if (theirs_->facts().step) {
      view_->scalars()[{"step"}] = step;
    }
    if (add_moments()) {
      view_->scalars().insert(
          {{{"optimizer", "num_updates"}, step}, {{"scheduler", "position"}, step}});
    }
    view_->facts() = {
        .format = theirs_->facts().format, .step = step, .options = std::move(options)};
    return with_masks_applied(std::move(view_));
  }

 private:
  struct Found {
    Weight weight;
    const StoredArray* array = nullptr;
    const StoredArray* mask = nullptr;
  };

  void take(const Weight& weight) {
    Found found{weight};
    for (const std::string& name : weight.theirs) {
      const auto array = left_.extract(name);
      const auto mask = left_.extract(name + std::string(mask_suffix));
      if (array && found.array == nullptr) {
        found.array = array.mapped();
        found.mask = mask ? mask.mapped() : nullptr;
      }
    }
    if (found.array != nullptr) {
      found_.push_back(std::move(found));
    }
  }

  std::vector<Found>::iterator find(std::string_view ours) {
    return std::ranges::find_if(found_, [&](const Found& one) { return one.weight.ours == ours; });
  }

  bool has(std::string_view ours) { return find(ours) != found_.end(); }

  /// A tied head is stored twice; or in old files once, under either name.
  void settle_head() {
    const auto head = find("lm_head.weight");
    const auto embedding = find("embed_tokens.weight");
    if (head == found_.end()) {
      return;
    }
    const Value is_tied = params_["share_embedding_weights"];
    if (embedding == found_.end()) {
      head->weight.ours = "embed_tokens.weight";
      std::rotate(found_.begin(), head, head + 1);
    } else if (is_tied.empty() ? are_equal(*theirs_, *head->array, *embedding->array)
                               : is_tied == Value(true)) {
      found_.erase(head);
    }
  }

  int64_t extent_of(const std::string& ours, size_t axis) {
    const auto found = find(ours + ".weight");
    if (found == found_.end() || found->array->shape.size() != 2 ||
        found->array->shape[axis] == 0) {
      throw Refusal(std::format(
          "{}: it has no matrix for {}. That layout is known for GPT-2 and Llama", trouble_, ours));
    }
    return found->array->shape[axis];
  }

  int64_t heads(const OptionValues& stated, int64_t rows) const {
    Value heads = params_["num_heads"];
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

  OptionValues measure(const OptionValues& stated) {
    const int64_t query_rows = extent_of("layers.0.self_attn.q_proj", 0);
    head_dim_ = query_rows / heads(stated, query_rows);
    OptionValues options = params_.arithmetic(is_llama_, head_dim_);
    for (const char* key : {"model.activation", "model.norm_eps", "model.rope_theta"}) {
      if (!params_.are_told() && stated.contains(key)) {
        options[key] = stated.at(key);
      }
    }
    options.insert({{"model.arch", is_llama_ ? "llama" : "gpt2"},
                    {"model.vocab_size", extent_of("embed_tokens", 0)},
                    {"model.width", extent_of("embed_tokens", 1)},
                    {"model.heads", query_rows / head_dim_},
                    {"model.kv_heads", extent_of("layers.0.self_attn.k_proj", 0) / head_dim_},
                    {"model.head_dim", head_dim_},
                    {"model.mlp_width", extent_of("layers.0.mlp.up_proj", 0)},
                    {"model.tie_embeddings", !has("lm_head.weight")},
                    {"model.bias", has("layers.0.self_attn.o_proj.bias")   ? Value(true)
                                   : has("layers.0.self_attn.q_proj.bias") ? Value("qkv")
                                                                           : Value(false)}});
    Value positions = params_["max_position_embeddings"];
    if (!is_llama_) {
      positions = options["model.max_positions"] = extent_of("embed_positions", 0);
    }
    if (positions.holds<int64_t>()) {
      options["data.sequence_length"] = std::min(positions.integer(), longest_default_row);
    }
    return options;
  }

  void add(const Found& found, const StoredArray& array, const StatePath& path) {
    add_moved(*view_, array, path, found.weight.is_rotated ? head_dim_ : 0, true);
  }

  /// The optimizer knows a weight by its index alone. Those count through the decayed group, and
  /// then through the other. That has the biases, and in some releases the norms too.
  std::vector<Found> in_optimizers_order() const {
    size_t decayed = 0;
    while (theirs_->scalars().contains(
        {"optimizer", "param_groups", "0", "params", std::to_string(decayed)})) {
      ++decayed;
    }
    if (decayed == found_.size()) {
      return found_;
    }
    for (const bool decays_norms : {false, true}) {
      std::vector<Found> order = found_;
      const auto spared = std::ranges::stable_partition(order, [&](const Found& one) {
        return !one.weight.ours.ends_with(".bias") && (decays_norms || !one.weight.is_norm);
      });
      if (order.size() - spared.size() == decayed) {
        return order;
      }
    }
    return {};
  }

  bool add_moments() {
    std::map<StatePath, const StoredArray*> state;
    for (const StoredArray& array : theirs_->arrays()) {
      if (array.path.front() == "optimizer") {
        state[array.path] = &array;
      }
    }
    const std::vector<Found> order = in_optimizers_order();
    std::vector<std::pair<const Found*, const StoredArray*>> moments;
    for (size_t index = 0; index < order.size(); ++index) {
      for (const char* slot : {"exp_avg", "exp_avg_sq"}) {
        const auto moment = state.find({"optimizer", "state", std::to_string(index), slot});
        if (moment != state.end() && moment->second->shape == order[index].array->shape) {
          moments.emplace_back(&order[index], moment->second);
        }
      }
    }
    // With more groups, weights of one shape could be mistaken for each other.
    const bool has_more_groups =
        theirs_->scalars().contains({"optimizer", "param_groups", "2", "params", "0"});
    if (has_more_groups || moments.size() != 2 * found_.size()) {
      if (!state.empty()) {
        log::warning(file_ +
                     " has an optimizer other than Adam with the usual two groups, so its state is "
                     "left out");
      }
      return false;
    }
    for (const auto& [found, moment] : moments) {
      add(*found, *moment, {"optimizer", moment->path.back(), found->weight.ours});
    }
    return true;
  }

  CheckpointReader* theirs_;
  std::string file_;
  std::string trouble_;
  Params params_;
  /// Of the model's arrays, those that are not yet known to be one of ours.
  std::map<std::string, const StoredArray*> left_;
  std::unique_ptr<sdk::Rearranged> view_;
  std::vector<Found> found_;
  bool is_llama_ = false;
  int64_t head_dim_ = 0;
};

}  // namespace

bool is_layout_of(const std::vector<StoredArray>& arrays) {
  return model_in(arrays).contains(query_of(0));
}

std::unique_ptr<CheckpointReader> to_ours(CheckpointReader& theirs,
                                          const std::filesystem::path& file,
                                          const OptionValues& stated) {
  return Translation(theirs, file).view(stated);
}

}  // namespace trainer::mdl::modelzoo
