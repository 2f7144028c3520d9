#include "records/encode_record.h"

#include <format>
#include <initializer_list>
#include <string>
#include <utility>

#include <trainer/api/error.h>
#include <trainer/sdk/io/json.h>
#include <trainer/sdk/io/spelling.h>

#include "records/cells.h"
#include "records/messages.h"
#include "records/token_ids.h"

namespace trainer::data {
namespace {

/// Takes each value out of the record as it uses it, so what is left was not used.
class RecordReading {
 public:
  RecordReading(Record& record, RecordOrigin origin, const ShapeRules& rules,
                const TextTokenizer& tokenizer, RecordNotes& notes)
      : record_(record),
        origin_(origin),
        rules_(rules),
        tokenizer_(tokenizer),
        notes_(notes),
        chat_(rules.is_basic) {}

  /// Takes the keys with which a record weights itself.
  float take_weight(Shape shape) {
    if (rules_.is_basic) {
      return weight_;
    }
    // Beside a text, a weight or a label says something about its subject.
    multiply_by("train");
    if (shape != Shape::text) {
      multiply_by("weight");
      multiply_by("loss_weight");
    }
    const Record& label = peek("label");
    const std::string word = label.is_string() ? sdk::lower_case(label.get<std::string>()) : "";
    if (rules_.columns.is_stated("label") ||
        (shape != Shape::text && (label.is_boolean() || word == "true" || word == "false"))) {
      multiply_by("label");
    }
    if (shape == Shape::text && weight_ != 0 && weight_ != 1) {
      throw Refusal("a text is trained on or left out, and takes no other weight");
    }
    return weight_;
  }

  Encoded encode(Shape shape) {
    if (origin_.must_be_chat && (shape == Shape::text || shape == Shape::token_ids)) {
      throw Refusal(R"(the record has no "messages", which data.format = "chat" asks for)");
    }
    switch (shape) {
      case Shape::text: {
        const std::string text = take_string("text");
        return text.empty() ? Encoded{}
                            : Encoded{.example = {tokenizer_.document(text, true, true)}};
      }
      case Shape::token_ids:
        return {.example = take_token_ids(record_, tokenizer_.vocab_size(), weight_)};
      case Shape::completion:
        return encode_completion();
      case Shape::alpaca:
        add_alpaca();
        break;
      default:
        add_messages(
            shape == Shape::messages ? "messages" : first_of({"conversations", "conversation"}),
            weight_);
    }
    return encode_chat();
  }

  std::vector<TokenId> encode_prompt() {
    if (!is_chat()) {
      return tokenizer_.document(take_string("prompt"), true, false);
    }
    add_side("prompt", "user", 0);
    return tokenizer_.chat_prompt(finish_chat(), notes_.unused_keys);
  }

 private:
  std::string_view key_of(std::string_view role) const { return rules_.columns.key_of(role); }
  const Record& peek(std::string_view role) const { return sdk::member(record_, key_of(role)); }
  bool has(std::string_view role) const {
    return !peek(role).is_null() && !sdk::is_empty_string(peek(role));
  }
  Record take(std::string_view role) { return take_value(record_, key_of(role)); }

  std::string take_string(std::string_view role) {
    Record value = take(role);
    // Only a refusal needs the name, and formatting it for every record would take time.
    const std::string name =
        value.is_string() ? "" : std::format("\"{}\" of the record", key_of(role));
    return as_string(std::move(value), name);
  }

  /// The last, if the record has none.
  std::string_view first_of(std::initializer_list<std::string_view> roles) const {
    for (const std::string_view role : roles) {
      if (!peek(role).is_null()) {
        return role;
      }
    }
    return *(roles.end() - 1);
  }

  void multiply_by(std::string_view role) {
    if (has(role)) {
      weight_ *= as_weight(take(role), std::format("\"{}\" of the record", key_of(role)));
    }
  }

  void add_messages(std::string_view role, float weight) {
    chat_.add_messages(take(role), key_of(role), weight);
  }

