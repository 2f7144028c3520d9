#include "chat.h"

#include <algorithm>
#include <format>
#include <stdexcept>
#include <utility>

#include <trainer/api/error.h>
#include <trainer/api/log.h>
#include <trainer/sdk/io/json.h>

#include "conversation.h"
#include "jinja/from_json.h"
#include "unicode.h"

namespace trainer::data::tokenizing {
namespace {

using SourceKind = Turns::Source::Kind;

constexpr std::string_view chat_remedy =
    "set data.chat.format to chatml, llama2, llama3 or mistral, or state each role's prefix and "
    "suffix in [data.chat]";

/// The template's own text after the last message of a sample, which has one source each.
std::string tail_of(const jinja::Text& text, size_t messages) {
  const auto last = std::ranges::find_if(text.marks().rbegin(), text.marks().rend(),
                                         [&](const auto& mark) { return mark.source < messages; });
  if (last == text.marks().rend() || last->source + 1 != messages) {
    throw jinja::Fault("it does not end with the last message");
  }
  return std::string(text.view().substr(last->end));
}

/// Whether all of a value is in `shown`, in its order, apart from white space and the tags around
/// reasoning, which templates write in their own way.
bool survives(const nlohmann::ordered_json& value, std::string_view shown) {
  std::string_view rest =
      value.is_string() ? value.get_ref<const std::string&>() : std::string_view();
  while (!(rest = without_leading(rest, jinja::is_python_space)).empty()) {
    if (rest.starts_with("<think>") || rest.starts_with("</think>")) {
      rest.remove_prefix(rest.find('>') + 1);
      continue;
    }
    const size_t size = first_character(rest).size;
    const size_t at = shown.find(rest.substr(0, size));
    if (at == std::string_view::npos) {
      return false;
    }
    shown.remove_prefix(at + size);
    rest.remove_prefix(size);
  }
  return true;
}

/// The turns before `end` that decide how a template ends them: the system message, the last
/// question, and the last round of calls. So a long chat is not rendered once for each answer.
std::vector<jinja::Object> recent_turns(const Turns& all, size_t end) {
  const auto role = [&all](size_t turn) -> const std::string& { return all.turns[turn].role; };
  size_t first = end - 1;
  for (int answers = 0; first > 0 && role(first) != "user"; --first) {
    if (role(first) == "assistant" && ++answers == 2) {
      break;
    }
  }
  size_t question = first;
  while (question > 0 && role(question) != "user") {
    --question;
  }
  std::vector<jinja::Object> recent;
  if (question > 0 && (role(0) == "system" || role(0) == "developer")) {
    recent.push_back(all.objects[0]);
  }
  if (question < first) {
    recent.push_back(all.objects[question]);
  }
  recent.insert(recent.end(), all.objects.begin() + first, all.objects.begin() + end);
  return recent;
}

}  // namespace

Chat::Chat(ChatTemplate source, const ChatSettings& settings,
           std::shared_ptr<const Encoding> encoding)
    : source_(std::move(source)), encoding_(std::move(encoding)), is_basic_(settings.is_basic) {
  if (source_.text.empty()) {
    obstacle_ = std::format("the tokenizer has no chat format; {}", chat_remedy);
    return;
  }
  variables_ = {{"tools", jinja::Object::none()}, {"documents", jinja::Object::none()}};
  for (const auto& [name, text] : source_.variables) {
    variables_[name] = jinja::Object::text(text);
  }
  for (const auto& [name, value] : settings.variables) {
    variables_[name] = value;
  }
  try {
    root_ = jinja::parse(source_.text);
    collect_names(root_);
    learn_template();
  } catch (const jinja::Fault& fault) {
    obstacle_ = unusable(fault.what());
  } catch (const jinja::Objection& objection) {
    obstacle_ = unusable(std::format("it refuses a plain chat: {}", objection.what()));
  }
}

std::string Chat::unusable(std::string_view cause) const {
  return std::format("{} cannot be used, as {}; {}", source_.name, cause, chat_remedy);
}

void Chat::collect_names(const jinja::Node& node) {
  names_.insert(node.value.is(jinja::Object::Type::text) ? std::string(node.value.as_text().view())
                                                         : node.name);
  for (const jinja::Node& child : node.children) {
    collect_names(child);
  }
}

void Chat::learn_template() {
  try {
    learn_bounds();
  } catch (const jinja::Fault& fault) {
    if (!mentions("text")) {
      throw;
    }
    try {
      dialect_ = Dialect(/*needs_parts=*/true);
      learn_bounds();
    } catch (const jinja::Fault&) {
      throw jinja::Fault(fault);
    }
  }
  if (is_basic_) {
    return;
  }
  dialect_.learn([this](nlohmann::ordered_json messages) -> std::optional<std::string> {
    if (needs_system_ && messages[0]["role"] != "system") {
      messages.insert(messages.begin(), {{"role", "system"}, {"content", "Rules"}});
      dialect_.adapt(messages[0]);
    }
    try {
      return std::string(render(jinja::object_of(messages).elements(), variables_, false).view());
    } catch (const std::runtime_error&) {
      return std::nullopt;
    }
  });
}

void Chat::learn_bounds() {
  std::vector<Message> sample{{"user", "Question"}};
  try {
    render_sample(sample, true);
  } catch (const jinja::Objection&) {
    needs_system_ = true;
    sample.insert(sample.begin(), {"system", "Rules"});
  }
  bounds_.opening = tail_of(render_sample(sample, true), sample.size());
  sample.push_back({"assistant", "Answer"});
  const jinja::Text whole = render_sample(sample, false);
  bounds_.ending = tail_of(whole, sample.size());
  has_generation_tags_ =
      !is_basic_ &&
      std::ranges::count(whole.marks(), jinja::Mark::generation_ends, &jinja::Mark::source) > 0;

  learn_ending(std::move(sample));
}

/// An answer may end with several markers in a row, such as that of its text and that of its turn.
/// One that only ends the whole chat, or begins the next turn, is none of them.
void Chat::learn_ending(std::vector<Message> sample) {
  const std::string tail = bounds_.ending;
  std::vector<TokenId> tokens;
  encoding_->append(tail, Place::after_cut, tokens);
  const auto is_marker = [this](TokenId id) { return encoding_->is_marker(id); };
  auto marker = std::ranges::find_if(tokens, is_marker);
  bounds_.ends_with_marker = marker != tokens.end();
  if (!bounds_.ends_with_marker) {
    answer_end_ = encoding_->find(tail);
    return;
  }
  answer_end_ = *marker;
  bounds_.ending = encoding_->text_of(*marker);
  ++marker;
  if (is_basic_ || marker == tokens.end() || !is_marker(*marker) ||
      tail == tail_of(render_sample(sample, true), sample.size())) {
    return;
  }
  sample.push_back({"user", "Question"});
  const jinja::Text longer = render_sample(sample, false);
  for (; marker != tokens.end() && is_marker(*marker); ++marker) {
    const std::string ending = bounds_.ending + encoding_->text_of(*marker);
    if (longer.view().find(ending, longer.view().find("Answer")) == std::string_view::npos) {
      break;
    }
    answer_end_ = *marker;
    bounds_.ending = ending;
  }
}

jinja::Text Chat::render(std::vector<jinja::Object> messages, jinja::Variables variables,
                         bool opens_answer) const {
  variables["messages"] = jinja::Object::list(std::move(messages));
  variables["add_generation_prompt"] = jinja::Object::boolean(opens_answer);
  return jinja::render(root_, std::move(variables));
}

jinja::Text Chat::render_sample(std::span<const Message> messages, bool opens_answer) const {
  Conversation chat = Conversation::of(messages);
  for (nlohmann::ordered_json& message : chat.messages) {
    dialect_.adapt(message);
  }
  return render(Turns(chat.messages).objects, variables_, opens_answer);
}

template <class Action>
auto Chat::or_refuse(size_t messages, const Action& action) const {
  if (!obstacle_.empty()) {
    throw Refusal(obstacle_);
  }
  if (messages == 0) {
    throw Refusal("there are no messages");
  }
  try {
    return action();
  } catch (const jinja::Fault& fault) {
    throw Refusal(unusable(fault.what()));
  } catch (const jinja::Objection& objection) {
    throw Refusal(std::format("{} refuses these messages: {}", source_.name, objection.what()));
  }
}

std::vector<TokenId> Chat::prompt(std::span<const Message> messages) const {
  const jinja::Text text =
      or_refuse(messages.size(), [&] { return render_sample(messages, true); });
  std::vector<TokenId> tokens;
  encoding_->append(text.view(), Place::start, tokens);
  return tokens;
}

void Chat::prepare(Conversation& chat, KeyNames& unused) const {
  for (nlohmann::ordered_json& message : chat.messages) {
    // The template adds the token that ends an answer.
    if (!is_basic_ && bounds_.ends_with_marker && message["role"] == "assistant") {
      nlohmann::ordered_json& content = message["content"];
      nlohmann::ordered_json& last =
          content.is_array() && !content.empty() ? content.back()["text"] : content;
      if (auto* text = last.get_ptr<std::string*>()) {
        text->resize(without_final(*text, bounds_.ending).size());
      }
    }
    dialect_.adapt(message);
    for (const auto& [key, value] : message.get_ref<nlohmann::ordered_json::object_t&>()) {
      const bool is_lost_reasoning = std::ranges::count(reasoning_keys, key) > 0 &&
                                     !dialect_.shows_reasoning(key) &&
                                     !message.contains("tool_calls");
      if (key != "role" && key != "content" && (is_lost_reasoning || !mentions(key)) &&
          !value.empty() && !sdk::is_empty_string(value)) {
        unused.insert("messages." + key);
      }
    }
  }
  for (const auto& [name, value] : chat.variables.get_ref<nlohmann::ordered_json::object_t&>()) {
    if (!mentions(name)) {
      unused.insert(name == "tools" || name == "documents" ? name : "chat_template_kwargs." + name);
    }
  }
}

std::vector<Answer> Chat::find_answers(const RenderedChat& rendered, const Turns& turns,
                                       const Conversation& chat, jinja::Variables variables) const {
  if (has_generation_tags_) {
    return rendered.tagged_answers();
  }
  if (is_basic_) {
    return rendered.answers(bounds_, true, nullptr);
  }
  // Their long description has no bearing on how a turn ends.
  variables["tools"] = jinja::Object::none();
  const bool opens_as_usual = chat.variables.size() == chat.variables.count("tools");
  return rendered.answers(bounds_, opens_as_usual,
                          [&](size_t turn, bool opens_answer) -> std::optional<jinja::Text> {
                            try {
                              return render(recent_turns(turns, turn), variables, opens_answer);
                            } catch (const std::runtime_error&) {
                              return std::nullopt;
                            }
                          });
}

/// Templates drop the reasoning of earlier answers on purpose, since the model never sees it again.
void Chat::check_nothing_is_cut(const RenderedChat& rendered, const Turns& turns,
                                const Conversation& chat) const {
  const auto is_trained = [&](size_t turn) {
    return turns.turns[turn].role == "assistant" && chat.weights[turn] > 0;
  };
  size_t last = turns.turns.size() - 1;
  while (last > 0 && !is_trained(last)) {
    --last;
  }
  const std::string_view shown = rendered.around(last);
  const auto refuse = [&](std::string_view part, size_t turn, std::string_view remedy) {
    throw Refusal(std::format("{} drops {} of message {}, which would then not be learned; {}",
                              source_.name, part, turn + 1, remedy));
  };
  std::optional<bool> keeps_reasoning;
  for (size_t index = 0; index < turns.sources.size(); ++index) {
    const Turns::Source& source = turns.sources[index];
    if (!is_trained(source.turn)) {
      continue;
    }
    if (source.kind == SourceKind::callee && !rendered.shows_source(index)) {
      refuse("a tool call", source.turn,
             "take a model whose template can write these calls, or write them into the text");
    }
    if (source.turn == last && source.kind == SourceKind::content &&
        !survives(*source.value, shown)) {
      refuse("a part of the answer", last, std::format("to keep it, {}", chat_remedy));
    }
    if (source.turn == last && source.kind == SourceKind::reasoning) {
      keeps_reasoning = keeps_reasoning.value_or(false) || survives(*source.value, shown);
    }
  }
  const bool should_keep_reasoning =
      chat.variables.size() == chat.variables.count("tools") &&
      std::ranges::any_of(reasoning_keys, [&](auto key) { return dialect_.shows_reasoning(key); });
  if (should_keep_reasoning && keeps_reasoning == false) {
    refuse("the reasoning", last, "end the chat with that answer, or remove its reasoning");
  }
}

void Chat::warn_of_left_out(const RenderedChat& rendered, const Turns& turns) const {
  for (size_t index = 0; index < turns.sources.size(); ++index) {
    const Turns::Source& source = turns.sources[index];
    if (source.kind == SourceKind::content && !rendered.shows_source(index) &&
        source.value->is_string() && !survives(*source.value, "") &&
        !has_left_out_.test_and_set()) {
      log::warning(std::format("{} leaves a {} message out of some chats; to keep those, {}",
                               source_.name, turns.turns[source.turn].role, chat_remedy));
    }
  }
}

jinja::Variables Chat::variables_for(const Conversation& chat) const {
  jinja::Variables variables = variables_;
  for (auto& [name, value] : jinja::object_of(chat.variables).entries()) {
    variables[name] = std::move(value);
  }
  return variables;
}

std::vector<TokenId> Chat::prompt(Conversation chat, KeyNames& unused) const {
  const jinja::Text text = or_refuse(chat.messages.size(), [&] {
    prepare(chat, unused);
    return render(Turns(chat.messages).objects, variables_for(chat), true);
  });
  std::vector<TokenId> tokens;
  encoding_->append(text.view(), Place::start, tokens);
  return tokens;
}

Example Chat::conversation(Conversation chat, KeyNames& unused) const {
  jinja::Variables variables;
  std::optional<Turns> turns;
  const jinja::Text text = or_refuse(chat.messages.size(), [&] {
    prepare(chat, unused);
    variables = variables_for(chat);
    return render(turns.emplace(chat.messages).objects, variables, false);
  });
  const RenderedChat rendered(text, *turns);
  if (!is_basic_) {
    check_nothing_is_cut(rendered, *turns, chat);
  }
  warn_of_left_out(rendered, *turns);
  if (!answer_end_ && !has_warned_of_ending_.test_and_set()) {
    log::warning(
        "no single token ends an answer in this chat format, so generation will not stop at one; "
        "put the end token into data.chat.assistant_suffix, where it is by default");
  }

  Example example;
  encoding_->append(text.view(), Place::start, example.tokens);
  std::vector<float> weights(example.tokens.size());
  TokenCounter counter(*encoding_, text.view(), example.tokens);
  for (const Answer& answer : find_answers(rendered, *turns, chat, std::move(variables))) {
    if (const float weight = chat.weights[answer.turn]; weight > 0) {
      const size_t first = counter.at(answer.begin, answer.unsaid).before;
      for (size_t index = first, end = counter.at(answer.end).through; index < end; ++index) {
        weights[index] = weight;
      }
    }
  }
  example.set_weights(std::move(weights));
  return example;
}

}  // namespace trainer::data::tokenizing
