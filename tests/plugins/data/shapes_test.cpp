// The shapes of records, their weights, and the options that say how to read them.
#include <algorithm>
#include <format>
#include <utility>

#include <trainer/sdk/io/file.h>
#include <trainer/sdk/io/spelling.h>

#include "messages.h"
#include "text_source.h"

namespace trainer::testing {
namespace {

const std::string plain_turns =
    "{% for m in messages %}:{{ m.content }}</s>{% endfor %}{{ ':' if add_generation_prompt }}";

class Shapes : public TextSource {
 public:
  Shapes() {
    setup.sequence_length = 256;
    setup.vocab_size = 1000;
    std::filesystem::copy(record_cases / "doubled-marks/tokenizer", "model");
    use_template(
        "{% for m in messages %}{{ m.role[0] }}:{{ m.content }}{% for c in m.tool_calls %}"
        "{{ c.function.name }}({{ c.function.arguments | tojson }}){% endfor %}</s>{% endfor %}"
        "{{ 'a:' if add_generation_prompt }}");
  }

  void use_template(std::string_view text) const {
    folder.write("model/chat_template.jinja", text);
  }

  /// The examples, a line each. Targets stand in braces, before which is any weight other than 1.
  std::string shown_in(const std::string& toml) const {
    Configured configured("[data]\n" + toml);
    const auto source = (*configured).component(Kind::data).create<DataSource>();
    const auto dataset = source->open_evaluation(setup);
    std::string text;
    for (int64_t number = 0; number < dataset->rows().value(); ++number) {
      const OwnedRow owned = row(*dataset, number);
      text += (number > 0 ? "\n" : "") + source->tokenizer()->decode({owned.tokens.data(), 1});
      float weight = 0;
      for (size_t i = 0; i < owned.tokens.size() && owned.segments[i] != 0; ++i) {
        if (const float before = std::exchange(weight, owned.weights[i]); before != weight) {
          text += before > 0 ? "}" : "";
          text += weight == 0 ? "" : weight == 1 ? "{" : std::format("{}{{", weight);
        }
        text += source->tokenizer()->decode({&owned.targets[i], 1});
      }
      text += weight > 0 ? "}" : "";
    }
    return text;
  }

  std::string shown(std::string_view lines, const std::string& more = "") const {
    folder.write("a.jsonl", lines);
    return shown_in("eval = 'a.jsonl'\ntokenizer = 'model'\n" + more);
  }

  std::string refused(std::string_view lines, const std::string& more = "") const {
    return refusal_of([&] { shown(lines, more); });
  }

  /// Of a folder in tests/fixtures/records, with its own tokenizer if it has one.
  std::string shown_case(const std::string& name, const std::string& more = "") const {
    const std::filesystem::path own = record_cases / name / "tokenizer";
    return shown_in(std::format("eval = '{}'\ntokenizer = '{}'\n{}",
                                (record_cases / name / "*.jsonl").string(),
                                exists(own) ? own.string() : "bytes", more));
  }

  /// A record with a question and an answer. Each argument holds more keys, and a comma.
  static std::string chat(std::string_view of_record = "", std::string_view of_answer = "") {
    return std::format(R"({{{} "messages": [{{"role": "user", "content": "Q"}}, )"
                       R"({{{} "role": "assistant", "content": "A"}}]}})"
                       "\n",
                       of_record, of_answer);
  }

