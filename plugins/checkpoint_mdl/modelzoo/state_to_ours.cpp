#include <algorithm>
#include <cmath>
#include <format>
#include <map>

#include <trainer/sdk/checkpoint/elements.h>
#include <trainer/sdk/checkpoint/layout_options.h>
#include <trainer/sdk/io/spelling.h>

#include "modelzoo/config/selection.h"
#include "modelzoo/config/vocabulary.h"
#include "modelzoo/training_state.h"

namespace trainer::mdl::modelzoo {
namespace {

class StateReading {
 public:
  StateReading(sdk::Rearranged& view, CheckpointReader& theirs, const StoredModel& model,
               ConfigTranslation& books)
      : view_(&view), theirs_(&theirs), model_(&model), books_(&books), sections_(books) {
    for (const StoredArray& array : theirs.arrays()) {
      roots_.insert(array.path.front());
      if (array.path.size() == 4 && array.path[0] == "optimizer" && array.path[1] == "state") {
        slots_[array.path[2]].push_back(&array);
      }
    }
    for (const auto& [path, value] : theirs.scalars()) {
      roots_.insert(path.front());
    }
  }

  void add_all() {
    add_masks("sparsity", &StoredWeight::mask, sparsity_entries(*books_, sections_));
    add_masks("selective_grad", &StoredWeight::selection, selective_entries(*books_, sections_));
    add_scaler();
    add_data();
    const int64_t applied = std::max<int64_t>(
        0, theirs_->facts().step.value_or(0) - count({"scaler", "num_skipped_steps"}).value_or(0));
    const auto position = count({"schedulers", "0", "last_epoch"});
    // Without a scheduler, Model Zoo's learning rate is constant.
    if (roots_.contains("schedulers") || roots_.contains("scheduler") ||
        roots_.contains("optimizer")) {
      view_->scalars()[{"scheduler", "position"}] =
          position.value_or(count({"scheduler", "last_epoch"}).value_or(applied));
    }
    if (roots_.contains("optimizer")) {
      add_optimizer(applied);
    }
  }

 private:
  using Indexed = std::vector<std::pair<std::string, StoredWeight>>;

  std::optional<int64_t> count(const StatePath& path) const {
    return sdk::read_count(*theirs_, path);
  }

  static StatePath in_group(size_t group, const std::string& key) {
    return {"optimizer", "param_groups", std::to_string(group), key};
  }

  Value::List list_at(StatePath path) const {
    Value::List items;
    for (path.emplace_back("0"); theirs_->scalars().contains(path);
         path.back() = std::to_string(items.size())) {
      items.push_back(theirs_->scalars().at(path));
    }
    return items;
  }

  /// A weight belongs to the first entry that chooses it, and with no configuration to the first.
  void add_masks(const std::string& name, const StoredArray* StoredWeight::* kind,
                 const std::vector<std::string>& entries) {
    for (const StoredWeight& one : model_->weights) {
      if (one.*kind == nullptr) {
        continue;
      }
      const auto entry = std::ranges::find_if(entries, [&](const std::string& key) {
        return is_chosen_by(one.weight, books_->texts(key + ".param_filter"));
      });
      const int64_t index = entry == entries.end() ? 0 : entry - entries.begin();
      const std::string root = index == 0 ? name : std::format("{}_{}", name, index + 1);
      model_->add(*view_, one, *(one.*kind),
                  {"transforms", root, slot_of_masks(name), one.weight.ours}, true);
      if (name == "sparsity") {
        view_->scalars()[{"transforms", root, "scalars", "updates"}] =
            count({"sparsity", std::to_string(index), "step"})
                .value_or(count({"sparsity", "step"}).value_or(0));
      }
    }
  }

  void add_scaler() {
    // On a GPU, Model Zoo uses PyTorch's loss scaler.
    const auto scale = sdk::read_number(*theirs_, {"scaler", "loss_scale"})
                           .value_or(sdk::read_number(*theirs_, {"scaler", "scale"}).value_or(0));
    if (scale <= 0) {
      return;
    }
    view_->scalars()[{"scaler", "loss_scale"}] = scale;
    view_->scalars()[{"scaler", "steps_since_rescale"}] =
        count({"scaler", "_growth_tracker"}).value_or(0);
    for (const char* key :
         {"steps_since_rescale", "overflows_since_rescale", "num_skipped_steps"}) {
      if (const auto found = count({"scaler", key})) {
        view_->scalars()[{"scaler", key}] = *found;
      }
    }
  }

  void add_data() {
    if (const auto streamed = count({"data", "samples_streamed"})) {
      view_->scalars()[{"data", "next_row"}] = *streamed;
    } else if (roots_.contains("data")) {
      view_->facts().caveats["data"] = "its loader reads files in an order that trainer lacks";
    }
  }

  bool fits(const WeightGroup& group, size_t stored) const {
    const Value::List indices = list_at(in_group(stored, "params"));
    const Value::List tags = list_at(in_group(stored, "tags"));
    const double scale =
        sdk::read_number(*theirs_, in_group(stored, "adjust_learning_rate")).value_or(1);
    const auto has_tag = [&](const Value& tag) {
      return tag.holds<std::string>() && group.tags.contains(tag.string());
    };
    const auto has_shape = [&](const Value& index, const StoredWeight& member) {
      const auto own = slots_.find(index.to_toml());
      return own == slots_.end() || std::ranges::all_of(own->second, [&](const StoredArray* slot) {
               return slot->shape == member.array->shape ||
                      slot->shape.size() < member.array->shape.size();
             });
    };
    return std::abs(scale - group.rate_scale) <= 1e-6 * scale &&
           std::ranges::all_of(tags, has_tag) && (tags.size() == group.tags.size()) &&
           std::ranges::equal(indices, group.members, has_shape);
  }

