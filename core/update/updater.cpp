#include "update/updater.h"

#include <algorithm>
#include <format>
#include <functional>
#include <iterator>
#include <map>

#include <trainer/api/log.h>
#include <trainer/sdk/io/spelling.h>
#include <trainer/sdk/ops/ops.h>

#include "config/setting_filter.h"

namespace trainer {
namespace {

using Quantity = Schedules::Quantity;

StatePath owner_of(size_t member) {
  return member == 0 ? StatePath() : StatePath{std::format("group_{}", member)};
}

/// Returns the option that keeps weight decay off norms and biases, or null if there is none.
const Option* decay_limit_in(const Options& options) {
  const std::vector<const Option*> all = options.declared();
  const auto found = std::ranges::find_if(all, &Option::does_limit_decay);
  return found == all.end() ? nullptr : *found;
}

/// Whether `holds` for the first and the last update, and some between.
bool throughout(int64_t steps, const std::function<bool(int64_t)>& holds) {
  constexpr int64_t parts = 16;
  for (int64_t part = 0; part < parts; ++part) {
    if (!holds(steps <= parts ? std::min(part, steps - 1) : steps / parts * part)) {
      return false;
    }
  }
  return holds(steps - 1);
}

/// A user who changes more of a schedule than its length wants that very curve, with no warm-up.
bool is_only_lengthened(std::vector<OptionChange> changes) {
  std::erase_if(changes, [](const auto& change) { return !change.key.starts_with("scheduler."); });
  return !changes.empty() && std::ranges::all_of(changes, [](const OptionChange& change) {
    return change.key.ends_with(".steps") && change.before.holds<int64_t>() &&
           change.after.holds<int64_t>() && change.after.integer() > change.before.integer();
  });
}

}  // namespace

Updater::Updater(Configuration& configuration)
    : chosen_(configuration.component(Kind::optimizer)),
      core_(configuration.core("optimizer")),
      prototype_(chosen_.create<Optimizer>()),
      schedules_(configuration),
      offloads_(core_.boolean("offload")) {}

std::unique_ptr<Options> Updater::options_of(const ParameterGroup& group) const {
  if (group.entries.empty()) {
    return nullptr;
  }
  auto merged = std::make_unique<Options>(group.entries.back()->options->section());
  chosen_.factory->declare(*merged);
  bool says_what_decays = false;
  for (const Option* option : merged->declared()) {
    const std::string& name = option->name();
    const Options* source = chosen_.options;
    for (const Tables::Entry* entry : group.entries) {
      source = entry->component_options->was_set(name) ? entry->component_options : source;
    }
    if (source->was_set(name) || source->value(name) != option->default_value()) {
      merged->set(name, source->value(name), source->origin(name));
    }
    says_what_decays |= option->does_limit_decay() && source != chosen_.options;
  }
  // A decay that is meant for nothing but norms and biases would otherwise spare them all.
  if (const Option* limit = decay_limit_in(*merged);
      limit != nullptr && group.has_decay_for_vectors && !says_what_decays) {
    merged->set(limit->name(), "all", merged->origin("weight_decay"));
  }
  return merged;
}

std::unique_ptr<Optimizer> Updater::create_for(const Member& member) const {
  return ChosenComponent{chosen_.factory, member.options ? member.options.get() : chosen_.options}
      .create<Optimizer>();
}

void Updater::declare_by_block(Member& member, OptimizerSetup setup) const {
  if (!takes_shards_ || member.optimizer->as<Stateful>() != nullptr) {
    core_.refuse("offload", std::format("{} cannot update one block at a time; choose another "
                                        "optimizer, or leave this out",
                                        chosen_.factory->name));
  }
  std::set<const Parameter*> left(setup.parameters.begin(), setup.parameters.end());
  for (const Block* block : network_->layout().blocks()) {
    setup.parameters.clear();
    std::ranges::copy_if(block->parameters, std::back_inserter(setup.parameters),
                         [&](const Parameter* parameter) { return left.erase(parameter) > 0; });
    if (!setup.parameters.empty()) {
      member.of_blocks.emplace_back(setup.parameters, create_for(member)).second->declare(setup);
    }
  }
}

void Updater::choose_groups(const ModelGraph& graph) {
  std::set<std::string> tags;
  for (ParameterGroup& group :
       group_parameters(graph.parameters(), core_.tables("group"), core_.boolean("skip_unused"))) {
    Member& member = members_.emplace_back();
    member.options = options_of(group);
    member.optimizer = create_for(member);
    member.rate_driver = schedules_.driver_of(Quantity::rate, group.tags);
    member.decay_driver = schedules_.driver_of(Quantity::weight_decay, group.tags);
    takes_shards_ = takes_shards_ && member.optimizer->takes_shards();
    tags.insert(group.tags.begin(), group.tags.end());
    member.group = std::move(group);
  }
  schedules_.check(tags, prototype_->base_weight_decay().has_value());
  if (!prototype_->follows_rate() && std::ranges::any_of(members_, [](const Member& member) {
        return member.rate_driver != nullptr && !member.rate_driver->is_constant();
      })) {
    log::warning(std::format(
        "{} finds its own step sizes, so the schedule has no effect; choose a constant one",
        chosen_.factory->name));
  }
}

void Updater::declare(Network& network, Mesh& mesh) {
  network_ = &network;
  std::map<std::string, Parameter*> here;
  for (Parameter* parameter : network.parameters_to_update(takes_shards_)) {
    here[parameter->name()] = parameter;
  }
  Group& workers =
      takes_shards_
          ? mesh.along({Axis::data, Axis::fsdp, Axis::expert, Axis::tensor, Axis::context})
          : solo_group();
  for (size_t index = 0; index < members_.size(); ++index) {
    Member& member = members_[index];
    OptimizerSetup setup{.state = &network.slots({"optimizer"}, owner_of(index)),
                         .workers = &workers,
                         .rate_scale = member.group.rate_scale,
                         .dtype = network.dtype()};
    for (const Parameter* parameter : member.group.parameters) {
      if (const auto found = here.find(parameter->name()); found != here.end()) {
        setup.parameters.push_back(found->second);
      }
    }
    offloads() ? declare_by_block(member, setup) : member.optimizer->declare(setup);
    if (core_.boolean("skip_unused")) {
      member.count = &setup.state->beside(*member.group.parameters.front(), "step", {}, at::kLong);
    }
  }
}

void Updater::start(int64_t run_steps) {
  schedules_.start(run_steps);
  warn_of_idle_rates(run_steps);
  warn_of_idle_decays(run_steps);
  warn_of_idle_decay_options();
}

void Updater::resume(Configuration& configuration, const Settings& recorded, RunRecord& record,
                     Catalog& catalog) {
  const int64_t applied = record.progress.updates;
  if (applied > 0 && is_only_lengthened(configuration.changes_since(recorded))) {
    Configuration before(without_a_machine(settings_under(recorded, {"scheduler."}), catalog),
                         catalog);
    Schedules shorter(before);
    shorter.start(applied);  // The record has the lengths that it took from the run's.
    shorter.set_rewarming(record.rewarming);
    record.rewarming =
        schedules_.rewarming_from(shorter, applied, prototype_->base_learning_rate());
  }
  schedules_.set_rewarming(record.rewarming);
}

void Updater::warn_of_idle_decay_options() const {
  const bool decays = std::ranges::any_of(members_, [](const Member& member) {
    return member.decay_driver != nullptr || member.optimizer->base_weight_decay().value_or(0) > 0;
  });
  if (const Option* limit = decay_limit_in(*chosen_.options); limit != nullptr && !decays) {
    chosen_.options->warn_of_no_effect(limit->name(), "while optimizer.weight_decay is 0");
  }
}

const Options& Updater::options_for(const Member& member) const {
  return member.options ? *member.options : *chosen_.options;
}

void Updater::warn_of_idle_rates(int64_t run_steps) const {
  for (const Member& member : members_) {
    const Options& options = options_for(member);
    const Scheduler* driver = member.rate_driver;
    const Option* lr = options.find("lr");
    if (driver == nullptr || lr == nullptr || lr->default_value().empty() ||
        options.value("lr") == lr->default_value() || run_steps < 2) {
      continue;
    }
    const double base = member.optimizer->base_learning_rate();
    if (throughout(run_steps, [&](int64_t applied) {
          return driver->value(applied, base) == driver->value(applied, (2 * base) + 1);
        })) {
      log::warning(
          std::format("the learning rate {} of {} has no effect, since the schedule states its own "
                      "values; to scale those, give a group an lr_scale",
                      base, options.origin("lr")));
      return;
    }
  }
}

void Updater::warn_of_idle_decays(int64_t run_steps) const {
  std::map<const Scheduler*, bool> acts;
  for (const Member& member : members_) {
    if (member.decay_driver == nullptr) {
      continue;
    }
    const Options& options = options_for(member);
    const Option* limit = decay_limit_in(options);
    const bool is_spared = limit != nullptr && !options.is(limit->name(), "all") &&
                           std::ranges::all_of(member.group.parameters, is_vector);
    const double base = member.optimizer->base_weight_decay().value_or(0);
    acts[member.decay_driver] |= !is_spared && !throughout(run_steps, [&](int64_t applied) {
      return member.decay_driver->value(applied, base) == 0;
    });
  }
  if (std::ranges::any_of(acts, [](const auto& driver) { return !driver.second; })) {
    const Option* limit = decay_limit_in(*chosen_.options);
    log::warning("a schedule of the weight decay has no effect; set optimizer.weight_decay" +
                 (limit != nullptr
                      ? std::format(R"(, and for norms and biases {} = "all")", limit->name())
                      : ""));
  }
}

std::vector<std::pair<StatePath, Component*>> Updater::components() const {
  std::vector<std::pair<StatePath, Component*>> found{{{"scheduler"}, &schedules_.outermost()}};
  for (size_t index = 0; index < members_.size(); ++index) {
    StatePath root = owner_of(index);
    root.insert(root.begin(), "optimizer");
    found.emplace_back(std::move(root), members_[index].optimizer.get());
  }
  return found;
}

std::vector<std::string> Updater::describe() const {
  std::map<std::string, std::vector<const Parameter*>> by_treatment;
  for (const Member& member : members_) {
    std::vector<std::string> parts;
    parts.reserve(member.group.entries.size() + 1);
    for (const Tables::Entry* entry : member.group.entries) {
      parts.push_back(entry->options->section());
    }
    if (member.group.rate_scale != 1) {
      parts.push_back(std::format("{:.4g} times the learning rate", member.group.rate_scale));
    }
    std::ranges::copy(member.group.parameters,
                      std::back_inserter(by_treatment[sdk::join(parts, ", ")]));
  }
  by_treatment.erase("");
  for (const Parameter* parameter : network_->graph().parameters()) {
    if (!parameter->trainable()) {
      by_treatment["frozen"].push_back(parameter);
    }
  }
  std::vector<std::string> lines;
  lines.reserve(by_treatment.size());
  for (const auto& [treatment, parameters] : by_treatment) {
    lines.push_back(std::format(
        "{}: {}{}", treatment, parameters.front()->name(),
        parameters.size() > 1 ? std::format(" and {} more", parameters.size() - 1) : ""));
  }
  return lines;
}

std::vector<double> Updater::schedule(int64_t applied) const {
  const auto driven = [&](const Scheduler* driver, double base) {
    return driver != nullptr ? schedules_.value(*driver, applied, base) : base;
  };
  std::vector<double> values{driven(&schedules_.outermost(), prototype_->base_learning_rate())};
  for (const Member& member : members_) {
    const Optimizer& optimizer = *member.optimizer;
    values.push_back(driven(member.rate_driver, optimizer.base_learning_rate()) *
                     member.group.rate_scale);
    values.push_back(driven(member.decay_driver, optimizer.base_weight_decay().value_or(0)));
  }
  return values;
}

std::vector<std::pair<std::string, double>> Updater::rates_by_group(int64_t applied) const {
  const std::vector<double> values = schedule(applied);
  std::set<std::pair<std::vector<const Tables::Entry*>, double>> treatments;
  std::vector<std::pair<std::string, double>> rates;
  for (size_t index = 0; index < members_.size(); ++index) {
    if (const ParameterGroup& group = members_[index].group;
        treatments.emplace(group.entries, group.rate_scale).second) {
      rates.emplace_back(group.parameters.front()->name(), values[1 + (2 * index)]);
    }
  }
  rates.resize(rates.size() == 1 && rates.front().second == values.front() ? 0 : rates.size());
  return rates;
}

void Updater::skip_if_unused(Member& member, const at::Tensor& squared_norm) const {
  Update& update = member.update;
  const at::Tensor is_unused = squared_norm.eq(0);
  update.count = member.count->add(1);
  if (is_replayable()) {
    update.skip = update.skip.defined() ? update.skip.logical_or(is_unused) : is_unused;
  } else {
    member.rests = is_unused.item<bool>();
  }
}

void Updater::prepare(const Update& step, const at::Tensor& scheduled,
                      const at::Tensor& squared_norms) {
  for (int64_t index = 0; index < std::ssize(members_); ++index) {
    Member& member = members_[index];
    member.update = step;
    member.update.learning_rate = scheduled[1 + (2 * index)];
    if (member.decay_driver != nullptr) {
      member.update.weight_decay = scheduled[2 + (2 * index)];
    }
    if (member.count != nullptr) {
      skip_if_unused(member, squared_norms[index]);
    }
    if (takes_shards_ && !member.rests && !offloads()) {
      member.optimizer->prepare(member.update);
    }
  }
}

void Updater::apply() {
  network_->update([&] {
    for (Member& member : members_) {
      if (member.rests) {
        continue;
      }
      if (!takes_shards_) {
        member.optimizer->prepare(member.update);  // Gathered copies have tensors only now.
      }
      for (const auto& [parameters, optimizer] : member.of_blocks) {
        network_->offload()->lend(parameters, [&, &optimizer = *optimizer] {
          optimizer.prepare(member.update);
          optimizer.update(member.update);
        });
      }
      if (!offloads()) {
        member.optimizer->update(member.update);
      }
      if (member.count != nullptr) {
        sdk::store_unless(member.update.skip, *member.count, member.update.count);
      }
    }
  });
}

}  // namespace trainer
