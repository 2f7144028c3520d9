#include <algorithm>
#include <cmath>
#include <format>
#include <map>
#include <tuple>
#include <utility>

#include <trainer/api/log.h>
#include <trainer/sdk/checkpoint/adapters.h>
#include <trainer/sdk/checkpoint/elements.h>
#include <trainer/sdk/checkpoint/reading.h>

#include "hub_cache.h"
#include "module_pattern.h"
#include "peft.h"
#include "reader.h"
#include "weights.h"

namespace trainer::hf {
namespace {

/// Returns the keys in the order of the file, which a Json does not keep. The text is valid JSON.
std::vector<std::string> alpha_pattern_keys(const std::string& text) {
  std::vector<std::string> keys;
  bool is_within = false;
  std::ignore = Json::parse(text, [&](int depth, Json::parse_event_t event, const Json& parsed) {
    if (event == Json::parse_event_t::key && depth == 1) {
      is_within = parsed == "alpha_pattern";
    } else if (event == Json::parse_event_t::key && depth == 2 && is_within) {
      keys.push_back(parsed);
    }
    return event != Json::parse_event_t::key;  // No value is kept.
  });
  return keys;
}

/// The settings in adapter_config.json.
class AdapterConfig {
 public:
  explicit AdapterConfig(const ModelFolder& folder)
      : where_(folder.path_of(adapter_config_file)), fields_(folder.object(adapter_config_file)) {
    require(member(fields_, "peft_type") == "LORA", "peft_type");
    for (const char* key : {"use_dora", "lora_bias", "modules_to_save", "trainable_token_indices",
                            "layer_replication", "alora_invocation_tokens", "target_parameters",
                            "use_qalora", "arrow_config"}) {
      require(is_off(key), key);
    }
    require(is_off("bias") || member(fields_, "bias") == "none", "bias");
    // The other initialisations change the weights of the base model.
    const Json& start = member(fields_, "init_lora_weights");
    require(!start.is_string() || start == "gaussian" || start == "eva" || start == "orthogonal",
            "init_lora_weights");
    constexpr size_t most_patterns = 10'000;
    const Json& alphas = member(fields_, "alpha_pattern");
    const std::vector<std::string> keys = alpha_pattern_keys(folder.text(adapter_config_file));
    require((alphas.is_object() || alphas.empty()) && keys.size() <= most_patterns,
            "alpha_pattern");
    for (const std::string& key : keys) {
      alphas_.emplace_back(ModulePattern(key), number(member(alphas, key), "alpha_pattern", 0));
    }
  }

  double dropout() const {
    const double share = number(member(fields_, "lora_dropout"), "lora_dropout", 0);
    require(share >= 0 && share < 1, "lora_dropout");
    return share;
  }

  /// Returns alpha in our convention, where it is always divided by the rank.
  double alpha(const Module& module, int64_t rank) const {
    constexpr double by_default = 8;
    double found = number(member(fields_, "lora_alpha"), "lora_alpha", by_default);
    for (const auto& [pattern, value] : alphas_) {
      const std::optional<bool> matches = pattern.matches(module.name);
      if (!matches) {
        throw Refusal(std::format(
            "{} has a key in alpha_pattern that is no regular expression, or one that takes too "
            "long on {}; mend it",
            where_, module.name));
      }
      if (*matches) {
        found = value;
        break;
      }
    }
    require(found > 0, "lora_alpha");
    return is_off("use_rslora") ? found : found * std::sqrt(static_cast<double>(rank));
  }

  /// Whether `target_modules` names the module; false if only a regular expression could tell.
  bool surely_targets(const Module& module) const {
    const Json& targets = member(fields_, "target_modules");
    return targets.is_array() && member(fields_, "layers_to_transform").is_null() &&
           is_off("exclude_modules") && std::ranges::any_of(targets, [&](const Json& target) {
             return target.is_string() &&
                    ('.' + module.name).ends_with('.' + target.get<std::string>());
           });
  }

 private:
  bool is_off(const char* key) const {
    const Json& value = member(fields_, key);
    return value.empty() || value == false;
  }

  void require(bool holds, const char* key) const {
    if (!holds) {
      throw Refusal(std::format(
          "{} has {} = {:.200}, and only plain LoRA can be read; merge the adapter with peft's "
          "merge_and_unload, and name that model",
          where_, key, member(fields_, key).dump()));
    }
  }

  double number(const Json& value, const char* key, double otherwise) const {
    require(value.is_null() || value.is_number(), key);
    return value.is_null() ? otherwise : value.get<double>();
  }