  void add_side(std::string_view role, const char* speaker, float weight) {
    if (peek(role).is_object()) {
      chat_.add_messages(Record::array({take(role)}), key_of(role), weight);
    } else if (peek(role).is_array()) {
      add_messages(role, weight);
    } else {
      chat_.add_text(speaker, take_string(role), weight);
    }
  }

  /// Of a prompt with its completion.
  bool is_chat() const {
    return origin_.must_be_chat || peek("prompt").is_structured() ||
           peek("completion").is_structured() || (has("system") && !rules_.is_basic);
  }

  Encoded encode_completion() {
    if (is_chat()) {
      add_side("prompt", "user", 0);
      add_side("completion", "assistant", weight_);
      return encode_chat();
    }
    const std::string prompt = take_string("prompt");
    Example example = tokenizer_.completion(prompt, take_string("completion"));
    if (weight_ != 1) {
      std::vector<float> weights(example.trained.begin(), example.trained.end());
      std::ranges::replace(weights, 1.0F, weight_);
      example.set_weights(std::move(weights));
    }
    return {.example = std::move(example)};
  }

  void add_alpaca() {
    for (Record& pair : has("history") ? unpacked(take("history")) : Record()) {
      if (!pair.is_array() || pair.size() != 2) {
        throw Refusal(R"("history" must be a list of pairs, each a question and its answer)");
      }
      chat_.add_text("user", as_string(std::move(pair[0]), R"(a question in "history")"), 0);
      chat_.add_text("assistant", as_string(std::move(pair[1]), R"(an answer in "history")"),
                     weight_);
    }
    std::string question = take_string("instruction");
    if (const std::string_view input = first_of({"input", "context"}); has(input)) {
      question += (question.empty() ? "" : "\n\n") + take_string(input);
    }
    chat_.add_text("user", std::move(question), 0);
    chat_.add_text("assistant", take_string(first_of({"output", "response"})), weight_);
  }

  Encoded encode_chat() {
    return {.example = tokenizer_.conversation(finish_chat(), notes_.unused_keys), .is_chat = true};
  }

  Conversation finish_chat() {
    if (!rules_.is_basic) {
      if (has("system")) {
        chat_.set_system(take_string("system"));
      }
      const std::string_view tools = first_of({"tools", "functions"});
      chat_.set_tools(take(tools), key_of(tools), tools == "functions");
      if (peek("documents").is_array()) {
        chat_.add_variables({{"documents", take("documents")}}, "documents");
      }
      if (has("chat_template_kwargs")) {
        chat_.add_variables(take("chat_template_kwargs"), "chat_template_kwargs");
      }
    }
    return chat_.finish();
  }

  Record& record_;
  RecordOrigin origin_;
  const ShapeRules& rules_;
  const TextTokenizer& tokenizer_;
  RecordNotes& notes_;
  ConversationBuilder chat_;
  float weight_ = 1;
};

}  // namespace

void note_unused_keys(const Record& record, RecordNotes& notes) {
  for (const auto& [key, value] : record.get_ref<const Record::object_t&>()) {
    if (!value.empty() && !sdk::is_empty_string(value)) {
      notes.unused_keys.insert(key);
    }
  }
}

Encoded encode_record(Record record, RecordOrigin origin, const ShapeRules& rules,
                      const TextTokenizer& tokenizer, RecordNotes& notes) {
  if (origin.has_only_strings && record.is_object()) {
    interpret_cells(record, rules);
  }
  const std::vector<std::string> keys = keys_of(record);
  const std::optional<Shape> shape = shape_of(keys, rules);
  if (!shape || shape == Shape::preference) {
    refuse_shape(keys, record, rules);
  }
  RecordReading reading(record, origin, rules, tokenizer, notes);
  if (reading.take_weight(*shape) == 0) {
    ++notes.left_out;
    return {};
  }
  Encoded encoded = reading.encode(*shape);
  note_unused_keys(record, notes);
  return encoded;
}

std::vector<TokenId> encode_prompt(Record record, RecordOrigin origin, const ShapeRules& rules,
                                   const TextTokenizer& tokenizer, RecordNotes& notes) {
  return RecordReading(record, origin, rules, tokenizer, notes).encode_prompt();
}

}  // namespace trainer::data
