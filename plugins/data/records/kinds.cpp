#include "records/kinds.h"

#include <algorithm>
#include <array>
#include <format>
#include <map>
#include <utility>

#include <trainer/api/error.h>
#include <trainer/sdk/io/json.h>
#include <trainer/sdk/io/spelling.h>
#include <trainer/sdk/io/text.h>

#include "records/cells.h"

namespace trainer::data {
namespace {

/// A record's prompt is under the first of these that it has.
constexpr std::array prompt_roles{"prompt", "messages", "conversations"};

bool has_role(std::span<const std::string> keys, std::string_view role, const Columns& columns) {
  return std::ranges::find(keys, columns.key_of(role)) != keys.end();
}

bool is_pair(std::span<const std::string> keys, const Columns& columns) {
  return has_role(keys, "chosen", columns) && has_role(keys, "rejected", columns);
}

/// Takes out what two texts begin with. As in TRL, a space before the first difference stays.
Record take_common_start(std::string& one, std::string& other) {
  size_t size = std::ranges::mismatch(one, other).in1 - one.begin();
  const bool differs = size < std::min(one.size(), other.size());
  size -= size > 0 && (!differs || one[size - 1] == ' ') ? 1 : 0;
  size = sdk::whole_characters(std::string_view(one).substr(0, size));
  Record start = one.substr(0, size);
  one.erase(0, size);
  other.erase(0, size);
  return start;
}

/// The same for two lists of messages, of which each keeps its last.
Record take_common_start(Record::array_t& one, Record::array_t& other) {
  const auto size = std::min({std::ranges::mismatch(one, other).in1 - one.begin(),
                              std::ssize(one) - 1, std::ssize(other) - 1});
  Record start = Record::array_t(one.begin(), one.begin() + size);
  one.erase(one.begin(), one.begin() + size);
  other.erase(other.begin(), other.begin() + size);
  return start;
}

/// Many data sets have the prompt both in its column and at the `start` of each of two chats.
Record joined_prompt(Record prompt, Record start) {
  if (prompt.is_null() || start.empty()) {
    return start.empty() ? prompt : start;
  }
  const auto has_role = [](const Record& message, std::initializer_list<const char*> roles) {
    const Record& role = sdk::member(message, message.contains("role") ? "role" : "from");
    return std::ranges::any_of(roles, [&](const char* name) { return role == name; });
  };
  const auto turns = std::find_if_not(start.begin(), start.end(), [&](const Record& message) {
    return has_role(message, {"system"});
  });
  if (!prompt.is_array()) {
    if (turns == start.end() || !has_role(*turns, {"user", "human"})) {
      start.insert(turns, Record{{"role", "user"}, {"content", std::move(prompt)}});
    }
    return start;
  }
  // The prompt's last messages may be the chats' first, after any system message of theirs.
  auto repeated = prompt.begin();
  while (std::mismatch(repeated, prompt.end(), start.begin(), start.end()).first != prompt.end() &&
         std::mismatch(repeated, prompt.end(), turns, start.end()).first != prompt.end()) {
    ++repeated;
  }
  start.insert(turns, prompt.begin(), repeated);
  return start;
}

/// Writes a record as prompts with completions, which `encode_record` knows.
class KindReading {
 public:
  KindReading(Record& record, RecordOrigin origin, const ShapeRules& rules,
              const TextTokenizer& tokenizer, RecordNotes& notes)
      : record_(record),
        origin_{origin.must_be_chat},
        rules_(rules),
        tokenizer_(tokenizer),
        notes_(notes) {
    for (const char* role : prompt_roles) {
      prompt_ = prompt_.is_null() ? take(role) : std::move(prompt_);
    }
    for (const char* role : {"system", "tools", "functions", "documents", "chat_template_kwargs"}) {
      if (Record value = take(role); !value.is_null()) {
        context_[role] = std::move(value);
      }
    }
  }

  /// False if the record leaves itself out.
  bool is_wanted() {
    float weight = 1;
    for (const char* role : {"train", "weight", "loss_weight"}) {
      weight *= as_weight(take(role), name_of(role));
    }
    if (weight != 0 && weight != 1) {
      throw Refusal(
          "this objective trains on a record or leaves it out, and takes no other weight");
    }
    return weight == 1;
  }