  std::filesystem::path record_cases = fixture("records");
  CapturedLog log;
};

TEST_CASE_FIXTURE(Shapes, "T1 reasoning reaches the template, and a cut answer is refused") {
  CHECK(shown_case("reasoning-field")
            .ends_with("{<think>Nine plus one hour.</think>At ten.<|end|>}"));
  CHECK(log.text().empty());
  check_mentions(refusal_of([&] { shown_case("thinking-cut"); }),
                 {"chats.jsonl:1: ", "drops a part of the answer", "data.chat.format"});
  CHECK(shown_case("thinking-cut", "chat.user_suffix = '/'")
            .ends_with(
                "/{<think>A cat has four, and three fours are twelve.</think>Twelve.<|end|>}"));

  use_template("{% for m in messages %}{{ m.thinking }}:{{ m.content }}</s>{% endfor %}");
  CHECK(shown(chat("", R"("reasoning_content": "R",)")) == ":Q</s>{R:A</s>}");
  check_mentions(refused(chat("", R"("tool_calls": [{"name": "f"}],)")), {"drops a tool call"});
}

TEST_CASE_FIXTURE(Shapes, "T2 a record's system message comes first") {
  CHECK(shown_case("system-key", "chat = {system_suffix = ' / ', user_suffix = ' / '}")
            .starts_with("Translate into German. / Good morning / {Guten Morgen"));
  CHECK(shown(R"({"system": "S", "prompt": "Q", "completion": "A"})") == "s:S</s>u:Q</s>a:{A</s>}");
  const std::string both =
      R"({"system": "S", "messages": [{"role": "system", "content": "T"}, )"
      R"({"role": "user", "content": "Q"}, {"role": "assistant", "content": "A"}]})";
  check_mentions(refused(both), {"data.columns.system"});
  CHECK(shown(both, "columns.system = ''") == "s:T</s>u:Q</s>a:{A</s>}");
}

TEST_CASE_FIXTURE(Shapes, "T3 weights and labels are honoured") {
  const std::string text =
      shown_case("weight-values", "chat = {user_suffix = '/', assistant_suffix = ';'}");
  const std::string rest = "Try again./{Thirteen;}";
  CHECK(text ==
        std::format("{0}\n{0}\n{0}\n6 + 7?/0.5{{Fourteen;}}{1}", "6 + 7?/Fourteen;" + rest, rest));
  const std::string plain = "u:Q</s>a:{A</s>}";
  for (const char* key : {"loss_weight", "loss_mask", "loss", "train"}) {
    CHECK(shown(chat("", std::format(R"("{}": false,)", key)) + chat()) == plain);
  }
  CHECK(shown(chat() + chat(R"("weight": 0.5,)", R"("weight": "0.5",)") + chat()) ==
        plain + "\nu:Q</s>a:0.25{A</s>}\n" + plain);
  CHECK(shown(R"({"prompt": "Q", "completion": "A", "weight": 2})") == "<s>Q2{A</s>}");
  for (const char* bad : {"-1", "\"heavy\"", "[1]", "1e300"}) {
    check_mentions(refused(chat() + chat("", std::format(R"("weight": {},)", bad))),
                   {"a.jsonl:2: ", R"("weight" of message 2)"});
  }
  CHECK(shown(chat(R"("label": false,)") + chat(R"("train": "False",)") +
              chat(R"("label": true,)")) == plain);
  check_mentions(log.text(), {"2 records are left out"});
  CHECK(shown(chat(R"("good": 0,)") + chat(R"("good": 1,)"), "columns.label = 'good'") == plain);
  CHECK(shown(R"({"text": "T", "label": false, "weight": "2 kg"})") == "<s>{T</s>}");
}

TEST_CASE_FIXTURE(Shapes,
                  "T3 preference data is refused, with the way to train on its better half") {
  const std::string pair = R"({"prompt": "Q", "chosen": "A", "rejected": "B"})";
  check_mentions(refused(pair),
                 {"a.jsonl:1: ", "preference", R"(data.columns.completion="chosen")"});
  CHECK(shown(pair, "columns.completion = 'chosen'") == "<s>Q{A</s>}");
  check_mentions(refused(chat(R"("chosen": "A", "rejected": "B",)")), {"preference"});
}

TEST_CASE_FIXTURE(Shapes, "T3 one line names the unused keys, also when the tokens are cached") {
  folder.write("a.jsonl", chat(R"("id": 7, "none": null, "tools": [{}], "filler": ")" +
                                   std::string(3U << 20U, 'x') + "\",",
                               R"("mood": "glad",)"));
  for (const int lines : {1, 2}) {
    evaluation("eval = 'a.jsonl'\ntokenizer = 'model'");
    CHECK(std::ranges::count_if(sdk::split(log.text(), '\n'), [](const std::string& line) {
            return line.find("not used") != std::string::npos;
          }) == lines);
    CHECK(log.text().ends_with(R"(not used: "filler", "id", "messages.mood", "tools")"
                               "\n"));
    CHECK(sdk::list_folder(".cache/trainer/data").size() == 1);
  }
}

TEST_CASE_FIXTURE(Shapes, "T4 a text that has its first and last token does not get them twice") {
  CHECK(shown_case("doubled-marks") ==
        "<s>[INST] Name a river. [/INST]{ The Elbe.</s>}\n<s>{[INST] Name a lake. [/INST] "
        "Como.</s>}");
  CHECK(shown(R"({"prompt": [{"role": "user", "content": "Q"}], "completion": "A</s>\n"})") ==
        "u:Q</s>a:{A</s>}");
  // The last token may also end a block of the file.
  for (const size_t size : {size_t{3}, (size_t{1} << 20U) - 7}) {
    std::string words;
    while (words.size() < size) {
      words += words.size() % 2 == 0 ? 'a' : ' ';
    }
    folder.write("plain.txt", words);
    folder.write("marked.txt", "<s>" + words + "</s>\n");
    CHECK(evaluation("eval = 'marked.txt'\ntokenizer = 'model'")->fingerprint() ==
          evaluation("eval = 'plain.txt'\ntokenizer = 'model'")->fingerprint());
  }
}

TEST_CASE_FIXTURE(Shapes, "basic records are read as release 0.1.0 read them") {
  const std::string basic = "records = 'basic'\n";
  CHECK(shown_case("doubled-marks", basic)
            .starts_with("<s><s>[INST] Name a river. [/INST]{ The Elbe.</s></s>}"));
  CHECK(shown_case("reasoning-field", basic).ends_with("{<think></think>At ten.<|end|>}"));
  CHECK(shown_case("thinking-cut", basic).ends_with("{Twelve.<|end|>}"));
  CHECK(shown(chat(R"("system": "S", "label": false,)", R"("weight": 0.5,)"), basic) ==
        "u:Q</s>a:{A</s>}");
  CHECK(shown(R"({"instruction": "Q", "output": "A", "text": "T"})", basic) == "<s>{T</s>}");
  use_template("{{ strftime_now is defined }}" + plain_turns);
  CHECK(shown(chat(), basic) == "False:Q</s>:{A</s>}");
}

TEST_CASE_FIXTURE(Shapes, "ShareGPT and Alpaca are chats") {
  CHECK(
      shown(
          R"({"conversations": [{"from": "human", "value": "Q"}, )"
          R"({"from": "function_call", "value": "{\"name\": \"f\", \"arguments\": {\"x\": 1}}"}, )"
          R"({"from": "observation", "value": "R"}, {"from": "gpt", "value": "A"}]})") ==
      R"(u:Q</s>a:{f({"x": 1})</s>}t:R</s>a:{A</s>})");
  CHECK(
      shown(
          R"({"instruction": "Q", "input": "I", "output": "A", "history": [["P", "B"]], "text": "T"})") ==
      "u:P</s>a:{B</s>}u:Q\n\nI</s>a:{A</s>}");
  check_mentions(refused(R"({"messages": [{"role": "user", "content": [{"type": "image"}]}]})"),
                 {R"(the type "image")"});
}

