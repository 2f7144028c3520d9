#include "filter.h"

#include <algorithm>
#include <format>
#include <utility>

#include <trainer/api/error.h>
#include <trainer/sdk/io/spelling.h>

namespace trainer::transforms {
namespace {

/// The names that are `before`, a number and `after`.
struct Family {
  std::string before;
  std::string after;
  std::vector<int64_t> numbers;
};

Family family_of(const std::string& name) {
  constexpr size_t most_digits = 9;
  size_t start = 0;
  for (const std::string& part : sdk::split(name, '.')) {
    if (!part.empty() && part.size() <= most_digits &&
        part.find_first_not_of("0123456789") == std::string::npos) {
      return {name.substr(0, start), name.substr(start + part.size()), {std::stoll(part)}};
    }
    start += part.size() + 1;
  }
  return {name};
}

std::string as_ranges(const std::vector<int64_t>& numbers) {
  std::vector<std::string> ranges;
  for (size_t first = 0, last = 0; first < numbers.size(); first = ++last) {
    while (last + 1 < numbers.size() && numbers[last + 1] == numbers[last] + 1) {
      ++last;
    }
    ranges.push_back(first == last ? std::to_string(numbers[first])
                                   : std::format("{}-{}", numbers[first], numbers[last]));
  }
  return numbers.size() > 1 ? '{' + sdk::join(ranges, ",") + '}' : sdk::join(ranges, "");
}

}  // namespace

Option& Filter::declare(Options& options) {
  return options.declare("filter", OptionType::string, "Globs over the names of parameters")
      .list()
      .on_resume(OnResume::fixed);
}

Filter::Filter(const Options& options, std::string key) : options_(&options), key_(std::move(key)) {
  if (options.has(key_) && options.strings(key_).empty()) {
    options.refuse(key_, "it chooses nothing; name something, or remove the transform");
  }
}

bool Filter::matches(const std::string& name) const {
  return !options_->has(key_) ||
         std::ranges::any_of(options_->strings(key_),
                             [&](const auto& glob) { return sdk::matches_parts(glob, name); });
}

bool Filter::matches(const Parameter& parameter) const {
  const Role role = parameter.role();
  const bool is_hidden =
      role == Role::attention || role == Role::mlp_input || role == Role::mlp_output;
  const size_t axes = parameter.shape().size();
  return options_->has(key_) ? axes > 0 && matches(parameter.name()) : axes > 1 && is_hidden;
}

void Filter::check(const std::vector<std::string>& names, std::string_view what) const {
  for (const std::string& glob : options_->strings(key_)) {
    if (std::ranges::none_of(names,
                             [&](const auto& name) { return sdk::matches_parts(glob, name); })) {
      const bool is_tied_head = glob.starts_with("lm_head");
      options_->refuse(key_,
                       std::format("'{}' matches no {}; {}", glob, what,
                                   is_tied_head ? "a tied head is embed_tokens"
                                                : std::format("the nearest that does is '{}'",
                                                              sdk::nearest_parts(glob, names))));
    }
  }
}

void Filter::check(const std::vector<Parameter*>& parameters, std::string_view what) const {
  check(names_of(parameters), what);
}

void Filter::refuse_as_idle() const {
  throw Refusal(
      std::format("{0} would have no effect: the model has nothing for {0}.{1}, or other entries "
                  "of that name take it all; change that option, or remove the transform",
                  options_->section(), key_));
}

std::vector<std::string> names_of(const std::vector<Parameter*>& parameters) {
  std::vector<std::string> names(parameters.size());
  std::ranges::transform(parameters, names.begin(), &Parameter::name);
  return names;
}

std::string list_briefly(const std::vector<std::string>& names) {
  std::vector<Family> families;
  for (const std::string& name : names) {
    Family own = family_of(name);
    const auto known = std::ranges::find_if(families, [&](const Family& other) {
      return !own.numbers.empty() && other.before == own.before && other.after == own.after;
    });
    known != families.end() ? known->numbers.push_back(own.numbers[0])
                            : families.push_back(std::move(own));
  }
  std::vector<std::string> items;
  for (auto family = families.begin(); family != families.end();) {
    const std::string stem = family->before + as_ranges(family->numbers);
    std::vector<std::string> ends;
    for (; family != families.end() && family->before + as_ranges(family->numbers) == stem;
         ++family) {
      ends.push_back(family->after);
    }
    items.push_back(stem + (ends.size() > 1 ? '{' + sdk::join(ends, ",") + '}' : ends.front()));
  }
  return sdk::join(items, ", ");
}

}  // namespace trainer::transforms
