#include "tasks/questions.h"

#include <algorithm>
#include <array>
#include <format>
#include <numeric>

#include <trainer/api/error.h>

#include "pipeline/pattern.h"
#include "readers/readers.h"
#include "records/python_literal.h"
#include "records/shapes.h"
#include "unicode.h"

namespace trainer::data {
namespace {

std::string stripped(std::string_view text) {
  using tokenizing::is_white_space;
  return std::string(tokenizing::without_trailing(tokenizing::without_leading(text, is_white_space),
                                                  is_white_space));
}

std::string with_all_replaced(std::string text, std::string_view old, std::string_view with) {
  for (size_t at = 0; (at = text.find(old, at)) != std::string::npos; at += with.size()) {
    text.replace(at, old.size(), with);
  }
  return text;
}

/// HellaSwag has WikiHow's markup in brackets.
std::string without_markup(std::string_view text) {
  using tokenizing::Pattern;
  static const Pattern markup(R"(\[[^\]\n]*\])");
  std::string rest;
  markup.scan(with_all_replaced(stripped(text), " [title]", ". "),
              [&](std::string_view piece, Pattern::Part part) {
                rest += part == Pattern::Part::match ? "" : piece;
              });
  return with_all_replaced(std::move(rest), "  ", " ");
}

std::vector<std::string> as_strings(const Record& list, std::string_view name) {
  if (!list.is_array()) {
    throw Refusal(std::format("{} must be a list of texts", name));
  }
  std::vector<std::string> texts;
  for (const Record& text : list) {
    texts.push_back(text.is_number() ? text.dump() : as_string(text, name));
  }
  return texts;
}

class QuestionRecord {
 public:
  explicit QuestionRecord(Record record) : record_(std::move(record)) {}

  Question plain() {
    return answered({.query = text("query"), .choices = texts("choices")}, "gold");
  }

  Question hellaswag() {
    const std::string context = text("ctx_a") + ' ' + tokenizing::capitalized(text("ctx_b"));
    Question question{.query = without_markup(text("activity_label") + ": " + context),
                      .choices = texts("endings")};
    std::ranges::transform(question.choices, question.choices.begin(), without_markup);
    return answered(std::move(question), "label");
  }

  Question arc() {
    const Record choices = structure("choices");
    const std::vector<std::string> labels =
        as_strings(sdk::member(choices, "label"), R"("label" in "choices")");
    record_["answerKey"] = std::ranges::find(labels, text("answerKey")) - labels.begin();
    return answered({.query = asked("question"),
                     .choices = as_strings(sdk::member(choices, "text"), R"("text" in "choices")")},
                    "answerKey");
  }

  Question piqa() {
    return answered({.query = asked("goal"), .choices = {text("sol1"), text("sol2")}}, "label");
  }

  Question mmlu() {
    Question question{.query = stripped(text("question"))};
    if (has_value(record_, "subject")) {
      question.heading =
          std::format("The following are multiple choice questions (with answers) about {}.\n\n",
                      with_all_replaced(text("subject"), "_", " "));
    }
    for (char letter = 'A'; const std::string& choice : texts("choices")) {
      if (letter > 'Z') {
        throw Refusal(R"("choices" has more than the 26 that letters can name)");
      }
      question.query += std::format("\n{}. {}", letter, choice);
      question.choices.emplace_back(1, letter++);
    }
    question.query += "\nAnswer:";
    return answered(std::move(question), "answer");
  }

 private:
  /// A table's empty cell is a missing key.
  std::string text(std::string_view key) {
    const Record value = take_value(record_, key);
    return value.is_null()     ? ""
           : value.is_number() ? value.dump()
                               : as_string(value, in_quotes(key));
  }
  Record structure(std::string_view key) {
    const Record value = unpacked(take_value(record_, key));
    return value.is_string() ? parse_python_literal(value.get<std::string>()).value_or(value)
                             : value;
  }
  std::vector<std::string> texts(std::string_view key) {
    return as_strings(structure(key), in_quotes(key));
  }
  std::string asked(std::string_view key) {
    return std::format("Question: {}\nAnswer:", text(key));
  }

  Question answered(Question question, std::string_view key) {
    const std::vector<std::string>& choices = question.choices;
    if (choices.size() < 2 || stripped(question.query).empty()) {
      throw Refusal("a question needs a text, and two choices or more");
    }
    const std::string gold = text(key);
    // A table may have turned its integers into reals.
    const std::string whole = gold.ends_with(".0") ? gold.substr(0, gold.size() - 2) : gold;
    while (question.gold < choices.size() && whole != std::to_string(question.gold)) {
      ++question.gold;
    }
    if (question.gold == choices.size()) {
      question.gold = std::ranges::find(choices, gold) - choices.begin();
    }
    if (question.gold == choices.size()) {
      throw Refusal(std::format(
          "{} names none of the {} choices, which count from 0; a test split often has no answers, "
          "so take the validation split",
          in_quotes(key), choices.size()));
    }
    return question;
  }

  Record record_;
};

struct QuestionShape {
  std::array<const char*, 2> keys;
  Question (QuestionRecord::*read)();
};

/// Null if there is none.
const QuestionShape* question_shape_of(std::span<const std::string> keys) {
  static constexpr std::array<QuestionShape, 5> shapes{{
      {{"query", "choices"}, &QuestionRecord::plain},
      {{"ctx_a", "endings"}, &QuestionRecord::hellaswag},
      {{"answerKey", "choices"}, &QuestionRecord::arc},
      {{"goal", "sol1"}, &QuestionRecord::piqa},
      {{"question", "choices"}, &QuestionRecord::mmlu},
  }};
  const auto* const found = std::ranges::find_if(shapes, [&](const QuestionShape& shape) {
    return std::ranges::all_of(shape.keys,
                               [&](const char* key) { return std::ranges::count(keys, key) > 0; });
  });
  return found != shapes.end() ? found : nullptr;
}

const QuestionShape& require_question_shape(std::span<const std::string> keys) {
  const QuestionShape* const shape = question_shape_of(keys);
  if (shape == nullptr) {
    throw Refusal(std::format(
        R"(the record has {}; a question needs "query", "choices" and "gold", or the keys of HellaSwag, ARC, PIQA or MMLU)",
        listed_keys(keys)));
  }
  return *shape;
}

}  // namespace

std::vector<Question> read_questions(const Selection& selection) {
  const RecordShapes shapes{[](auto keys) { return question_shape_of(keys) != nullptr; },
                            [](auto columns) {
                              require_question_shape(columns);
                              std::vector<size_t> all(columns.size());
                              std::iota(all.begin(), all.end(), 0);
                              return all;
                            }};
  const std::vector<DataFile> files = select_files(selection).files;
  check_formats(files);
  std::vector<Question> questions;
  for (const DataFile& file : files) {
    if (!is_raw(file.format) || file.format == Format::text) {
      throw Refusal(file.path.string() +
                    " holds no records; a task is JSON, CSV, Parquet or Arrow");
    }
    const std::unique_ptr<RecordReader> reader = open_records(file, shapes);
    while (const RecordBlock block = reader->next()) {
      block([&](Record record, int64_t /*line*/) {
        const QuestionShape& shape = require_question_shape(keys_of(record));
        questions.push_back((QuestionRecord(std::move(record)).*shape.read)());
      });
    }
  }
  if (questions.empty()) {
    throw Refusal("there is no question in " + name_of_files(files));
  }
  return questions;
}

}  // namespace trainer::data
