#include <algorithm>
#include <cmath>
#include <format>
#include <iterator>
#include <map>
#include <optional>
#include <set>
#include <string_view>
#include <tuple>
#include <utility>

#include <trainer/api/log.h>
#include <trainer/sdk/checkpoint/adapters.h>
#include <trainer/sdk/checkpoint/elements.h>
#include <trainer/sdk/checkpoint/enlarged.h>
#include <trainer/sdk/checkpoint/reading.h>
#include <trainer/sdk/checkpoint/slabs.h>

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
    for (const char* key : {"use_dora", "lora_bias", "layer_replication", "alora_invocation_tokens",
                            "target_parameters", "use_qalora", "arrow_config"}) {
      require(is_off(key), key);
    }
    require(is_off("bias") || member(fields_, "bias") == "none", "bias");
    // The other initialisations change the weights of the base model.
    const Json& start = member(fields_, "init_lora_weights");
    require(!start.is_string() || start == "gaussian" || start == "eva" || start == "orthogonal",
            "init_lora_weights");
    const Json& saved = member(fields_, "modules_to_save");
    require(saved.is_null() || (saved.is_array() && std::ranges::all_of(saved, &Json::is_string)),
            "modules_to_save");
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

  /// Whether `modules_to_save` has the end of the module's name, or of one of its parents'.
  bool saves(const std::string& module) const {
    const Json& saved = member(fields_, "modules_to_save");
    return std::any_of(saved.begin(), saved.end(), [&](const Json& end) {
      return (module + '.').find(end.get<std::string>() + '.') != std::string::npos;
    });
  }

  /// The module's `trainable_token_indices`. A plain list is for the token embeddings.
  std::vector<int64_t> tokens_of(const Module& module) const {
    constexpr const char* key = "trainable_token_indices";
    const Json& stated = member(fields_, key);
    require(stated.is_null() || stated.is_array() || stated.is_object(), key);
    Json ids = stated.is_array() && module.layers.front() == "embed_tokens" ? stated : Json();
    for (auto entry = stated.begin(); stated.is_object() && entry != stated.end(); ++entry) {
      ids = module.name.ends_with(entry.key()) ? entry.value() : ids;
    }
    std::vector<int64_t> tokens;
    for (const Json& id : ids) {
      require(id.is_number_unsigned() && id < sdk::DecoderSpec::largest_extent &&
                  module.is_token_table(),
              key);
      tokens.push_back(id.get<int64_t>());
    }
    return tokens;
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
      : config_(folder),
        where_(folder.path_of(adapter_weights_file)),
        theirs_(&theirs),
        own_(theirs) {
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
    std::vector<StoredArray> own;
    own.reserve(left_.size());
    for (const auto& [name, array] : left_) {
      own.push_back(*array);
    }
    naming_ = Naming::of(base.object(config_file)).as_in(own, adapter_prefix);
    auto decoder = sdk::DecoderSpec::from_options(facts_.options, base.path_of(config_file));
    take_tables(decoder);
    take_saved_modules(decoder);
    for (const Module& module : modules_of(decoder, naming_)) {
      take_adapter(module);
    }
    take_token_rows(decoder);
    skip_idle_adapters();
    if (!left_.empty() || entries_.empty()) {
      throw Refusal(std::format(
          "{} is no adapter of {}: {}", where_, base.path().string(),
          left_.empty() ? "it is empty" : "that has no place for " + left_.begin()->first));
    }
    tell_entries();
    if (folder.has(tokenizer_file)) {
      facts_.options["data.tokenizer"] = weakly_canonical(folder.path()).string();
    }
    std::ranges::copy_if(from_base_->arrays(), std::back_inserter(arrays_),
                         [&](const StoredArray& array) { return !is_own(array.path); });
    arrays_.insert(arrays_.end(), own_.arrays().begin(), own_.arrays().end());
  }

  const std::vector<StoredArray>& arrays() const override { return arrays_; }
  const StateScalars& scalars() const override { return base_->scalars(); }
  const CheckpointFacts& facts() const override { return facts_; }

  void read_all(std::span<const ArrayRead> reads) override {
    std::vector<ArrayRead> mine;
    std::vector<ArrayRead> others;
    for (const ArrayRead& read : reads) {
      if (const auto found = offsets_.find(read.path); found != offsets_.end()) {
        const auto& [shape, values] = found->second;
        sdk::copy_overlap(Slice::whole(shape), std::as_bytes(std::span(values)), read.slice,
                          read.destination, DType::float32);
      } else {
        (is_own(read.path) ? mine : others).push_back(read);
      }
    }
    own_.read_all(mine);
    from_base_->read_all(others);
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

  const StoredArray& take_required(const std::string& name) {
    const StoredArray* array = take(name);
    if (array == nullptr) {
      sdk::damaged(where_, "it lacks " + name);
    }
    return *array;
  }

  void require_shape(const StoredArray& array, const Shape& shape) const {
    if (array.shape != shape || element_count(shape) == 0 || !sdk::is_real(array.dtype)) {
      throw Refusal(std::format(
          "{} is no adapter of its base model: {} is {} {}, and not floats of the shape {}", where_,
          array.path.front(), name_of(array.dtype), describe(array.shape), describe(shape)));
    }
  }

  /// `peft` also puts adapters on a vision tower's `q_proj`, where training on text leaves them
  /// zero.
  void skip_idle_adapters() {
    std::erase_if(left_, [&](const auto& entry) {
      const auto& [name, array] = entry;
      if (!name.starts_with(adapter_prefix) ||
          !naming_.is_carried(name.substr(std::string_view(adapter_prefix).size()))) {
        return false;
      }
      const auto is_zero = [](double value) { return value == 0; };
      if (!name.ends_with(".lora_A.weight") &&
          !std::ranges::all_of(sdk::read_reals(*theirs_, *array, Slice::whole(array->shape)),
                               is_zero)) {
        throw Refusal(std::format(
            "{} has trained {}, which is outside the language model; merge the adapter with peft's "
            "merge_and_unload, and name that model",
            where_, name));
      }
      return true;
    });
  }

  /// Each part of a fused projection gets the whole of A, and its own rows of B.
  void take_adapter(const Module& module) {
    const StoredArray* a = take(module.stored_a());
    const StoredArray* b = take(module.stored_b());
    if (a == nullptr && b == nullptr &&
        (!config_.surely_targets(module) || config_.saves(module.name))) {
      return;
    }
    if (a == nullptr || b == nullptr) {
      sdk::damaged(where_, "it lacks " + (a == nullptr ? module.stored_a() : module.stored_b()));
    }
    const int64_t rank = a->shape.empty() ? 0 : a->shape[0];
    require_shape(*a, {rank, module.inputs});
    require_shape(*b, {module.all_outputs(), rank});
    for (size_t part = 0; part < module.layers.size(); ++part) {
      const std::string& layer = module.layers[part];
      const StoredArray rows{
          {"model", layer + sdk::lora_b_suffix}, b->dtype, {module.outputs[part], rank}};
      own_.add_copy(*a, {"model", layer + sdk::lora_a_suffix}, a->dtype);
      own_.add(rows, {{.extents = rows.shape,
                       .from = {b->path, {{0}, {1}}, {module.first_output(part), 0}},
                       .to = {rows.path, {{0}, {1}}}}});
      entries_[{rank, config_.alpha(module, rank)}].push_back(layer);
    }
  }

  /// `peft` saves the embeddings and the head too if either has an adapter, or if the vocabulary
  /// was resized. It then stores each under the names of all its wrappers. Null if it is absent.
  const StoredArray* take_table(const Module& module) {
    const StoredArray* table =
        config_.saves(module.name) ? &take_required(module.stored("weight")) : nullptr;
    for (const char* part : {"weight", "base_layer.weight", "token_adapter.base_layer.weight",
                             "original_module.weight", "modules_to_save.weight"}) {
      const StoredArray* found = take(module.stored(part));
      table = table != nullptr ? table : found;
    }
    return table;
  }

  /// Settles the size of the vocabulary, and whether the head stays tied.
  void take_tables(sdk::DecoderSpec& decoder) {
    const std::vector<Module> modules = modules_of(decoder, naming_);
    const Module& embedding = modules.front();
    const Module& head = modules.back();
    const StoredArray* own_embedding = take_table(embedding);
    const StoredArray* own_head = take_table(head);
    // `peft` trains a copy of each module that it saves, which unties a head unless it is told not
    // to.
    const bool unties =
        decoder.tie_embeddings && (config_.saves(embedding.name) || config_.saves(head.name)) &&
        (own_embedding == nullptr || own_head == nullptr || !config_.saves(embedding.name) ||
         !begins_with(*theirs_, *own_embedding, *theirs_, *own_head));
    decoder.tie_embeddings = decoder.tie_embeddings && !unties;

    const int64_t base_size = decoder.vocab_size;
    for (const Module* module : {&embedding, &head}) {
      for (const int64_t id : config_.tokens_of(*module)) {
        decoder.vocab_size = std::max(decoder.vocab_size, id + 1);
      }
    }
    for (const StoredArray* table : {own_head, own_embedding}) {
      decoder.vocab_size =
          table != nullptr && !table->shape.empty() ? table->shape[0] : decoder.vocab_size;
    }
    facts_.options["model.vocab_size"] = decoder.vocab_size;
    facts_.options["model.tie_embeddings"] = decoder.tie_embeddings;

    const Shape shape{decoder.vocab_size, decoder.width};
    grown_base_.emplace(*base_);
    for (const StoredArray& array : base_->arrays()) {
      if (decoder.vocab_size > base_size &&
          (array.path == embedding.our_weight() || array.path == head.our_weight())) {
        grown_base_->enlarge(array.path, shape, sdk::Enlarged::Fill::mean_row);
      }
    }
    from_base_.emplace(*grown_base_);
    for (const StoredArray& array : grown_base_->arrays()) {
      from_base_->add_copy(array, array.path, array.dtype);
      if (unties && array.path == embedding.our_weight()) {
        from_base_->add_copy(array, head.our_weight(), array.dtype);
      }
    }
    add_table(embedding, own_embedding, shape);
    add_table(head, decoder.tie_embeddings ? nullptr : own_head, shape);
    if (const Module& positions = modules.at(1); positions.is_embedding) {
      add_table(positions, take_table(positions), {positions.inputs, positions.all_outputs()});
    }
  }

  void add_table(const Module& module, const StoredArray* table, const Shape& shape) {
    if (table != nullptr) {
      require_shape(*table, shape);
      own_.add_copy(*table, module.our_weight(), table->dtype);
    }
  }

  void take_saved_modules(const sdk::DecoderSpec& decoder) {
    for (const Weight& weight : weights_of(decoder, naming_)) {
      if (weight.expert || !config_.saves(weight.theirs.substr(0, weight.theirs.rfind('.')))) {
        continue;
      }
      for (const auto& [name, shape] : weight.ours) {
        saved_.insert(name.substr(0, name.rfind('.')));
      }
      if (!is_own({"model", weight.ours.front().name})) {
        const StoredArray& array = take_required(adapter_prefix + weight.theirs);
        require_shape(array, weight.their_shape());
        add_to_ours(own_, weight, array);
      }
    }
  }

  /// We have one list of tokens for both tables, and keep how far their rows have moved.
  void take_token_rows(const sdk::DecoderSpec& decoder) {
    const std::vector<Module> modules = modules_of(decoder, naming_);
    const Module& embedding = modules.front();
    const Module& head = modules.back();
    std::map<int64_t, int64_t> places;
    Value::List ids;
    for (const Module* module : {&embedding, &head}) {
      for (const int64_t id : config_.tokens_of(*module)) {
        if (places.try_emplace(id, std::ssize(ids)).second) {
          ids.emplace_back(id);
        }
      }
    }
    if (ids.empty()) {
      return;
    }
    facts_.options["transform.0.trainable_token_indices"] = ids;
    const auto has_adapter = [&](const Module& module) {
      return is_own({"model", module.layers.front() + sdk::lora_a_suffix});
    };
    const bool is_tied = decoder.tie_embeddings;
    if (!saved_.contains("embed_tokens") &&
        (!has_adapter(embedding) || (is_tied && !has_adapter(head)))) {
      add_offsets(embedding, places, {decoder.vocab_size, decoder.width});
    }
    if (!is_tied && !saved_.contains("lm_head") && !has_adapter(head)) {
      add_offsets(head, places, {decoder.vocab_size, decoder.width});
    } else if (is_tied && !config_.tokens_of(embedding).empty()) {
      take(head.stored(token_rows_part));  // It repeats the embeddings'.
    }
  }

  void add_offsets(const Module& module, const std::map<int64_t, int64_t>& places,
                   const Shape& shape) {
    const int64_t width = shape[1];
    const int64_t count = std::ssize(places);
    const std::vector<int64_t> tokens = config_.tokens_of(module);
    const StoredArray* rows =
        tokens.empty() ? nullptr : &take_required(module.stored(token_rows_part));
    CheckpointReader& holder = is_own(module.our_weight()) ? own_ : *from_base_;
    const auto table = std::ranges::find(holder.arrays(), module.our_weight(), &StoredArray::path);
    if (table == holder.arrays().end() || table->shape != shape ||
        places.rbegin()->first >= shape[0]) {
      sdk::damaged(where_, std::format("{} has no rows for its trainable tokens", module.name));
    }
    if (rows != nullptr) {
      require_shape(*rows, {std::ssize(tokens), width});
    }
    std::vector<float> offsets(width * count);
    for (int64_t index = 0; index < std::ssize(tokens); ++index) {
      const auto now = sdk::read_reals(*theirs_, *rows, {{index, 0}, {1, width}});
      const auto before = sdk::read_reals(holder, *table, {{tokens[index], 0}, {1, width}});
      for (int64_t column = 0; column < width; ++column) {
        offsets[(column * count) + places.at(tokens[index])] =
            static_cast<float>(now[column] - before[column]);
      }
    }
    const StoredArray& array =
        arrays_.emplace_back(StoredArray{{"model", module.layers.front() + sdk::lora_tokens_suffix},
                                         DType::float32,
                                         {width, count}});
    offsets_[array.path] = {array.shape, std::move(offsets)};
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
    if (!saved_.empty()) {
      facts_.options["transform.0.modules_to_save"] = Value::List(saved_.begin(), saved_.end());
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
  Naming naming_;
  std::string where_;
  std::unique_ptr<CheckpointReader> stored_base_;
  std::unique_ptr<CheckpointReader> base_;
  std::optional<sdk::Enlarged> grown_base_;
  std::optional<sdk::Rearranged> from_base_;
  CheckpointReader* theirs_;
  /// What comes from the adapter's file.
  sdk::Rearranged own_;
  /// The arrays that are computed, and not stored: the offsets of the trained tokens' rows.
  std::map<StatePath, std::pair<Shape, std::vector<float>>> offsets_;
  /// Our names of the layers that are trained in full.
  std::set<std::string> saved_;
  std::map<std::string, const StoredArray*> left_;
  std::map<Entry, std::vector<std::string>> entries_;
  std::vector<StoredArray> arrays_;
  CheckpointFacts facts_;
};

}  // namespace

std::vector<Module> modules_of(const sdk::DecoderSpec& decoder, const Naming& naming) {
  std::vector<Module> modules;
  for (const sdk::DecoderModule& ours : decoder.modules()) {
    if (ours.shape.size() == 2 && ours.part != sdk::DecoderPart::router) {
      const std::string name = naming.name_of(ours);
      const bool is_table = ours.name.starts_with("embed_");
      if (modules.empty() || modules.back().name != name) {
        modules.push_back({name, {}, ours.shape[is_table ? 0 : 1], {}, is_table});
      }
      modules.back().layers.push_back(ours.name);
      modules.back().outputs.push_back(ours.shape[is_table ? 1 : 0]);
    }
  }
  return modules;
}

bool begins_with(CheckpointReader& reader, const StoredArray& whole, CheckpointReader& other,
                 const StoredArray& part) {
  constexpr size_t slab_elements = size_t{1} << 20U;
  bool same = sdk::lies_within(Slice::whole(part.shape), whole.shape);
  sdk::for_each_slab(Slice::whole(part.shape), slab_elements, [&](const Slice& slab) {
    same = same && sdk::read_reals(reader, whole, slab) == sdk::read_reals(other, part, slab);
  });
  return same;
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
