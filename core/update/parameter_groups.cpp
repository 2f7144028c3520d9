#include "update/parameter_groups.h"

#include <algorithm>
#include <array>
#include <format>
#include <string_view>

#include <trainer/api/error.h>
#include <trainer/api/log.h>
#include <trainer/api/tensor/parameter.h>
#include <trainer/sdk/io/spelling.h>

namespace trainer {
namespace {

/// The names are in the order of Role.
constexpr std::array<std::string_view, 8> role_names{
    "embedding", "attention", "mlp_input", "mlp_output", "head", "norm", "bias", "other"};

bool has_role(const Options& entry, const Parameter& parameter) {
  return !entry.has("role") ||
         std::ranges::count(entry.strings("role"),
                            role_names.at(static_cast<size_t>(parameter.role()))) > 0;
}

bool matches(const Options& entry, const Parameter& parameter) {
  const auto fits = [&](const std::string& glob) {
    return sdk::matches_parts(glob, parameter.name());
  };
  return has_role(entry, parameter) &&
         (!entry.has("filter") || std::ranges::any_of(entry.strings("filter"), fits));
}

void check_matches(const Options& entry, const std::vector<Parameter*>& parameters) {
  if (!entry.has("filter") && !entry.has("role")) {
    throw Refusal(entry.section() + " needs a `filter` or a `role`, to choose its parameters");
  }
  std::vector<std::string> names;
  int64_t matched = 0;
  bool replaces_scale = false;
  for (const Parameter* parameter : parameters) {
    if (has_role(entry, *parameter)) {
      names.push_back(parameter->name());
    }
    if (matches(entry, *parameter)) {
      ++matched;
      replaces_scale = replaces_scale || (entry.has("lr_scale") && parameter->rate_scale() != 1);
    }
  }
  if (names.empty()) {
    const bool is_head = std::ranges::count(entry.strings("role"), "head") > 0;
    entry.refuse("role", std::format("no parameter that can be trained has it; {}",
                                     is_head ? "a tied head is an embedding" : "remove the group"));
  }
  for (const std::string& glob : entry.strings("filter")) {
    if (std::ranges::none_of(names,
                             [&](const auto& name) { return sdk::matches_parts(glob, name); })) {
      entry.refuse(
          "filter",
          std::format("'{}' matches no parameter{}; the nearest that does is '{}'", glob,
                      entry.has("role") ? " with that role" : "", sdk::nearest_parts(glob, names)));
    }
  }
  if (matched == 0) {
    entry.refuse("filter", "it matches no parameter");
  }
  if (replaces_scale) {
    log::warning(entry.section() + ".lr_scale replaces the scale that muP gives those parameters");
  }
}

/// Returns a group of this parameter alone, which has no parameters if this one is frozen.
ParameterGroup group_of(Parameter& parameter, const std::vector<Tables::Entry>& entries,
                        const std::vector<Parameter*>& all) {
  ParameterGroup group{.rate_scale = parameter.rate_scale()};
  bool is_frozen = false;
  for (const Tables::Entry& entry : entries) {
    if (const Options& options = *entry.options; matches(options, parameter)) {
      group.entries.push_back(&entry);
      group.rate_scale = options.has("lr_scale") ? options.real("lr_scale") : group.rate_scale;
      is_frozen = options.has("frozen") ? options.boolean("frozen") : is_frozen;
      if (const Options& own = *entry.component_options;
          own.find("weight_decay") != nullptr && own.was_set("weight_decay")) {
        group.has_decay_for_vectors = std::ranges::all_of(
            all, [&](const Parameter* one) { return is_vector(one) || !matches(options, *one); });
      }
      for (const std::string& tag : options.strings("tags")) {
        group.tags.insert(tag);
      }
    }
  }
  if (group.tags.empty()) {
    group.tags = {"untagged"};
  }
  is_frozen ? parameter.freeze() : group.parameters.push_back(&parameter);
  return group;
}

}  // namespace

bool is_vector(const Parameter* parameter) {
  return parameter->role() == Role::norm || parameter->role() == Role::bias;
}

std::vector<ParameterGroup> group_parameters(const std::vector<Parameter*>& parameters,
                                             const std::vector<Tables::Entry>& entries,
                                             bool each_apart) {
  std::vector<Parameter*> trainable = parameters;
  std::erase_if(trainable, [](const Parameter* parameter) { return !parameter->trainable(); });
  for (const Tables::Entry& entry : entries) {
    const auto is_chosen = [&](const Parameter* one) { return matches(*entry.options, *one); };
    if (std::ranges::any_of(parameters, is_chosen) && std::ranges::none_of(trainable, is_chosen)) {
      throw Refusal(entry.options->section() +
                    " has only parameters that a transform has frozen; remove it");
    }
    check_matches(*entry.options, trainable);
  }
  std::vector<ParameterGroup> groups;
  for (Parameter* parameter : trainable) {
    ParameterGroup own = group_of(*parameter, entries, trainable);
    if (own.parameters.empty()) {
      continue;
    }
    const auto same = std::ranges::find_if(groups, [&](const ParameterGroup& other) {
      return !each_apart && other.entries == own.entries && other.rate_scale == own.rate_scale;
    });
    same != groups.end() ? same->parameters.push_back(parameter) : groups.push_back(std::move(own));
  }
  if (groups.empty()) {
    throw Refusal("every parameter is frozen, so there is nothing to train; leave some out");
  }
  return groups;
}

}  // namespace trainer