  Encoded encode_pair() {
    Record chosen = take("chosen");
    Record rejected = take("rejected");
    if (chosen.is_array() && rejected.is_array() && !chosen.empty() && !rejected.empty()) {
      prompt_ = joined_prompt(std::move(prompt_),
                              take_common_start(chosen.get_ref<Record::array_t&>(),
                                                rejected.get_ref<Record::array_t&>()));
    } else if (prompt_.is_null() && chosen.is_string() && rejected.is_string()) {
      prompt_ = take_common_start(chosen.get_ref<std::string&>(), rejected.get_ref<std::string&>());
    }
    if (prompt_.is_null()) {
      throw Refusal(std::format("the record has no prompt, and its {} and {} do not begin with one",
                                name_of("chosen"), name_of("rejected")));
    }
    Encoded encoded = answered({{"chosen", std::move(chosen)}, {"rejected", std::move(rejected)}});
    if (rules_.kind == RecordKind::labelled) {
      std::vector<TokenSequence> both = std::move(encoded.records.front().sequences);
      encoded.records = {{.sequences = {both[0]}}, {.sequences = {both[1]}, .label = false}};
    }
    return encoded;
  }

  Encoded encode_labelled() {
    const Record stated = take("label");
    const float label =
        stated.is_number() ? stated.get<float>() : as_weight(stated, name_of("label"));
    if (label != 0 && label != 1) {
      throw Refusal(std::format("{} must be true or false, not {}", name_of("label"), label));
    }
    Encoded encoded = answered({{"completion", take("completion")}});
    encoded.records.front().label = label == 1;
    return encoded;
  }

  Encoded encode_question() {
    if (prompt_.is_array() && !prompt_.empty() &&
        sdk::member(prompt_.back(), "role") == "assistant") {
      throw Refusal(
          "the prompt ends with an answer; leave that message out, since the model is to write it");
    }
    const std::vector<TokenId> tokens =
        encode_prompt(with_completion({}), origin_, plain_, tokenizer_, notes_);
    if (tokens.empty()) {
      throw Refusal("the prompt is empty");
    }
    const Record answer = take("answer");
    if (answer.is_structured() && rules_.kind == RecordKind::questions) {
      throw Refusal(name_of("answer") +
                    " must be one text or number, unless a program gives the rewards");
    }
    return {.records = {{.sequences = {TokenSequence::of(
                             std::vector<int64_t>(tokens.begin(), tokens.end()), {})},
                         .answer = answer.is_string() ? answer.get<std::string>()
                                   : answer.is_null() ? ""
                                                      : answer.dump()}}};
  }

 private:
  Record take(std::string_view role) { return take_value(record_, rules_.columns.key_of(role)); }
  std::string name_of(std::string_view role) const {
    return in_quotes(rules_.columns.key_of(role));
  }

  Record with_completion(Record completion) const {
    Record plain = context_;
    plain["prompt"] = prompt_;
    plain["completion"] = std::move(completion);
    return plain;
  }

  /// As in TRL, the targets are all that follows the tokens which every sequence shares with the
  /// prompt.
  Encoded answered(std::vector<std::pair<const char*, Record>> answers) {
    const std::vector<TokenId> prompt =
        encode_prompt(with_completion(answers.front().second), origin_, plain_, tokenizer_, notes_);
    if (prompt.empty()) {
      throw Refusal("the prompt is empty, so nothing could predict an answer's first token");
    }
    size_t shared = prompt.size();
    Encoded first;
    std::vector<std::vector<int64_t>> all;
    for (auto& [role, answer] : answers) {
      if (answer.is_structured() ? answer.empty() : !answer.is_string()) {
        throw Refusal(std::format("{} must be a text or some messages", name_of(role)));
      }
      Encoded encoded =
          encode_record(with_completion(std::move(answer)), origin_, plain_, tokenizer_, notes_);
      const std::vector<TokenId>& tokens = encoded.example.tokens;
      shared = std::min<size_t>(shared, std::ranges::mismatch(prompt, tokens).in1 - prompt.begin());
      all.emplace_back(tokens.begin(), tokens.end());
      if (all.size() == 1) {
        first = std::move(encoded);
      } else if (encoded.is_chat != first.is_chat) {
        throw Refusal("one answer is a text, and the other some messages; make them alike");
      }
    }
    DataRecord& record = first.records.emplace_back();
    for (const std::span<const int64_t> tokens : all) {
      const size_t given = std::min(std::max<size_t>(shared, 1), tokens.size());
      record.sequences.push_back(TokenSequence::of(tokens.first(given), tokens.subspan(given)));
    }
    return first;
  }

