#include <algorithm>
#include <cmath>
#include <format>
#include <map>

#include <trainer/api/log.h>
#include <trainer/sdk/checkpoint/elements.h>
#include <trainer/sdk/checkpoint/layout_options.h>
#include <trainer/sdk/io/spelling.h>

#include "modelzoo/config/vocabulary.h"
#include "modelzoo/masks.h"
#include "modelzoo/metadata.h"
#include "modelzoo/training_state.h"

namespace trainer::mdl::modelzoo {
namespace {

class StateWriting {
 public:
  StateWriting(sdk::Rearranged& view, CheckpointReader& ours, const StoredModel& model)
      : view_(&view), ours_(&ours), model_(&model), options_(&ours.facts().options) {
    for (const StoredArray& array : ours.arrays()) {
      if (array.path.front() != "model") {
        left_[array.path] = &array;
      }
    }
  }

  void add_all() {
    add_masks("sparsity", mask_suffix);
    add_masks("selective_grad", selection_suffix);
    add_scaler();
    add_data();
    if (const auto updates = count({"optimizer", "num_updates"})) {
      add_optimizer(*updates);
    }
    if (const auto position = count({"scheduler", "position"})) {
      add_schedulers(*position);
    }
    std::set<std::string> dropped;
    for (const auto& [path, array] : left_) {
      dropped.insert(describe(StatePath(path.begin(), path.end() - 1)));
    }
    for (const std::string& branch : dropped) {
      log::warning(
          std::format("Model Zoo's layout has no place for {}, so it is left out", branch));
    }
  }

 private:
  Value option(const std::string& key) const { return sdk::value_at(*options_, key); }
  std::optional<int64_t> count(const StatePath& path) const {
    return sdk::read_count(*ours_, path);
  }

  void add_count(const StatePath& path, int64_t number) {
    view_->add_number(path, DType::int64, static_cast<double>(number));
  }

  void add_masks(const std::string& name, std::string_view suffix) {
    for (int entry = 0;; ++entry) {
      const std::string root = entry == 0 ? name : std::format("{}_{}", name, entry + 1);
      Value::List chosen;
      for (const StoredWeight& one : model_->weights) {
        if (const auto mask =
                left_.extract({"transforms", root, slot_of_masks(name), one.weight.ours})) {
          chosen.emplace_back("model." + one.weight.theirs.front());
          model_->add(*view_, one, *mask.mapped(),
                      {"model", chosen.back().string() + std::string(suffix)}, false);
        }
      }
      if (chosen.empty()) {
        return;
      }
      const std::string index = std::to_string(entry);
      const StatePath told = below({"__metadata__", "0", "params"},
                                   name == "sparsity" ? StatePath{name} : StatePath{"model", name});
      view_->facts().lists.insert(told);
      add_scalar(*view_, below(told, {index, "param_filter"}), chosen);
      if (name == "sparsity") {
        const bool is_sole =
            entry == 0 && !count({"transforms", "sparsity_2", "scalars", "updates"});
        const StatePath state = is_sole ? StatePath{name} : StatePath{name, index};
        add_count(below(state, {"step"}),
                  count({"transforms", root, "scalars", "updates"}).value_or(0));
        view_->facts().empty_leaves[below(state, {"sparsity"})] = "Dict";
        if (!is_sole) {
          view_->facts().lists.insert({name});
        }
      }
    }
  }

  void add_scaler() {
    const double scale = sdk::read_number(*ours_, {"scaler", "loss_scale"}).value_or(0);
    if (scale <= 0 || (scale == 1 && option("precision.loss_scale") != Value("dynamic"))) {
      return;
    }
    view_->add_number({"scaler", "loss_scale"}, DType::float32, scale);
    for (const char* key :
         {"steps_since_rescale", "overflows_since_rescale", "num_skipped_steps"}) {
      add_count({"scaler", key}, count({"scaler", key}).value_or(0));
    }
  }

  /// Writes the data position in the older form, which has no settings that Model Zoo's loader
  /// would compare with its own.
  void add_data() {
    if (const auto rows = count({"data", "next_row"})) {
      view_->scalars()[{"data", "samples_streamed"}] = *rows;
      view_->scalars()[{"data", "seed"}] =
          option("data.seed").empty() ? Value(0) : option("data.seed");
      if (option("data.shuffle") == Value(true)) {
        log::warning(
            "Model Zoo shuffles differently, so it may see some sequences again and miss others; "
            "data.shuffle = \"modelzoo\" takes its order");
      }
    }
  }

