#include "chat.h"

#include <algorithm>
#include <format>
#include <utility>

#include <trainer/api/error.h>
#include <trainer/api/log.h>

namespace trainer::data::tokenizing {
namespace {

constexpr std::string_view chat_remedy =
    "set data.chat.format to chatml, llama2, llama3 or mistral, or state each role's prefix and "
    "suffix in [data.chat]";

/// The template's own text after the last message.
std::string tail_of(const jinja::Text& text, size_t messages) {
  if (text.marks().empty() || text.marks().back().source + 1 != messages) {
    throw jinja::Fault("it does not end with the last message");
  }
  return std::string(text.view().substr(text.marks().back().end));
}

}  // namespace

Chat::Chat(ChatTemplate source, std::shared_ptr<const Encoding> encoding)
    : source_(std::move(source)), encoding_(std::move(encoding)) {
  if (source_.text.empty()) {
    obstacle_ = std::format("the tokenizer has no chat format; {}", chat_remedy);
    return;
  }
  // There is no `strftime_now`, so a template that asks for one falls back on its own date.
  variables_ = {{"tools", jinja::Object::none()}, {"documents", jinja::Object::none()}};
  for (const auto& [name, text] : source_.variables) {
    variables_[name] = jinja::Object::text(text);
  }
  try {
    root_ = jinja::parse(source_.text);
    learn_boundaries();
  } catch (const jinja::Fault& fault) {
    obstacle_ = unusable(fault.what());
  } catch (const jinja::Objection& objection) {
    obstacle_ = unusable(std::format("it refuses a plain chat: {}", objection.what()));
  }
}

std::string Chat::unusable(std::string_view cause) const {
  return std::format("{} cannot be used, as {}; {}", source_.name, cause, chat_remedy);
}

void Chat::learn_boundaries() {
  std::vector<Message> sample{{"user", "Question"}};
  try {
    render(sample, true);
  } catch (const jinja::Objection&) {
    sample.insert(sample.begin(), {"system", "Rules"});
  }
  answer_opening_ = tail_of(render(sample, true), sample.size());
  sample.push_back({"assistant", "Answer"});
  answer_ending_ = tail_of(render(sample, false), sample.size());

  std::vector<TokenId> tokens;
  encoding_->append(answer_ending_, Place::after_cut, tokens);
  const auto marker =
      std::ranges::find_if(tokens, [this](TokenId id) { return encoding_->is_marker(id); });
  if (marker != tokens.end()) {
    answer_end_ = *marker;
    answer_ending_ = encoding_->text_of(*marker);
  } else {
    answer_end_ = encoding_->find(answer_ending_);
  }
}

jinja::Text Chat::render(std::span<const Message> messages, bool opens_answer) const {
  using jinja::Object;
  std::vector<Object> turns;
  turns.reserve(messages.size());
  for (const Message& message : messages) {
    const jinja::Mark whole{0, message.content.size(), turns.size()};
    turns.push_back(
        Object::map({{"role", Object::text(message.role)},
                     {"content", Object::text(jinja::Text(message.content, {whole}))}}));
  }
  jinja::Variables variables = variables_;
  variables["messages"] = Object::list(std::move(turns));
  variables["add_generation_prompt"] = Object::boolean(opens_answer);
  return jinja::render(root_, std::move(variables));
}

jinja::Text Chat::render_or_refuse(std::span<const Message> messages, bool opens_answer) const {
  if (!obstacle_.empty()) {
    throw Refusal(obstacle_);
  }
  if (messages.empty()) {
    throw Refusal("there are no messages");
  }
  try {
    return render(messages, opens_answer);
  } catch (const jinja::Fault& fault) {
    throw Refusal(unusable(fault.what()));
  } catch (const jinja::Objection& objection) {
    throw Refusal(std::format("{} refuses these messages: {}", source_.name, objection.what()));
  }
}

std::vector<TokenId> Chat::prompt(std::span<const Message> messages) const {
  std::vector<TokenId> tokens;
  encoding_->append(render_or_refuse(messages, true).view(), Place::start, tokens);
  return tokens;
}

/// `free` also holds the template's own text on each side of the content.
Chat::Span Chat::widened(std::string_view text, Span content, Span free) const {
  const std::string_view before = text.substr(free.begin, content.begin - free.begin);
  const std::string_view after = text.substr(content.end, free.end - content.end);
  const size_t opening = jinja::find_in(before, answer_opening_);
  const size_t ending = jinja::find_in(after, answer_ending_);
  constexpr size_t missing = std::string_view::npos;
  return {opening == missing || answer_opening_.empty()
              ? content.begin
              : free.begin + opening + answer_opening_.size(),
          ending == missing ? content.end : content.end + ending + answer_ending_.size()};
}

std::vector<Chat::Span> Chat::find_answers(const jinja::Text& text,
                                           std::span<const Message> messages) const {
  std::vector<Span> answers;
  std::vector<bool> is_shown(messages.size());
  const std::vector<jinja::Mark>& marks = text.marks();
  size_t free_from = 0;
  for (auto first = marks.begin(); first != marks.end();) {
    const size_t source = first->source;
    const auto next = std::find_if(first, marks.end(),
                                   [source](const auto& mark) { return mark.source != source; });
    Span span{first->begin, (next - 1)->end};
    if (messages[source].role == "assistant") {
      const size_t free_to = next == marks.end() ? text.view().size() : next->begin;
      span = widened(text.view(), span, {free_from, free_to});
      if (messages[source].is_trained) {
        answers.push_back(span);
      }
    }
    is_shown[source] = true;
    free_from = span.end;
    first = next;
  }
  for (size_t index = 0; index < messages.size(); ++index) {
    if (!is_shown[index] && !messages[index].content.empty() && !has_left_out_.test_and_set()) {
      log::warning(std::format("{} leaves a {} message out of some chats; to keep those, {}",
                               source_.name, messages[index].role, chat_remedy));
    }
  }
  return answers;
}

Example Chat::conversation(std::span<const Message> messages) const {
  const jinja::Text text = render_or_refuse(messages, false);
  if (!answer_end_ && !has_warned_of_ending_.test_and_set()) {
    log::warning(
        "no single token ends an answer in this chat format, so generation will not stop at one; "
        "put the end token into data.chat.assistant_suffix, where it is by default");
  }
  Example example;
  encoding_->append(text.view(), Place::start, example.tokens);
  example.trained.resize(example.tokens.size());
  TokenCounter counter(*encoding_, text.view(), example.tokens);
  for (const Span& answer : find_answers(text, messages)) {
    const size_t first = counter.at(answer.begin).before;
    for (size_t index = first, end = counter.at(answer.end).through; index < end; ++index) {
      example.trained[index] = true;
    }
  }
  return example;
}

}  // namespace trainer::data::tokenizing