  std::string where_;
  Json fields_;
  /// The first pattern that matches a module gives its alpha.
  std::vector<std::pair<ModulePattern, double>> alphas_;
};

/// The settings of one [[transform]].
struct Entry {
  int64_t rank = 0;
  double alpha = 0;

  auto operator<=>(const Entry&) const = default;
};

class AdaptedModel final : public CheckpointReader {
 public:
  AdaptedModel(CheckpointReader& theirs, const ModelFolder& folder, const sdk::ReadLimits& limits)
      : config_(folder), where_(folder.path_of(adapter_weights_file)), own_(theirs) {
    const ModelFolder base(base_of(folder));
    log::info(std::format("the adapter's base model is {}", base.path().string()));
    const bool is_beside = has_weights(folder.path());
    if (!is_beside && base.has(adapter_config_file)) {
      throw Refusal(std::format(
          "{} is an adapter of {}, which has an adapter of its own. Put the model that it was "
          "trained on, merged or plain, at {}",
          folder.path().string(), base.path().string(), folder.path_of(base_folder)));
    }
    stored_base_ = open_weights(base.path(), limits);
    base_ = stored_base_->translated({});
    facts_ = base_->facts();
    for (const StoredArray& array : theirs.arrays()) {
      left_[array.path.front()] = &array;
    }
    if (is_beside) {
      for (const StoredArray& array : stored_base_->arrays()) {
        left_.erase(array.path.front());
      }
    }
    const auto decoder = sdk::DecoderSpec::from_options(facts_.options, base.path_of(config_file));
    for (const Module& module : modules_of(decoder)) {
      take_adapter(module);
      take_weight(module, decoder);
    }
    if (!left_.empty() || entries_.empty()) {
      throw Refusal(std::format(
          "{} is no adapter of {}: {}", where_, base.path().string(),
          left_.empty() ? "it is empty" : "that has no place for " + left_.begin()->first));
    }
    tell_entries();
    if (folder.has(tokenizer_file)) {
      facts_.options["data.tokenizer"] = weakly_canonical(folder.path()).string();
    }
    arrays_ = base_->arrays();
    std::erase_if(arrays_, [&](const StoredArray& array) { return is_own(array.path); });
    arrays_.insert(arrays_.end(), own_.arrays().begin(), own_.arrays().end());
  }

  const std::vector<StoredArray>& arrays() const override { return arrays_; }
  const StateScalars& scalars() const override { return base_->scalars(); }
  const CheckpointFacts& facts() const override { return facts_; }

  void read_all(std::span<const ArrayRead> reads) override {
    std::vector<ArrayRead> mine;
    std::vector<ArrayRead> others;
    for (const ArrayRead& read : reads) {
      (is_own(read.path) ? mine : others).push_back(read);
    }
    own_.read_all(mine);
    base_->read_all(others);
  }

 private:
  bool is_own(const StatePath& path) const {
    return std::ranges::count(own_.arrays(), path, &StoredArray::path) > 0;
  }

  /// Null if it is absent.
  const StoredArray* take(const std::string& name) {
    const auto found = left_.extract(name);
    return found ? found.mapped() : nullptr;
  }

  void require_shape(const StoredArray& array, const Shape& shape) const {
    if (array.shape != shape || element_count(shape) == 0 || !sdk::is_real(array.dtype)) {
      throw Refusal(std::format(
          "{} is no adapter of its base model: {} is {} {}, and not reals of the shape {}", where_,
          array.path.front(), name_of(array.dtype), describe(array.shape), describe(shape)));
    }
  }

  /// Each part of a fused projection gets the whole of A, and its own rows of B.
  void take_adapter(const Module& module) {
    const StoredArray* a = take(module.stored_a());
    const StoredArray* b = take(module.stored_b());
    if (a == nullptr && b == nullptr && !config_.surely_targets(module)) {
      return;
    }
    if (a == nullptr || b == nullptr) {
      sdk::damaged(where_, "it lacks " + (a == nullptr ? module.stored_a() : module.stored_b()));
    }
    const int64_t rank = a->shape.empty() ? 0 : a->shape[0];
    require_shape(*a, {rank, module.inputs});
    require_shape(*b, {std::ssize(module.layers) * module.outputs, rank});
    int64_t first = 0;
    for (const std::string& layer : module.layers) {
      const StoredArray rows{
          {"model", layer + sdk::lora_b_suffix}, b->dtype, {module.outputs, rank}};
      own_.add_copy(*a, {"model", layer + sdk::lora_a_suffix}, a->dtype);
      own_.add(rows,
               {{.extents = rows.shape,
                 .from = {b->path, {{0}, {1}}, {std::exchange(first, first + module.outputs), 0}},
                 .to = {rows.path, {{0}, {1}}}}});
      entries_[{rank, config_.alpha(module, rank)}].push_back(layer);
    }
  }

