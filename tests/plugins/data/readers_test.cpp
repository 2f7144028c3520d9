// JSON documents, CSV and TSV give what JSON Lines give. Parquet and Arrow are in
// tests/end_to_end/test_tables.py, where pyarrow writes them.
#include <algorithm>
#include <format>
#include <random>
#include <string>
#include <utility>
#include <vector>

#include "messages.h"
#include "saved_text.h"
#include "text_source.h"

namespace trainer::testing {
namespace {

using Cases = std::vector<std::pair<std::string, std::string>>;

class Readers : public TextSource {
 public:
  Readers() { setup.sequence_length = 128; }

  std::string fingerprint(const std::string& name, std::string_view bytes,
                          const std::string& more = "") const {
    folder.write(name, bytes);
    return evaluation(std::format("eval = '{}'\n{}", name, more))->fingerprint();
  }

  void check_same(const std::string& lines, const Cases& files,
                  const std::string& more = "") const {
    const std::string expected = fingerprint("expected.jsonl", lines, more);
    for (const auto& file : files) {
      INFO(file.first, ": ", file.second.substr(0, 300));
      CHECK(fingerprint(file.first, file.second, more) == expected);
    }
  }

  void check_refused(const std::string& name, const Cases& contents_and_causes) const {
    for (const auto& [content, cause] : contents_and_causes) {
      folder.write(name, content);
      check_mentions(refusal(std::format("train = '{}'", name)), {cause});
    }
  }

  CapturedLog log;
};

const std::string two_pairs = R"({"prompt": "a, \"b\"; c", "completion": "Grüße\n[x]"})"
                              "\n"
                              R"({"prompt": "007", "completion": "1.50"})";
const std::string two_rows = "\"a, \"\"b\"\"; c\",\"Grüße\n[x]\"\n007,1.50\n";

TEST_CASE_FIXTURE(Readers, "a JSON document gives the records that it lists") {
  const std::string first = two_pairs.substr(0, two_pairs.find('\n'));
  const std::string second = "{\n  \"prompt\": \"007\",\n  \"completion\": \"1.50\"\n}";
  const std::string list = "[\n" + first + ",\n" + second + "\n]\n";
  check_same(two_pairs, {{"a.json", list},
                         {"a.jsonl", "[" + first + "]\n[]\n[" + second + ",]"},
                         {"a.json", "{\n" + first.substr(1) + "\n" + second},
                         {"a.jsonl", first + ",\n" + second},
                         {"a.json", R"({"data":)" + list + "}"},
                         {"a.json", R"({"v": 1, "of": {"data": [{}]}, "note": "]\\", "rows" : )" +
                                        list + R"(, "n": [2]})"}});
  for (const SavedText& saved : saved_forms(list)) {
    check_same(two_pairs, {{"a.json", saved.bytes}});
  }
}

TEST_CASE_FIXTURE(Readers, "a record with a list of its own is not taken for a wrapper") {
  check_same(R"({"text": "outer"})",
             {{"a.json", R"({"data": [{"text": "no"}], "text": "outer"})"}});
  const std::string dialogue = "{\"data\": [{\"text\": \"a turn\"}]}\n";
  check_refused("a.jsonl", {{dialogue + dialogue, "a.jsonl:1: "}});
}

TEST_CASE_FIXTURE(Readers, "a fault in a JSON document is reported by line and record") {
  const std::string good = "[\n{\"text\": \"a\"},\n";
  check_refused("a.json", {{good + "{\n\"text\": 'b'\n}]", "a.json:4: record 2 is not valid JSON"},
                           {good + "{\"text\": \"b\"c\"}]", "a.json:3: record 2 is not valid JSON"},
                           {good + "{\"text\": 7}]", "a.json:3: record 2: "},
                           {good + "7]", "a.json:3: record 2: "},
                           {good + "{\"text\": ", "record 2 is not valid JSON"},
                           {good, "cut short"},
                           {R"({"data": [{"text": "a"}])", "cut short"},
                           {R"({"data": [{"text": "a"}], 7})", "a.json:1: not valid JSON"}});
}

TEST_CASE_FIXTURE(Readers, "a record may have many keys, and a key twice") {
  std::string many = R"({"text": "no")";
  for (int key = 0; key < 20; ++key) {
    many += std::format(R"(, "k{}": 0)", key);
  }
  check_same(R"({"text": "yes"})", {{"a.jsonl", many + R"(, "text": "yes"})"},
                                    {"a.jsonl", R"({"text": "no", "text": "yes"})"}});
}

TEST_CASE_FIXTURE(Readers, "a table gives the same records however it was saved") {
  const std::string plain = "prompt,completion\n" + two_rows;
  const std::string semicolons = "prompt;completion\n\"a, \"\"b\"\"; c\";\"Grüße\n[x]\"\n007;1.50";
  const std::string tabs = "prompt\tcompletion\na, \"b\"; c\t\"Grüße\n[x]\"\n007\t1.50\n";
  check_same(two_pairs,
             {{"a.csv", plain},
              {"a.csv", semicolons},
              {"a.csv", "sep=;\n" + semicolons},
              {"a.tsv", tabs},
              {"a.txt", tabs},
              {"a.csv", "Questions, 2024\n" + plain},
              {"a.csv", "Text\n\nMade by;me;today\n;\n" + semicolons},
              {"a.csv", "\"Prompt\",Completion \n" + two_rows + ",\n\n  \n"},
              {"a.csv", "prompt, completion\n\"a, \"\"b\"\"; c\", \"Grüße\n[x]\"\n007, 1.50\n"},
              {"a.csv",
               ",completion,id,prompt,,\n0,\"Grüße\n[x]\",,\"a, \"\"b\"\"; c\",,\n1,1.50,7,007\n"},
              {"a.csv", "prompt,completion\n\uFEFF" + plain}});
  for (const SavedText& saved : saved_forms("A title\n" + semicolons)) {
    check_same(two_pairs, {{"a.csv", saved.bytes}});
  }
  check_mentions(log.text(), {"a.csv: the header is on line 2"});
  CHECK(fingerprint("a.dat", plain, "format = 'csv'") == fingerprint("a.csv", plain));
}

