#include "update/transforms.h"

#include <algorithm>
#include <format>
#include <ranges>

#include <trainer/api/tensor/device_queue.h>
#include <trainer/sdk/io/spelling.h>

#include "config/setting_filter.h"
#include "mesh/agree.h"

namespace trainer {
namespace {

template <class Interface>
bool offers(const Transforms::Member& member) {
  return member.transform->as<Interface>() != nullptr;
}

bool loads_weights(const Options& run) {
  return run.has("init_from") &&
         std::ranges::any_of(run.strings("init_states"), [](const std::string& state) {
           return state == "model" || state == "all";
         });
}

}  // namespace

Transforms::Transforms(Configuration& configuration)
    : begins_with_loaded_weights_(loads_weights(configuration.core("run"))) {
  for (const ChosenComponent& chosen : configuration.transforms()) {
    const std::string& name = chosen.factory->name;
    const auto earlier = std::ranges::count(members_, name, &Member::name);
    members_.push_back(
        {chosen.create<Transform>(),
         name,
         {"transforms", earlier == 0 ? name : std::format("{}_{}", name, earlier + 1)},
         std::format("transform.{}.", members_.size())});
  }
  std::ranges::stable_sort(members_, {},
                           [](const Member& member) { return member.transform->precedence(); });
}

bool Transforms::are_replayable() const {
  return std::ranges::all_of(members_, offers<Replayable>);
}

bool Transforms::surround_updates() const {
  return std::ranges::any_of(members_, offers<AroundUpdate>);
}

void Transforms::declare(Network& network, uint64_t seed, const Settings& recorded) {
  network_ = &network;
  seed_ = seed;
  const std::vector<Parameter*>& parameters = network.graph().parameters();
  for (Member& member : members_) {
    TransformSetup setup{
        .graph = &network.graph(),
        .state = &network.slots(member.root),
        .begins_with_loaded_weights = begins_with_loaded_weights_,
        .untrained_tokens = begins_with_loaded_weights_ ? untrained_tokens_ : nullptr};
    for (const Setting& setting : settings_under(recorded, {member.table})) {
      setup.recorded[setting.key.substr(member.table.size())] = setting.value;
    }
    for (const Member& other : members_) {
      if (other.name == member.name) {
        setup.namesakes.push_back(other.transform.get());
      }
    }
    const auto before = std::ssize(parameters);
    member.transform->declare(setup);
    member.additions.assign(parameters.begin() + before, parameters.end());
  }
}

std::set<std::string> Transforms::enlarged_parameters() const {
  std::set<std::string> names;
  for (const Member& member : members_) {
    for (const Parameter* parameter : member.transform->enlarged_parameters()) {
      names.insert(parameter->name());
    }
  }
  return names;
}

std::vector<std::string> Transforms::describe() const {
  std::vector<std::string> lines;
  for (const Member& member : members_) {
    if (const std::string line = member.transform->summary(); !line.empty()) {
      lines.push_back(std::format("{}: {}", member.name, line));
    }
  }
  return lines;
}

TransformStep Transforms::at(int64_t step) const {
  return {.step = step,
          .seed = seed_,
          .ops = &network_->ops(),
          .optimizer_state =
              [this](const Parameter& parameter) {
                return network_->slots_like(parameter, "optimizer");
              },
          .optimizer_state_is_whole = network_->gathers_parameters()};
}

void Transforms::start(int64_t step,
                       const std::function<bool(const StatePath&)>& is_restored) const {
  for (const Member& member : members_) {
    member.transform->start(at(step), is_restored(member.root));
  }
}

void Transforms::transform_gradients(int64_t step) const {
  for (const Member& member : members_) {
    member.transform->transform_gradients(at(step));
  }
}

void Transforms::around(int64_t step, const std::function<void()>& update) const {
  auto surrounding = members_ | std::views::filter(offers<AroundUpdate>);
  for (const Member& member : surrounding) {
    member.transform->as<AroundUpdate>()->before_update(at(step));
  }
  update();
  for (const Member& member : surrounding | std::views::reverse) {
    member.transform->as<AroundUpdate>()->after_update(at(step));
  }
  for (const Member& member : members_) {
    member.transform->transform_weights(at(step));
  }
}

std::map<std::string, double> Transforms::summaries(Group& workers) const {
  std::map<std::string, size_t> places;
  std::vector<double> numbers;
  for (const Member& member : members_ | std::views::filter(offers<Summarizing>)) {
    member.transform->as<Summarizing>()->summarize(
        [&](const std::string& name, double sum, double count) {
          const size_t place = places.try_emplace(name, numbers.size()).first->second;
          numbers.resize(2 * places.size());
          numbers[place] += sum;
          numbers[place + 1] += count;
        });
  }
  if (!numbers.empty()) {
    sum_numbers(workers, numbers);
  }
  std::map<std::string, double> ratios;
  for (const auto& [name, place] : places) {
    if (numbers[place + 1] > 0) {
      ratios[name] = numbers[place] / numbers[place + 1];
    }
  }
  return ratios;
}

std::vector<std::string> transform_names(const Settings& settings) {
  std::vector<std::string> names;
  while (const Setting* name =
             setting_of(settings, std::format("transform.{}.name", names.size()))) {
    names.push_back(name->value.holds<std::string>() ? sdk::lower_case(name->value.string()) : "");
  }
  for (const Setting& setting : settings_under(settings, {"transform."})) {
    const std::string entry = sdk::lower_case(split_first(split_first(setting.key).second).first);
    if (!is_index(entry) && std::ranges::count(names, entry) == 0) {
      names.push_back(entry);
    }
  }
  return names;
}

}  // namespace trainer