  /// The optimizer knows a weight only by an index, which counts through its groups.
  Indexed match(std::vector<WeightGroup> groups) const {
    size_t stored_groups = 0;
    for (const auto& [path, value] : theirs_->scalars()) {
      stored_groups +=
          path.size() == 5 && path[1] == "param_groups" && path[3] == "params" && path[4] == "0"
              ? 1
              : 0;
    }
    Indexed indexed;
    // Each group that has members may be followed by empty groups.
    for (size_t stored = 0; stored < 8 * stored_groups; ++stored) {
      const Value::List indices = list_at(in_group(stored, "params"));
      if (indices.empty()) {
        continue;
      }
      const auto group =
          std::ranges::find_if(groups, [&](const WeightGroup& one) { return fits(one, stored); });
      if (group == groups.end()) {
        return {};
      }
      for (size_t place = 0; place < indices.size(); ++place) {
        indexed.emplace_back(indices[place].to_toml(), group->members[place]);
      }
      groups.erase(group);
    }
    return groups.empty() ? indexed : Indexed();
  }

  /// Adam's powers of beta give the count until they underflow, and by then it no longer matters.
  int64_t count_updates(const std::string& index, int64_t applied) const {
    const Value::List betas = list_at(in_group(0, "betas"));
    for (size_t which = std::min<size_t>(betas.size(), 2); which > 0; --which) {
      const double power = sdk::read_number(*theirs_, {"optimizer", "state", index,
                                                       std::format("beta{}_power", which)})
                               .value_or(0);
      const double beta =
          betas[which - 1].holds<double>() ? static_cast<float>(betas[which - 1].real()) : 0;
      if (power > 1e-30 && power <= beta * (1 + 1e-6) && beta < 1) {
        return std::llround(std::log(power) / std::log(beta)) - 1;
      }
    }
    return count({"optimizer", "state", index, "step"}).value_or(applied);
  }

  void add_optimizer(int64_t applied) {
    const std::vector<StoredWeight> trained = model_->trained();
    // Releases differ in whether RMSNorms decay, and a script may have made a single group.
    Indexed indexed = match(groups_of(trained, *books_, false));
    indexed = indexed.empty() ? match(groups_of(trained, *books_, true)) : indexed;
    indexed = indexed.empty() ? match({{.members = trained}}) : indexed;
    if (indexed.empty()) {
      view_->facts().caveats["optimizer"] =
          "its optimizer's groups are not those that its configuration makes, so their state "
          "cannot be matched to the weights";
      return;
    }
    for (const auto& [index, owner] : indexed) {
      for (const StoredArray* slot : slots_[index]) {
        if (const std::string& name = slot->path.back();
            name != "step" && !name.ends_with("_power")) {
          model_->add(*view_, owner, *slot, {"optimizer", name, owner.weight.ours}, true);
        }
      }
    }
    view_->scalars()[{"optimizer", "num_updates"}] = count_updates(indexed.front().first, applied);
    tell_options(indexed.front().first);
  }

  /// Records the options of the first group, for the run to compare with its own and for a later
  /// export.
  void tell_options(const std::string& index) {
    const bool is_adam =
        sdk::read_number(*theirs_, {"optimizer", "state", index, "beta2_power"}).has_value();
    const double coupled_decay =
        sdk::read_number(*theirs_, in_group(0, "l2_regularization_rate")).value_or(0);
    std::string name = sdk::lower_case(sections_.is_flat ? books_->text("optimizer.optimizer_type")
                                                         : sections_.optimizer_class);
    if (name.empty() && is_adam) {
      name = coupled_decay > 0 ? "adam" : "adamw";
    }
    const auto* rule = std::ranges::find(update_rules, name, &UpdateRule::name);
    if (rule == update_rules.end()) {
      return;
    }
    OptionValues& options = view_->facts().options;
    options["optimizer.name"] = name;
    if (name == "adam" || name == "adamw") {
      options["optimizer.variant"] = "modelzoo";
    }
    for (const std::string& option : sdk::split(rule->options, ' ')) {
      const Value::List items = list_at(in_group(0, option));
      if (const Value value =
              items.empty() ? sdk::value_at(theirs_->scalars(), in_group(0, option)) : items;
          !value.empty()) {
        options["optimizer." + option] =
            option == "weight_decay" && coupled_decay > 0 ? coupled_decay : value;
      }
    }
    if (const auto rate = sdk::read_number(*theirs_, in_group(0, "lr"))) {
      options["optimizer.lr"] =
          *rate / sdk::read_number(*theirs_, in_group(0, "adjust_learning_rate")).value_or(1);
    }
  }

  sdk::Rearranged* view_;
  CheckpointReader* theirs_;
  const StoredModel* model_;
  ConfigTranslation* books_;
  Sections sections_;
  std::set<std::string> roots_;
  /// The optimizer's arrays, by the index of their weight.
  std::map<std::string, std::vector<const StoredArray*>> slots_;
};

}  // namespace

void add_state_for_us(sdk::Rearranged& view, CheckpointReader& theirs, const StoredModel& model,
                      ConfigTranslation& books) {
  StateReading(view, theirs, model, books).add_all();
}

}  // namespace trainer::mdl::modelzoo