  /// `peft` saves the embeddings and the head too, if either has an adapter.
  void take_weight(const Module& module, const sdk::DecoderSpec& decoder) {
    const bool is_head = module.layers.front() == "lm_head";
    for (const char* part : {"base_layer.weight", "weight"}) {
      const StatePath path{"model", module.layers.front() + ".weight"};
      const StoredArray* weight =
          is_head || module.is_embedding ? take(module.stored(part)) : nullptr;
      if (weight != nullptr && !(is_head && decoder.tie_embeddings) && !is_own(path)) {
        require_shape(*weight, is_head ? Shape{module.outputs, module.inputs}
                                       : Shape{module.inputs, module.outputs});
        own_.add_copy(*weight, path, weight->dtype);
      }
    }
  }

  void tell_entries() {
    int index = 0;
    for (const auto& [entry, layers] : entries_) {
      const bool has_linear = std::ranges::any_of(
          layers, [](const std::string& layer) { return !layer.starts_with("embed_"); });
      const std::string prefix = std::format("transform.{}.", index++);
      facts_.options.insert({{prefix + "name", "lora"},
                             {prefix + "rank", entry.rank},
                             {prefix + "alpha", entry.alpha},
                             {prefix + "dropout", has_linear ? config_.dropout() : 0.0},
                             {prefix + "targets", targets_for(layers)}});
    }
  }

  /// Names a projection only once if it has an adapter in every layer.
  Value::List targets_for(const std::vector<std::string>& layers) const {
    Value::List targets;
    for (const std::string& layer : layers) {
      const std::string last = layer.substr(layer.rfind('.') + 1);
      const auto namesakes = std::ranges::count_if(
          layers, [&](const std::string& other) { return other.ends_with('.' + last); });
      const Value target = Value(namesakes) == facts_.options.at("model.layers") ? last : layer;
      if (std::ranges::count(targets, target) == 0) {
        targets.push_back(target);
      }
    }
    return targets;
  }

  AdapterConfig config_;
  std::string where_;
  std::unique_ptr<CheckpointReader> stored_base_;
  std::unique_ptr<CheckpointReader> base_;
  /// What comes from the adapter's file.
  sdk::Rearranged own_;
  std::map<std::string, const StoredArray*> left_;
  std::map<Entry, std::vector<std::string>> entries_;
  std::vector<StoredArray> arrays_;
  CheckpointFacts facts_;
};

}  // namespace

std::vector<Module> modules_of(const sdk::DecoderSpec& decoder) {
  std::vector<Module> modules;
  for (const sdk::DecoderModule& ours : decoder.modules()) {
    if (ours.shape.size() == 2) {
      const std::string name = Naming::of(decoder).name_of(ours);
      const bool is_table = ours.name.starts_with("embed_");
      if (modules.empty() || modules.back().name != name) {
        modules.push_back(
            {name, {}, ours.shape[is_table ? 0 : 1], ours.shape[is_table ? 1 : 0], is_table});
      }
      modules.back().layers.push_back(ours.name);
    }
  }
  return modules;
}

std::filesystem::path base_of(const ModelFolder& adapter) {
  const Json config = adapter.object(adapter_config_file);
  const auto text = [&](const char* key) {
    return member(config, key).is_string() ? member(config, key).get<std::string>() : "";
  };
  const std::string name = text("base_model_name_or_path");
  const std::string on_hub = text("revision").empty() ? name : name + '@' + text("revision");
  for (const std::filesystem::path& place : {adapter.path(), adapter.path() / base_folder,
                                             std::filesystem::path(name), adapter.path() / name}) {
    if (!place.empty() && has_weights(place)) {
      return absolute(place);
    }
  }
  std::string failure;
  try {
    const auto fetched = HubCache().fetch(on_hub, ModelHub::Need::weights, {});
    if (fetched && has_weights(*fetched)) {
      return *fetched;
    }
  } catch (const Refusal& refusal) {
    failure = std::format(". As for the Hub, {}", refusal.what());
  }
  throw Refusal(
      std::format("{} is an adapter of '{:.300}', and there is no such model here. Put it, or a "
                  "link to it, at {}{}",
                  adapter.path().string(), name, adapter.path_of(base_folder), failure));
}

std::unique_ptr<CheckpointReader> adapted_model(CheckpointReader& theirs, const ModelFolder& folder,
                                                const sdk::ReadLimits& limits) {
  return std::make_unique<AdaptedModel>(theirs, folder, limits);
}

}  // namespace trainer::hf
