// Reads a JSON list of jobs from standard input, and prints what our tokenizer makes of each. A job
// has `options`, and any of `texts`, `completions`, `chats` and `records`.
#include <iostream>
#include <optional>
#include <string>
#include <vector>

#include <trainer/api/error.h>
#include <trainer/sdk/chat/formats.h>
#include <nlohmann/json.hpp>

#include "records/encode_record.h"
#include "text_tokenizer.h"

namespace {

using nlohmann::json;
using trainer::data::Example;
using trainer::data::TextTokenizer;

/// What `action` gives, or the text of its refusal.
template <class Action>
json attempt(const Action& action) {
  try {
    return action();
  } catch (const trainer::Refusal& refusal) {
    return refusal.what();
  }
}

json described(const Example& example) {
  return {{"ids", example.tokens}, {"trained", example.trained}};
}

/// Cuts whenever `size` more bytes have come.
json encoded_in_pieces(const TextTokenizer& tokenizer, std::string_view text, size_t size) {
  std::vector tokens(tokenizer.opening().begin(), tokenizer.opening().end());
  size_t pieces = 0;
  for (size_t begin = 0, end = size; begin < text.size(); end += size) {
    const std::string_view seen = text.substr(begin, end - begin);
    const size_t cut = end >= text.size() ? seen.size() : tokenizer.last_cut(seen);
    if (cut > 0) {
      using enum TextTokenizer::Place;
      tokenizer.append(seen.substr(0, cut), begin == 0 ? start : after_cut, tokens);
      begin += cut;
      ++pieces;
    }
  }
  return {{"ids", tokens}, {"count", pieces}};
}

std::string exported_template(const TextTokenizer& tokenizer, const trainer::Options& options) {
  const auto option = [&options](const std::string& key) {
    return options.has("chat." + key) ? std::optional(options.string("chat." + key)) : std::nullopt;
  };
  std::vector<int64_t> ends = tokenizer.end_tokens();
  ends.resize(tokenizer.closing() ? 1 : 0);
  const std::string begin = tokenizer.decode(tokenizer.encode(""));
  return trainer::sdk::template_of_options(option, begin, tokenizer.decode(ends)).value_or("");
}

json run(const json& job) {
  trainer::Options options("data");
  trainer::data::declare_tokenizer_options(options);
  for (const auto& option : job.at("options").items()) {
    const json& value = option.value();
    const auto texts =
        value.is_array() ? value.get<std::vector<std::string>>() : std::vector<std::string>();
    options.set(option.key(),
                value.is_array() ? trainer::Value(trainer::Value::List(texts.begin(), texts.end()))
                                 : trainer::Value(value.get<std::string>()),
                "the job");
  }
  const auto tokenizer = trainer::data::make_tokenizer(options);
  json result{{"vocab_size", tokenizer->vocab_size()},
              {"end_tokens", tokenizer->end_tokens()},
              {"template", exported_template(*tokenizer, options)}};
  for (const std::string& text : job.value("texts", std::vector<std::string>())) {
    const std::vector<int64_t> ids = tokenizer->encode(text);
    result["texts"].push_back({{"ids", ids},
                               {"decoded", tokenizer->decode(ids)},
                               {"pieces", encoded_in_pieces(*tokenizer, text, 3)}});
  }
  for (const json& pair : job.value("completions", json::array())) {
    result["completions"].push_back(
        described(tokenizer->completion(pair[0].get<std::string>(), pair[1].get<std::string>())));
  }
  for (const json& chat : job.value("chats", json::array())) {
    std::vector<trainer::Message> messages;
    for (const json& message : chat) {
      messages.push_back({message.at("role"), message.at("content")});
    }
    result["chats"].push_back(
        {{"whole", attempt([&] { return described(tokenizer->conversation(messages)); })},
         {"prompt", attempt([&] { return json(tokenizer->encode_chat(messages)); })}});
  }
  // Each is a string, which keeps the order of its keys.
  for (const std::string& line : job.value("records", std::vector<std::string>())) {
    trainer::data::RecordNotes notes;
    result["records"].push_back(attempt([&] {
      return described(
          encode_record(trainer::data::Record::parse(line), {}, {}, *tokenizer, notes).example);
    }));
  }
  return result;
}

}  // namespace

int main() {
  std::ios::sync_with_stdio(false);
  json results = json::array();
  for (const json& job : json::parse(std::cin)) {
    results.push_back(attempt([&] { return run(job); }));
  }
  std::cout << results.dump(-1, ' ', false, json::error_handler_t::replace);
}
