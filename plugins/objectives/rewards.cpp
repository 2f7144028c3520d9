#include "rewards.h"

#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <filesystem>
#include <format>

#include <nlohmann/json.hpp>

#include <trainer/api/tensor/objective.h>
#include <trainer/sdk/io/json.h>
#include <trainer/sdk/io/spelling.h>

#include "program.h"
#include "regex.h"

namespace trainer::objectives {
namespace {

using Json = nlohmann::ordered_json;

/// A minus after a letter or a digit is a hyphen or a subtraction.
constexpr std::string_view number_pattern =
    R"((?:(?<![\w)])-)?(?:(?:\d{1,3}(?:,\d{3})+(?!\d)|\d+)(?:\.\d+)?|(?<![\w.])\.\d+))";

std::string_view trimmed(std::string_view text) {
  constexpr std::string_view space = " \t\r\n";
  text.remove_prefix(std::min(text.find_first_not_of(space), text.size()));
  return text.substr(0, text.find_last_not_of(space) + 1);
}

/// The same text for all ways to write a number, however many digits it has.
std::string plain_number(std::string_view written) {
  std::string digits(written.substr(written.starts_with('-') ? 1 : 0));
  std::erase(digits, ',');
  digits += digits.find('.') == std::string::npos ? "." : "";
  digits.erase(digits.find_last_not_of('0') + 1).erase(0, digits.find_first_not_of('0'));
  return written.starts_with('-') && digits != "." ? '-' + digits : digits;
}

std::string dumped(const Json& value) {
  return value.dump(-1, ' ', false, Json::error_handler_t::replace);
}

std::string excerpt_of(std::string_view text) {
  constexpr size_t longest = 80;
  return dumped(text.substr(0, longest)) + (text.size() > longest ? "..." : "");
}

}  // namespace

void Rewards::declare_options(Options& options) {
  options.declare("reward", OptionType::choice, "How a completion is scored")
      .words({"exact_match", "last_number", "regex", "program"})
      .on_resume(OnResume::guarded);
  options
      .declare("pattern", OptionType::string,
               "For regex: the pattern that a completion must contain. A capture group in it must "
               "equal the answer")
      .on_resume(OnResume::guarded);
  options
      .declare("reward_program", OptionType::path,
               "A program that reads completions and writes rewards, as JSON Lines; only on the "
               "command line")
      .only_on_command_line()
      .per_start()
      .per_host()
      .on_resume(OnResume::harmless);
  options
      .declare("reward_seconds", OptionType::real,
               "The time limit of the reward program for one batch")
      .by_default(60.0)
      .above(0)
      .on_resume(OnResume::harmless);
}

Rewards::Rewards(Options& options) : options_(options) {
  for (const auto& [option, reward] :
       {std::pair("reward_program", "program"), {"pattern", "regex"}}) {
    if (options.has(option) && !options.has("reward")) {
      options.set("reward", reward, options.origin(option));
    } else if (options.has(option) && !options.is("reward", reward)) {
      options.refuse(option, std::format("it has no effect unless objective.reward is {}", reward));
    }
  }
  if (!options.has("reward")) {
    throw Refusal(
        "grpo needs a reward; set objective.reward to exact_match, last_number or regex, or give "
        "--objective.reward_program=PATH");
  }
  if (options.is("reward", "last_number")) {
    regex_ = std::make_unique<Regex>(number_pattern);
  } else if (options.is("reward", "regex")) {
    if (!options.has("pattern")) {
      options.refuse("reward", "set objective.pattern too");
    }
    try {
      regex_ = std::make_unique<Regex>(options.string("pattern"));
    } catch (const Refusal& refusal) {
      options.refuse("pattern", refusal.what());
    }
  }
}

Rewards::~Rewards() = default;

bool Rewards::needs_answers() const {
  return options_.is("reward", "regex") ? regex_->has_group() : !options_.is("reward", "program");
}

void Rewards::check() const {
  if (!options_.is("reward", "program")) {
    return;
  }
  if (!options_.has("reward_program")) {
    options_.refuse("reward",
                    "no run records a program; give --objective.reward_program=PATH at each start");
  }
  const std::string& path = options_.string("reward_program");
  if (std::error_code ignored; !std::filesystem::is_regular_file(path, ignored)) {
    options_.refuse("reward_program", "there is no such file; it takes a path, with no arguments");
  }
  if (access(path.c_str(), X_OK) != 0) {
    options_.refuse("reward_program", "the file is not executable; use chmod +x");
  }
}

void Rewards::check_answer(const std::string& answer) const {
  if (options_.is("reward", "last_number") && !regex_->last_match(answer)) {
    throw Refusal(std::format(
        "a record's answer, {}, has no number; correct it, or choose another objective.reward",
        excerpt_of(answer)));
  }
}

double Rewards::by_rule(const std::string& completion, const DataRecord& record) const {
  if (!regex_) {
    return trimmed(completion) == trimmed(record.answer) ? 1 : 0;
  }
  const std::optional<std::string_view> found = regex_->last_match(completion);
  if (options_.is("reward", "regex")) {
    return found && (!regex_->has_group() || trimmed(*found) == trimmed(record.answer)) ? 1 : 0;
  }
  check_answer(record.answer);
  return found && plain_number(*found) ==
                      plain_number(regex_->last_match(record.answer).value_or(""))
             ? 1
             : 0;
}

std::vector<double> Rewards::by_program(std::span<const Attempt> attempts,
                                        const Tokenizer& tokenizer) const try {
  constexpr size_t most_bytes_of_a_line = size_t{1} << 16U;
  std::string input;
  for (const auto& [record, completion] : attempts) {
    const std::vector<int64_t>& prompt = record->sequences.front().tokens;
    input += dumped({{"prompt", tokenizer.decode(prompt)},
                     {"completion", tokenizer.decode(completion->without_end())},
                     {"answer", record->answer},
                     {"record", Json::parse(record->columns, nullptr, false)},
                     {"prompt_ids", prompt},
                     {"completion_ids", completion->tokens},
                     {"ended", completion->has_ended}}) +
             '\n';
  }
  const std::string output =
      run_filter(options_.string("reward_program"), input, options_.real("reward_seconds"),
                 most_bytes_of_a_line * attempts.size());
  std::vector<double> rewards;
  for (const std::string& line : sdk::split(output, '\n')) {
    if (trimmed(line).empty()) {
      continue;
    }
    const Json parsed = Json::parse(line, nullptr, false);
    const Json& reward = parsed.is_object() ? sdk::member(parsed, "reward") : parsed;
    if (!reward.is_boolean() && (!reward.is_number() || !std::isfinite(reward.get<float>()))) {
      throw Error(std::format(
          R"(wrote the line {}, where a number or {{"reward": NUMBER}} was due; send other output to standard error)",
          excerpt_of(line)));
    }
    rewards.push_back(reward.is_boolean() ? static_cast<double>(reward.get<bool>())
                                          : reward.get<double>());
  }
  if (rewards.size() != attempts.size()) {
    throw Error(std::format(
        "wrote {} rewards for {} completions; it must write a line for each line that it reads",
        rewards.size(), attempts.size()));
  }
  return rewards;
} catch (const Error& error) {
  throw Error(
      std::format("the reward program {} {}", options_.string("reward_program"), error.what()));
}

std::vector<double> Rewards::of(std::span<const Attempt> attempts, int64_t group_size,
                                const Tokenizer& tokenizer, Coordinator& workers) const {
  const auto start_of = [&](int64_t rank) {
    return std::ssize(attempts) / group_size * rank / workers.workers() * group_size;
  };
  const std::span mine = attempts.subspan(start_of(workers.rank()),
                                          start_of(workers.rank() + 1) - start_of(workers.rank()));
  // A worker tells the others its rewards, or as a string why it has none.
  Json message = Json::array();
  try {
    if (!options_.is("reward", "program")) {
      for (const auto& [record, completion] : mine) {
        message.push_back(by_rule(tokenizer.decode(completion->without_end()), *record));
      }
    } else if (!mine.empty()) {
      message = by_program(mine, tokenizer);
    }
  } catch (const Error& error) {
    message = error.what();
  }
  std::vector<double> all;
  for (const std::string& text : workers.exchange("rewards", dumped(message))) {
    const Json theirs = Json::parse(text);
    if (theirs.is_string()) {
      throw ObjectiveFailure(theirs.get<std::string>());
    }
    all.insert(all.end(), theirs.begin(), theirs.end());
  }
  return all;
}

}  // namespace trainer::objectives