  /// Returns nothing if the run has parameter groups that cannot be rebuilt from the checkpoint
  /// alone.
  std::optional<bool> decays_norms() const {
    const bool has_their_group = option("optimizer.group.0.role") == Value(Value::List{"norm"}) &&
                                 option("optimizer.group.0.weight_decay_on") == Value("all");
    const bool has_other_groups = std::ranges::any_of(*options_, [&](const auto& entry) {
      return entry.first.starts_with("optimizer.group.") &&
             (entry.first.ends_with(".lr_scale") || entry.first.ends_with(".tags") ||
              entry.first.ends_with(".filter") || entry.first.ends_with(".role")) &&
             !(has_their_group && entry.first == "optimizer.group.0.role");
    });
    return has_other_groups ? std::nullopt : std::optional(has_their_group);
  }

  void add_optimizer(int64_t updates) {
    const Value name = option("optimizer.name");
    const auto* rule = std::ranges::find_if(
        update_rules, [&](const UpdateRule& one) { return name == Value(one.name); });
    const std::optional<bool> with_norms = decays_norms();
    if (rule == update_rules.end() || !with_norms) {
      log::warning(std::format("the optimizer is left out, since Model Zoo {}",
                               with_norms ? "does not have it" : "would not make the same groups"));
      std::erase_if(left_, [](const auto& entry) { return entry.first.front() == "optimizer"; });
      return;
    }
    if (option("optimizer.variant") == Value("pytorch")) {
      log::warning(
          "Model Zoo adds eps before the bias correction, so training continues closely but not "
          "identically");
    }
    ConfigTranslation books("", {});
    for (const auto& [key, value] : *options_) {
      books.set(key, value);
    }
    std::vector<WeightGroup> groups = groups_of(model_->trained(), books, *with_norms);
    has_scales_ =
        std::ranges::any_of(groups, [](const WeightGroup& one) { return one.rate_scale != 1; });
    if (groups.size() == 1 && !has_scales_) {
      groups.push_back({.decays = false});
    }
    std::map<std::string, std::vector<const StoredArray*>> slots;
    std::erase_if(left_, [&](const auto& entry) {
      const bool is_slot = entry.first.size() == 3 && entry.first.front() == "optimizer";
      return is_slot && (slots[entry.first.back()].push_back(entry.second), true);
    });
    view_->facts().lists.insert({"optimizer", "param_groups"});
    view_->facts().numbered.insert({"optimizer", "state"});
    if (slots.empty()) {
      view_->facts().empty_leaves[{"optimizer", "state"}] = "Dict";
    }
    view_->scalars()[{"__metadata__", "0", "params", "optimizer", "optimizer_type"}] = name;
    int64_t next = 0;
    for (size_t place = 0; const WeightGroup& group : groups) {
      Value::List indices;
      for (const StoredWeight& member : group.members) {
        const StatePath state{"optimizer", "state", indices.emplace_back(next++).to_toml()};
        for (const StoredArray* slot : slots[member.weight.ours]) {
          model_->add(*view_, member, *slot, below(state, {slot->path[1]}), false);
        }
        add_counters(state, *rule, updates);
      }
      add_group({"optimizer", "param_groups", std::to_string(place++)}, group, indices, *rule);
    }
  }

  void add_counters(const StatePath& state, const UpdateRule& rule, int64_t updates) {
    const Value betas = option("optimizer.betas");
    for (size_t index = 0; const std::string& name : sdk::split(rule.counters, ' ')) {
      if (name == "step") {
        view_->add_number(below(state, {name}), DType::float32, static_cast<double>(updates));
      } else if (!name.empty() && betas.holds<Value::List>() &&
                 option("optimizer.correct_bias") != Value(false)) {
        const auto beta = static_cast<float>(betas.list().at(index++).real());
        view_->add_number(below(state, {name}), DType::float32, std::pow(beta, updates + 1));
      }
    }
  }