TEST_CASE_FIXTURE(Readers, "the text of a cell stays as it is") {
  check_same(R"({"text": "a, b; c"})"
             "\n"
             R"({"text": "text"})"
             "\n"
             R"({"text": "[{'role': 'user'}]"})"
             "\n"
             R"({"text": " null "})",
             {{"a.csv", "text\na, b; c\ntext\n[{'role': 'user'}]\n\"\"\n null \n"}});
  check_same(R"({"text": "a\r\nb\nc\rd"})", {{"a.csv", "id,text\r\n1,\"a\r\nb\nc\rd\"\r\n"}});
  check_same(R"({"text": "\"No,\" she said"})", {{"a.tsv", "id\ttext\n1\t\"No,\" she said\n"}});
}

TEST_CASE_FIXTURE(Readers, "a cell holds messages as JSON, or as Python and NumPy print them") {
  const std::string chat = R"({"messages": [{"role": "user", "content": "it's\n\"é\u00a0\\"}, )"
                           R"({"role": "assistant", "content": "🙂"}]})";
  const std::string user = R"({'role': 'user', 'content': 'it\'s\n""é\xa0\\', 'name': None})";
  const std::string answer = R"({'content': ""\U0001f642"", 'role': 'assistant', 'weight': 1.0})";
  const std::string as_json = R"([{""role"": ""user"", ""content"": ""it's\n\""é\u00a0\\""}, )"
                              R"({""role"": ""assistant"", ""content"": ""🙂""}])";
  check_same(chat,
             {{"a.csv", "messages\n\"" + as_json + '"'},
              {"a.csv", "messages\n\"[" + user + ", " + answer + "]\""},
              {"a.csv", "messages\n\"[" + user + "\n " + answer + "]\""},
              {"a.csv", "messages\n\"array([" + user + ", " + answer + "], dtype=object)\""},
              {"a.csv", "prompt,completion\n\"[" + user + "]\",\"[" + answer + "]\""}},
             "chat.user_suffix = ' / '");
  check_same(R"({"input_ids": [1, 20, 3]})", {{"a.csv", "input_ids\n[ 1 20  3]"}});
  check_refused("a.csv", {{"input_ids\n[1 2 3 ... 4 5 6]", "a.csv:2: a cell has an array that"}});
}

TEST_CASE_FIXTURE(Readers, "the empty cells of a table of several shapes are missing keys") {
  check_same(R"({"text": "a"})"
             "\n"
             R"({"prompt": "b", "completion": ""})",
             {{"a.csv", "prompt,completion,messages,instruction,output,text\n,,,,,a\nb,,,,,\n"}});
}

TEST_CASE_FIXTURE(Readers, "a fault in a table is reported by line") {
  const std::string good = "id,text\n1,\"a\nb\"\n";
  check_refused("a.csv",
                {{good + "2,c, d\n", "a.csv:4: the header has 2 columns and this row has 3"},
                 {good + "rest of a line\n", "a.csv:4: the header has 2 columns"},
                 {good + "2,\"c\n3,d\n", "a.csv:4: a quote in this row is never closed"},
                 {good + "2,\"c \"d\"\"\n", "a.csv:4: text follows a cell's closing quote"},
                 {"text,text\na,b\n", "a.csv:1: two columns are called"},
                 {"Title\nsentence;kind\nWhat is it?;text\nmore;of it\n", "a.csv:2: "},
                 {"text,id\n" + std::string(200000, ','), "a.csv:2: this row has over"}});
}

TEST_CASE_FIXTURE(Readers, "records of awkward letters survive the borders between blocks") {
  // Each letter as JSON and as a quoted cell have it.
  const Cases letters{{"\\\"", "\"\""}, {"\\\\", "\\"}, {"\\n", "\n"}, {"\\r", "\r"}, {",", ","},
                      {"]", "]"},       {"}", "}"},     {"{", "{"},    {"é", "é"},    {" ", " "}};
  std::mt19937 dice(1);
  std::string lines;
  std::string list = R"({"data": [)";
  std::string table = "text,id\r\n";
  // The records are short, and their unused ids fill the blocks.
  while (table.size() < (9U << 18U)) {
    std::string in_json;
    std::string in_cell;
    for (size_t count = 1 + (dice() % 200); count > 0; --count) {
      const auto& [escaped, quoted] = letters[dice() % letters.size()];
      in_json += escaped;
      in_cell += quoted;
    }
    std::string json_id;
    std::string cell_id;
    for (size_t count = dice() % 40; count > 0; --count) {
      json_id += in_json;
      cell_id += in_cell;
    }
    lines += std::format("{{\"text\": \"{}\"}}\n", in_json);
    list += std::format(R"({{"text": "{}", "id": ["{}"]}},)", in_json, json_id);
    table += std::format("\"{}\",\"{}\"\r\n", in_cell, cell_id);
  }
  check_same(lines, {{"a.json", list + "]}"}, {"a.csv", table}});
  const int64_t line = 1 + std::ranges::count(table, '\n');
  check_refused("a.csv", {{table + "x\r\n", std::format("a.csv:{}: the header has", line)}});
}

}  // namespace
}  // namespace trainer::testing
