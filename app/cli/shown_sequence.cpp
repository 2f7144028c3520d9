#include "cli/shown_sequence.h"

#include <algorithm>
#include <format>
#include <span>

#include "observe/text.h"

#include <trainer/sdk/io/spelling.h>

namespace trainer {
namespace {

std::string text_of_token(int64_t token, const Tokenizer* tokenizer) {
  if (tokenizer == nullptr) {
    return std::format("{} ", token);
  }
  const std::string text = tokenizer->decode(std::span(&token, 1));
  return text == std::string(1, '\0') ? "␀" : text;
}

template <class T>
Value as_list(const std::vector<T>& numbers) {
  return Value::List(numbers.begin(), numbers.end());
}

}  // namespace

ShownSequence::ShownSequence(const Assembly& assembly, const Dataset& training, int64_t number)
    : number_(assembly.record_at(number)) {
  const RecordKind kind = assembly.objective_needs().records;
  if (kind == RecordKind::sequences) {
    training.read(number_, extend(assembly.sequence_length()));
    return;
  }
  DataRecord record = training.read_record(number_);
  for (int64_t document = 0; TokenSequence& sequence : record.sequences) {
    if (sequence.answer().empty()) {  // All of a prompt is input.
      sequence.tokens.push_back(0);
      sequence.weights.push_back(0);
    }
    const Row row = extend(sequence.inputs());
    sequence.write_to(row);
    std::ranges::fill(row.segments, ++document);
  }
  if (kind == RecordKind::labelled) {
    notes_.emplace_back("label", record.label);
  } else if (!record.answer.empty()) {
    notes_.emplace_back("answer", record.answer);
  }
}

Row ShownSequence::extend(size_t length) {
  const auto more = [length](auto& table) {
    table.resize(table.size() + length);
    return std::span(table).last(length);
  };
  return {more(tokens_), more(targets_), more(weights_), more(positions_), more(segments_)};
}

std::vector<std::string> ShownSequence::documents(const Tokenizer* tokenizer) const {
  std::vector<std::string> texts;
  bool is_marked = false;
  const auto mark = [&](bool is_target) {
    if (is_target != is_marked) {
      texts.back() += is_target ? "⟦" : "⟧";
    }
    is_marked = is_target;
  };
  for (size_t place = 0; place < tokens_.size() && segments_[place] != 0; ++place) {
    if (place == 0 || segments_[place] != segments_[place - 1]) {
      texts.push_back(text_of_token(tokens_[place], tokenizer));
    }
    const bool is_last = place + 1 == tokens_.size() || segments_[place + 1] != segments_[place];
    mark(weights_[place] > 0);
    if (is_marked || !is_last) {
      texts.back() += text_of_token(is_marked ? targets_[place] : tokens_[place + 1], tokenizer);
    }
    mark(is_marked && !is_last);
  }
  std::ranges::transform(texts, texts.begin(), printable);
  return texts;
}

std::string ShownSequence::describe(const Tokenizer* tokenizer) const {
  const std::vector<std::string> texts = documents(tokenizer);
  const int64_t padding = std::ranges::count(segments_, 0);
  std::string notes;
  for (const auto& [name, value] : notes_) {
    notes += std::format(", {} {}", name, printable(value.to_toml()));
  }
  return std::format(
      "── sequence {}: {} tokens{}, {} ⟦targets⟧{}\n{}", number_, std::ssize(tokens_) - padding,
      texts.size() > 1 ? std::format(" in {} documents", texts.size()) : "",
      std::ssize(weights_) - std::ranges::count(weights_, 0.0F), notes, sdk::join(texts, "\n┄┄\n"));
}

Fields ShownSequence::fields(const Tokenizer* tokenizer) const {
  Fields all{{"row", number_},
             {"tokens", as_list(tokens_)},
             {"targets", as_list(targets_)},
             {"weights", as_list(weights_)},
             {"positions", as_list(positions_)},
             {"segments", as_list(segments_)},
             {"documents", as_list(documents(tokenizer))}};
  all.insert(all.end(), notes_.begin(), notes_.end());
  return all;
}

}  // namespace trainer