TEST_CASE_FIXTURE(Shapes, "token ids are trained where their labels and masks say") {
  const auto with = [](std::string_view more) {
    return std::format(R"({{"input_ids": [97, 98, 99, 100]{}}})", more);
  };
  const auto as_bytes = [this](const std::string& line) {
    folder.write("a.jsonl", line);
    return shown_in("eval = 'a.jsonl'");
  };
  CHECK(as_bytes(with("")) == "a{bcd}");
  CHECK(as_bytes(with(R"(, "labels": [-100, -100, 99, 100], "attention_mask": [1, 1, 1, 0])")) ==
        "ab{c}");
  CHECK(as_bytes(with(R"(, "completion_mask": [0, 0, 1, 1], "assistant_masks": [0, 1, 0, 1])")) ==
        "abc{d}");
  check_mentions(refused(with(R"(, "labels": [98, 99, 100, -100])")), {"not shifted"});
  check_mentions(refused(with(R"(, "labels": [97])")), {"as many"});
  check_mentions(refused(R"({"input_ids": [1, 70000]})"), {"70000", "data.tokenizer"});
  check_mentions(refused(R"({"input_ids": [1, -2]})"), {"no token id"});
}

TEST_CASE_FIXTURE(Shapes, "other keys are refused with the columns to state, which then work") {
  const std::string line = R"({"id": 1, "question": "Q", "answer": "A"})";
  check_mentions(refused(line),
                 {R"("id", "question", "answer")",
                  R"(data.columns.prompt="question" and data.columns.completion="answer")"});
  const std::string columns = "columns = {prompt = 'question', completion = 'answer'}\n";
  CHECK(shown(line, columns) == "<s>Q{A</s>}");
  CHECK(shown(line, columns + "format = 'chat'") == "u:Q</s>a:{A</s>}");
  check_mentions(refused(line, "columns.text = 'qestion'"),
                 {R"(not "qestion")", "data.columns.text"});
  check_mentions(refused(line, "columns = {text = 'a', messages = 'b'}"), {"only one of those"});
  CHECK(shown(R"({"text": "Q", "label": "false"})",
              "columns = {prompt = 'text', completion = 'label'}") == "<s>Q{false</s>}");

  folder.write("a.jsonl", line);
  CHECK(shown_in("tokenizer = 'model'\n" + columns +
                 "[[data.eval_set]]\neval = 'a.jsonl'\n"
                 "[[data.eval_set]]\neval = 'a.jsonl'\ncolumns.text = 'answer'") ==
        "<s>Q{A</s>}\n<s>{A</s>}");
}

TEST_CASE_FIXTURE(Shapes, "a template gets the variables of the options and of the record") {
  use_template("{{ [deep, n, tags] }}" + plain_turns);
  const std::string variables = "chat.variables = {deep = 'False', n = 2, tags = ['a'], nn = 1}";
  CHECK(shown(chat() + chat(R"("chat_template_kwargs": {"n": 3, "deep": null},)"), variables) ==
        "[False, 2, ['a']]:Q</s>:{A</s>}\n[False, 3, ['a']]:Q</s>:{A</s>}");
  check_mentions(log.text(), {"data.chat.variables.nn", "no effect"});
}

TEST_CASE_FIXTURE(Shapes, "a date is recorded only for a template that asks for one") {
  const auto record = [](const std::string& more) {
    Configured configured("[data]\ntokenizer = 'model'\n" + more);
    (*configured).component(Kind::data).create<DataSource>();
    return (*configured).to_toml();
  };
  CHECK(record("").find("chat.date") == std::string::npos);
  use_template("{{ strftime_now('%d %b %Y') }}" + plain_turns);
  check_mentions(record(""), {"chat.date = \"2"});
  CHECK(shown(chat(), "chat.date = '2024-02-29'") == "29 Feb 2024:Q</s>:{A</s>}");
  check_mentions(refused(chat(), "chat.date = '2023-02-29'"), {"data.chat.date"});
}

}  // namespace
}  // namespace trainer::testing
