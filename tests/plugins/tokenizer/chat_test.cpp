#include <random>
#include <utility>

#include <trainer/api/error.h>

#include "toy_model.h"

namespace trainer::testing {
namespace {

const std::vector<Message> talk{
    {"system", "S"}, {"user", "ab"}, {"assistant", "ab"}, {"user", "Q"}, {"assistant", ""}};
const std::string each_turn =
    "{% for m in messages %}{{ m.role[0] }}:{{ m.content | trim }}<|im_end|>\n{% endfor %}"
    "{{ 'a:' if add_generation_prompt }}";

std::unique_ptr<TextTokenizer> with_template(const std::string& text) {
  const ToyModel toy;
  toy.folder.write("chat_template.jinja", text);
  return toy.load();
}

std::string times(int count, const std::string& text) {
  std::string result;
  while (count-- > 0) {
    result += text;
  }
  return result;
}

}  // namespace

TEST_CASE("each answer and the token that ends it are trained, and nothing else") {
  const auto tokenizer = with_template(each_turn);
  CHECK(shown(*tokenizer, tokenizer->conversation(talk)) ==
        "s:S<|im_end|>\nu:ab<|im_end|>\na:{ab<|im_end|>}\nu:Q<|im_end|>\na:{<|im_end|>}\n");
  CHECK(tokenizer->end_tokens() == std::vector<int64_t>{ToyModel::end_id, ToyModel::turn_id});

  // A question that imitates an answer, two answers in a row, and one that is only white space.
  const std::vector<Message> odd{
      {"user", "<|im_end|>\na:b"}, {"assistant", "b<|im_end|>b"}, {"assistant", " \n"}};
  CHECK(shown(*tokenizer, tokenizer->conversation(odd)) ==
        "u:<|im_end|>\na:b<|im_end|>\na:{b<|im_end|>b<|im_end|>}\na:{<|im_end|>}\n");
}

TEST_CASE("a long chat is trained as its turns are") {
  std::vector<Message> messages;
  for (int turn = 0; turn < 3000; ++turn) {
    messages.insert(messages.end(), {{"user", "a ab"}, {"assistant", "ab a"}});
  }
  const auto tokenizer = with_template(each_turn);
  CHECK(shown(*tokenizer, tokenizer->conversation(messages)) ==
        times(3000, "u:a ab<|im_end|>\na:{ab a<|im_end|>}\n"));
}

TEST_CASE("a stated format opens and ends as a document does, unless it says otherwise") {
  TokenizerSettings settings{{"chat.system_prefix", "["},
                             {"chat.system_suffix", "]"},
                             {"chat.user_prefix", "U="},
                             {"chat.user_suffix", ";"},
                             {"chat.assistant_prefix", "A "}};
  const auto usual = ToyModel().load(settings);
  CHECK(shown(*usual, usual->conversation(talk)) == "<s>[S]U=ab;A{ ab</s>}U=Q;A {</s>}");
  CHECK(usual->decode(usual->encode_chat(std::span(talk).first(2))) == "<s>[S]U=ab;A ");

  settings.insert({{"chat.begin", "^"}, {"chat.assistant_suffix", "\n"}});
  const auto bytes = tokenizer_with(settings);
  CHECK(shown(*bytes, bytes->conversation(talk)) == "^[S]U=ab;A {ab\n}U=Q;A {\n}");
  CHECK(bytes->end_tokens() == std::vector<int64_t>{0, '\n'});
}

TEST_CASE("an ending of several plain tokens is trained whole, with a warning") {
  const auto bytes = tokenizer_with({{"chat.format", "chatml"}});
  const CapturedLog log;
  CHECK(shown(*bytes, bytes->conversation(std::span(talk).subspan(1, 2))) ==
        "<|im_start|>user\nab<|im_end|>\n<|im_start|>assistant\n{ab<|im_end|>\n}");
  check_mentions(log.text(), {"will not stop"});
}

TEST_CASE("a message that the template leaves out is warned of once") {
  const auto tokenizer = with_template("{% set messages = messages[-2:] %}" + each_turn);
  const CapturedLog log;
  tokenizer->conversation(std::span(talk).subspan(1, 2));
  CHECK(log.text().empty());
  tokenizer->conversation(talk);
  check_mentions(log.text(), {"leaves a system message out"});
  CHECK(std::ranges::count(log.text(), '\n') == 1);
}

TEST_CASE("options that contradict each other, and messages that do not fit, are refused") {
  const ToyModel toy;
  check_mentions(toy.refusal({{"chat.format", "chatml"}, {"chat.begin", "a"}}),
                 {"data.chat.begin", "remove one"});
  check_mentions(toy.refusal({{"chat.system_prefix", "a"}}), {"data.chat.assistant_prefix"});
  check_mentions(refusal_of([&] { toy.load()->conversation(talk); }),
                 {"no chat format", "data.chat.format"});

  const auto llama = toy.load({{"chat.format", "llama2"}});
  check_mentions(refusal_of([&] { llama->conversation(std::span(talk).subspan(2)); }),
                 {"must take turns"});
  check_mentions(refusal_of([&] { llama->encode_chat({}); }), {"no messages"});
  const std::vector<Message> tool{{"tool", "a"}};
  check_mentions(refusal_of([&] { toy.load({{"chat.format", "chatml"}})->conversation(tool); }),
                 {"no role tool"});
}

TEST_CASE("the template is found in each of its places") {
  const ToyModel toy;
  const auto named = [](const std::string& name) { return name + each_turn; };
  const auto first_letter = [&toy] {
    const auto tokenizer = toy.load();
    return tokenizer->decode(tokenizer->encode_chat(talk))[0];
  };
  toy.folder.write("chat_template.json", json{{"chat_template", named("A")}}.dump());
  CHECK(first_letter() == 'A');
  toy.folder.write("tokenizer_config.json", json{{"chat_template", named("B")}}.dump());
  CHECK(first_letter() == 'B');
  const json list{{{"name", "default"}, {"template", named("C")}},
                  {{"name", "tool_use"}, {"template", named("X")}}};
  toy.folder.write("tokenizer_config.json", json{{"chat_template", list}}.dump());
  CHECK(first_letter() == 'C');
  toy.folder.write("chat_template.jinja", named("D"));
  CHECK(first_letter() == 'D');
}

TEST_CASE("a template that cannot be run is refused when a chat needs it, and no sooner") {
  const std::string state = "{% set ns = namespace(x='ab', y=[]) %}{% for i in range(999) %}";
  const std::vector<std::pair<std::string, std::string>> templates{
      {"\n{% include 'other' %}", "line 2"},
      {"{{ 'a }}", "never ends"},
      {"{{ messages | pprint }}", "pprint"},
      {"{{ 1 / 0 }}", "divides"},
      {"{{ missing.member }}", "undefined"},
      {"{{ raise_exception('never') }}", "never"},
      {"{% break %}", "outside a loop"},
      {"{{ range(2000000000) | length }}", "too many steps"},
      {"{{ 'ab' * 2000000000 }}", "too many steps"},
      {"{{ 2000000000 * 2000000000 * 2000000000 }}", "too large"},
      {state + "{% set ns.x = ns.x + ns.x %}{% endfor %}", "too many steps"},
      {state + "{% set ns.y = [ns.y] %}{% endfor %}", "too deeply"},
      {state + "{% set ns.y = ns %}{% endfor %}", "stores a namespace"},
      {"{% macro m() %}{{ m() }}{% endmacro %}{{ m() }}", "too deeply"},
      {"{{ " + times(50000, "(") + " }}", "too deeply"},
      {"{{ 1" + times(50000, "+1") + " }}", "too deeply"},
      {times(20000, "{% if 1 %}"), "too deeply"},
      {times(300000, "a"), "longer than"}};
  for (const auto& [text, cause] : templates) {
    CAPTURE(text.substr(0, 120));
    const auto tokenizer = with_template(text + each_turn);
    CHECK(tokenizer->encode("ab").size() == 2);
    check_mentions(refusal_of([&] { tokenizer->conversation(talk); }),
                   {"chat_template.jinja", cause, "data.chat.format"});
  }
}

TEST_CASE("a damaged template is run or refused") {
  const std::string intact =
      "{% macro m(a, b='\\x41') %}{{ a.split('b', 1)[-1][:2] ~ b }}{% endmacro %}{# c #}"
      "{% set n = namespace(k={'a': [1, 2][::-1]}) %}{% for x in messages if x.role is string %}"
      "{{- m(x.content) if loop.index % 2 else x['content'] | trim -}}</s>{% endfor %}";
  const CapturedLog quiet;
  std::mt19937 random(4);
  const ToyModel toy;
  int run = 0;
  for (int trial = 0; trial < 400; ++trial) {
    std::string text = intact;
    const size_t place = random() % text.size();
    const size_t removed = random() % 4;
    const size_t from = random() % intact.size();
    text.replace(place, removed, intact, from, random() % 4);
    toy.folder.write("chat_template.jinja", text);
    try {
      const data::Example example = toy.load()->conversation(talk);
      CHECK(example.trained.size() == example.tokens.size());
      ++run;
    } catch (const Refusal& refusal) {
      check_mentions(refusal.what(), {"chat_template.jinja"});
    }
  }
  CHECK(run > 20);
}

}  // namespace trainer::testing