  Record& record_;
  RecordOrigin origin_;
  const ShapeRules& rules_;
  const ShapeRules plain_{.is_basic = rules_.is_basic};
  const TextTokenizer& tokenizer_;
  RecordNotes& notes_;
  Record prompt_;
  /// What else a chat template reads.
  Record context_ = Record::object();
};

}  // namespace

bool fits_rules(std::span<const std::string> keys, const ShapeRules& rules) {
  const auto has = [&](std::string_view role) { return has_role(keys, role, rules.columns); };
  const bool has_prompt = std::ranges::any_of(prompt_roles, has);
  if (rules.kind == RecordKind::sequences) {
    return shape_of(keys, rules).has_value();
  }
  if (!has("prompt") && rules.columns.is_stated("prompt")) {
    return false;
  }
  if (rules.kind == RecordKind::pairs || rules.kind == RecordKind::labelled) {
    return is_pair(keys, rules.columns) ||
           (rules.kind == RecordKind::labelled && has_prompt && has("completion") && has("label"));
  }
  return has_prompt && (rules.kind == RecordKind::prompts || has("answer"));
}

void refuse_kind(std::span<const std::string> keys, const ShapeRules& rules) {
  const std::map<RecordKind, std::vector<std::string>> roles{
      {RecordKind::pairs, {"prompt", "chosen", "rejected"}},
      {RecordKind::labelled, {"prompt", "completion", "label"}},
      {RecordKind::prompts, {"prompt"}},
      {RecordKind::questions, {"prompt", "answer"}}};
  const std::map<std::string, std::optional<std::string>> guesses{
      {"prompt", key_like(keys, {"question", "problem", "instruction", "query", "input"})},
      {"answer", key_like(keys, {"solution", "ground_truth", "target", "completion"})}};
  std::vector<std::string> needed;
  std::vector<std::string> settings;
  for (const std::string& role : roles.at(rules.kind)) {
    needed.push_back(in_quotes(rules.columns.is_stated(role) ? rules.columns.key_of(role) : role));
    if (!has_role(keys, role, rules.columns)) {
      settings.push_back(
          column_setting(role, guesses.contains(role) ? guesses.at(role).value_or("KEY") : "KEY"));
    }
  }
  throw Refusal(
      std::format("the record has {}, and this objective needs a value in each of {}; if they have "
                  "other names, set {}",
                  listed_keys(keys), sdk::join(needed, ", "), sdk::join(settings, " and ")));
}

Encoded encode_as_kind(Record record, RecordOrigin origin, const ShapeRules& rules,
                       const TextTokenizer& tokenizer, RecordNotes& notes) {
  if (origin.has_only_strings && record.is_object()) {
    interpret_cells(record, rules);
  }
  const std::vector<std::string> keys = keys_of(record);
  if (!fits_rules(keys, rules)) {
    refuse_kind(keys, rules);
  }
  const bool keeps_columns = rules.kind == RecordKind::prompts;
  const std::string columns =
      keeps_columns ? record.dump(-1, ' ', false, Record::error_handler_t::replace) : "";
  KindReading reading(record, origin, rules, tokenizer, notes);
  if (!reading.is_wanted()) {
    ++notes.left_out;
    return {};
  }
  Encoded encoded = keeps_columns || rules.kind == RecordKind::questions ? reading.encode_question()
                    : is_pair(keys, rules.columns) ? reading.encode_pair()
                                                   : reading.encode_labelled();
  encoded.records.front().columns = columns;
  if (!keeps_columns) {
    note_unused_keys(record, notes);
  }
  return encoded;
}

}  // namespace trainer::data