  /// Their optimizer takes these options in place of those of its configuration.
  void add_group(const StatePath& path, const WeightGroup& group, const Value::List& indices,
                 const UpdateRule& rule) {
    const auto add = [&](const std::string& key, const Value& value) {
      add_scalar(*view_, below(path, {key}), value);
    };
    for (const std::string& name : sdk::split(rule.options, ' ')) {
      const bool is_spared = name == "weight_decay" && !group.decays &&
                             option("optimizer.weight_decay_on") != Value("all");
      add(name, is_spared ? 0.0 : option("optimizer." + name));
    }
    if (rule.name == "adam" || rule.name == "adamw") {
      // Their Adam keeps its decay under another name.
      add("l2_regularization_rate",
          rule.name == "adam" ? std::exchange(view_->scalars()[below(path, {"weight_decay"})], 0.0)
                              : 0.0);
      add("correct_bias", option("optimizer.correct_bias") != Value(false));
    } else if (rule.name == "adafactor") {
      add("clip_threshold", 1.0);
      add("relative_step", false);
      add("warmup_init", false);
      view_->facts().empty_leaves[below(path, {"beta1"})] = "None";
    }
    add("lr", (option("optimizer.lr").empty() ? rule.default_rate : option("optimizer.lr").real()) *
                  group.rate_scale);
    add("adjust_learning_rate", has_scales_ ? group.rate_scale : Value());
    add("params", indices);
  }

  /// The steps at which the phases of our scheduler `table` begin. Model Zoo counts a warm-up as a
  /// phase.
  std::vector<int64_t> beginnings(const std::string& table) const {
    std::vector<int64_t> starts{0};
    if (option(table + "phase.0.name").empty()) {
      const Value share = option(table + "warmup_fraction");
      const Value steps = option(table + "steps");
      const Value warm_up = share.empty() || steps.empty()
                                ? option(table + "warmup_steps")
                                : Value(std::floor(share.real() * steps.real()));
      return warm_up.empty() || warm_up.real() < 1
                 ? std::vector<int64_t>()
                 : std::vector<int64_t>{0, std::llround(warm_up.real())};
    }
    const Value milestones = option(table + "milestones");
    for (size_t index = 0; !option(std::format("{}phase.{}.name", table, index + 1)).empty();
         ++index) {
      const Value steps = option(std::format("{}phase.{}.steps", table, index));
      const bool is_in_turn = !steps.empty() && option(table + "name") != Value("chain");
      starts.push_back(milestones.empty() ? starts.back() + (is_in_turn ? steps.integer() : 0)
                                          : milestones.list().at(index).integer());
    }
    return starts;
  }

  void add_position(const StatePath& path, const std::string& table, int64_t position) {
    add_count(below(path, {"last_epoch"}), position);
    view_->facts().lists.insert(below(path, {"_schedulers"}));
    for (size_t index = 0; const int64_t start : beginnings(table)) {
      add_position(below(path, {"_schedulers", std::to_string(index)}),
                   std::format("{}phase.{}.", table, index),
                   std::max<int64_t>(0, position - start));
      ++index;
    }
  }

  /// Writes only the schedulers' positions. Their curves come from the configuration that loads the
  /// file.
  void add_schedulers(int64_t position) {
    std::vector<std::string> tables{"scheduler."};
    if (!option("scheduler.weight_decay.name").empty()) {
      tables.emplace_back("scheduler.weight_decay.");
    }
    view_->facts().lists.insert({"schedulers"});
    for (size_t index = 0; index < tables.size(); ++index) {
      add_position({"schedulers", std::to_string(index)}, tables[index], position);
    }
    if (has_scales_) {
      add_position({"schedulers", "0", "_scheduler"}, tables.front(), position);
    }
  }

  sdk::Rearranged* view_;
  CheckpointReader* ours_;
  const StoredModel* model_;
  const OptionValues* options_;
  /// The arrays outside the model that have not been written yet.
  std::map<StatePath, const StoredArray*> left_;
  /// With scaled learning rates, Model Zoo wraps its scheduler in another.
  bool has_scales_ = false;
};

}  // namespace

void add_state_for_them(sdk::Rearranged& view, CheckpointReader& ours, const StoredModel& model) {
  StateWriting(view, ours, model).add_all();
}

}  // namespace trainer::mdl::modelzoo
