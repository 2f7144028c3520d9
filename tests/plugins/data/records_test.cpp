// JSON Lines, and the rows that examples become.
#include <algorithm>
#include <format>
#include <random>
#include <ranges>

#include <zstd.h>

#include "messages.h"
#include "saved_text.h"
#include "text_source.h"

namespace trainer::testing {
namespace {

using Picture = std::vector<std::string>;

class Records : public TextSource {
 public:
  Picture rows_of(std::string_view lines, const std::string& more = "") const {
    folder.write("a.jsonl", lines);
    return picture_of(*evaluation("eval = 'a.jsonl'\n" + more));
  }

  CapturedLog log;
};

std::string pair_line(std::string_view prompt, std::string_view completion) {
  return std::format(R"({{"prompt": "{}", "completion": "{}"}})", prompt, completion) + '\n';
}

TEST_CASE_FIXTURE(Records, "texts are joined, and with packing they do not see each other") {
  const std::string lines =
      "{\"text\": \"ab\"}\n{\"text\": \"\"}\n{\"text\": \"cdefg\", \"id\": 1}\n";
  CHECK(rows_of(lines) == Picture{"aB$CD", "dEFG$"});
  CHECK(rows_of(lines, "packing = true") == Picture{"aB$c|cD", "dEFG$"});
}

TEST_CASE_FIXTURE(Records,
                  "D3 an example has a row, and its end is a target though padding is not") {
  CHECK(rows_of(pair_line("ab", "c") + pair_line("d", "ef")) == Picture{"abC$", "dEF$"});
  CHECK(row(*evaluation("eval = 'a.jsonl'"), 0) == OwnedRow{.tokens = {'a', 'b', 'c', 0},
                                                            .targets = {'b', 'c', 0, 0},
                                                            .weights = {0, 1, 1, 0},
                                                            .positions = {0, 1, 2, 3},
                                                            .segments = {1, 1, 1, 0}});
}

TEST_CASE_FIXTURE(Records,
                  "a long example is cut or left out, and a long text among them goes on") {
  CHECK(rows_of(pair_line("a", "bcdefg") + pair_line("abcde", "f") + R"({"text": "uvwxyz"})",
                "overlong = 'cut'") == Picture{"aBCDE", "uVWXY", "yZ$"});
  check_mentions(log.text(), {"1 of 3 examples have no answer", "1 of 3 examples are longer"});
}

TEST_CASE_FIXTURE(Records, "N5 data with no target is refused") {
  folder.write("a.jsonl", pair_line("abcde", "f"));
  check_mentions(refusal("train = 'a.jsonl'\neval_fraction = 0\noverlong = 'cut'"),
                 {"no target", "sequence_length"});
  check_mentions(refusal("train = 'a.jsonl'"), {"too few examples", "eval_fraction"});
}

TEST_CASE_FIXTURE(Records, "a chat is trained on its answers") {
  setup.sequence_length = 16;
  const std::string format =
      "[data.chat]\nuser_prefix = 'u'\nuser_suffix = 'v'\nassistant_prefix = 'a'\nassistant_suffix "
      "= 'z'";
  const std::string ask = R"({"role": "user", "content": "qq"})";
  const std::string answer =
      R"({"role": "assistant", "content": [{"type": "text", "text": "rr"}]})";
  CHECK(rows_of(std::format(R"({{"messages": [{0}, {1}, {0}, {1}]}})", ask, answer), format) ==
        Picture{"uqqvaRRZuqqvaRRZ"});
  CHECK(rows_of(std::format(R"({{"prompt": [{}], "completion": [{}]}})", ask, answer), format) ==
        Picture{"uqqvaRRZ"});
  CHECK(rows_of(std::format(R"({{"prompt": [{0}, {1}, {0}], "completion": [{1}]}})", ask, answer),
                format) == Picture{"uqqvarrzuqqvaRRZ"});
  CHECK(rows_of(std::format(R"({{"messages": [{0}, {1}, {0}, {{"weight": 0, {2}]}})", ask, answer,
                            answer.substr(1)),
                format) == Picture{"uqqvaRRZuqqvarrz"});
  check_mentions(refusal("train = 'a.jsonl'"), {"a.jsonl:1", "data.chat"});
}

TEST_CASE_FIXTURE(Records, "packing keeps every example whole and once, in nearly full rows") {
  std::mt19937 random(1);
  const auto word = [&](size_t most) {
    std::string letters(1 + (random() % most), 'a');
    std::ranges::generate(letters, [&] { return static_cast<char>('a' + (random() % 26)); });
    return letters;
  };
  for (const int64_t length : {24, 37, 128}) {
    setup.sequence_length = length;
    std::string lines;
    for (int line = 0; line < 400; ++line) {
      lines += pair_line(word(8), word(16));
    }
    Picture alone = rows_of(lines);
    const Picture packed = rows_of(lines, "packing = true");
    Picture unpacked;
    size_t inputs = 0;
    for (const std::string& text : packed) {
      for (const auto document : std::views::split(text, '|')) {
        inputs += unpacked.emplace_back(document.begin(), document.end()).size() - 1;
      }
    }
    std::ranges::sort(alone);
    std::ranges::sort(unpacked);
    CHECK(unpacked == alone);
    CHECK(packed.size() * length < inputs * 110 / 100);
  }
}

TEST_CASE_FIXTURE(Records, "whole examples are held out") {
  folder.write("a.jsonl", pair_line("a", "b") + pair_line("c", "d") + pair_line("e", "f"));
  const std::string toml = "train = 'a.jsonl'\nshuffle = false\npacking = true";
  CHECK(picture_of(*training(toml)) == Picture{"aB$|cD$"});
  CHECK(picture_of(*evaluation(toml)) == Picture{"eF$"});
}

TEST_CASE_FIXTURE(Records,
                  "of a text beside examples only the end is held out, and no README is read") {
  folder.write("d/a.jsonl", pair_line("a", "b"));
  folder.write("d/b.txt", "cdefghijk");
  folder.write("d/README.md", "about");
  folder.write("d/dataset_info.json", "{\n}");
  const std::string toml = "train = 'd'\nshuffle = false\neval_fraction = 0.25";
  CHECK(picture_of(*training(toml)) == Picture{"aB$", "cDEFG", "gH"});
  CHECK(picture_of(*evaluation(toml)) == Picture{"iJK"});
}

TEST_CASE_FIXTURE(Records, "records give the same tokens however they were saved") {
  const std::string lines =
      pair_line("Grüße", "世界 🙂") + pair_line("a", "plain letters, and more");
  setup.sequence_length = 64;
  const auto fingerprint = [&](std::string_view bytes) {
    folder.write("a.jsonl", bytes);
    return evaluation("eval = 'a.jsonl'")->fingerprint();
  };
  const std::string clean = fingerprint(lines);
  for (const SavedText& saved : saved_forms(lines)) {
    INFO(saved.form);
    CHECK(fingerprint(saved.bytes) == clean);
  }
  CHECK(fingerprint("\n \t\n" + lines + "\n\n") == clean);
  CHECK(fingerprint(lines.substr(0, lines.size() - 1)) == clean);
  CHECK(fingerprint(R"( {"completion":"\u4e16界 \ud83d\ude42","text":null,"prompt":"Grüße"}  )"
                    "\n\xEF\xBB\xBF" +
                    pair_line("a", "plain letters, and more")) == clean);
  CHECK(fingerprint(pair_line("Grüß", "e世界 🙂") + pair_line("a", "plain letters, and more")) !=
        clean);
}

TEST_CASE_FIXTURE(Records, "zstd gives the plain file's tokens, in several frames too") {
  const auto packed = [](std::string_view text) {
    std::string bytes(ZSTD_compressBound(text.size()), '\0');
    bytes.resize(ZSTD_compress(bytes.data(), bytes.size(), text.data(), text.size(), 1));
    return bytes;
  };
  // Of exactly one block, and of more.
  for (const size_t size : {1U << 20U, 5U << 19U}) {
    const std::string lines = R"({"text": ")" + std::string(size - 12, 'a') + "\"}";
    folder.write("a.jsonl", lines);
    const std::string frames = packed(lines.substr(0, 100)) + packed(lines.substr(100));
    folder.write("a.jsonl.zst", frames);
    CHECK(evaluation("eval = 'a.jsonl.zst'")->fingerprint() ==
          evaluation("eval = 'a.jsonl'")->fingerprint());
    folder.write("cut.jsonl.zst", frames.substr(0, frames.size() - 1));
    check_mentions(refusal("train = 'cut.jsonl.zst'"), {"cut.jsonl.zst", "cut short"});
  }
}

TEST_CASE_FIXTURE(Records, "a bad record is reported by file and line") {
  // The first fault counts, although a later piece may be done sooner.
  std::string good;
  for (int line = 0; line < 30000; ++line) {
    good += pair_line("a question", "and its answer");
  }
  for (const auto& [record, cause] : std::vector<std::pair<std::string, std::string>>{
           {R"({"text": "open)", "not valid JSON at column"},
           {R"({"text": 7})", "must be a string, not number"},
           {R"({"txt": "a"})", R"(needs "text")"},
           {R"("text")", R"(needs "text")"},
           {"{\"text\": \"caf\xE9\"}", "UTF-8"},
           {R"({"text": "a", "n": 1e999})", "too large"},
           {R"({"messages": "hello"})", "list of messages"},
           {R"({"messages": [{"from": "human"}]})", R"("value" of message 1 is missing)"},
           {R"({"messages": [{"role": "critic"}]})", R"(has the role "critic")"},
           {R"({"messages": [], "tools": [1]})", "tools"},
           {R"({"a": )" + std::string(100000, '['), "nested more than"}}) {
    folder.write("a.jsonl", "\n" + record + "\n");
    check_mentions(refusal("train = 'a.jsonl'"), {"a.jsonl:2: ", cause});
  }
  folder.write("a.jsonl", good + "{\n" + good.substr(0, 1U << 20U) + "\n}");
  check_mentions(refusal("train = 'a.jsonl'"), {"a.jsonl:30001: "});
  check_mentions(refusal("train = 'a.jsonl'\nformat = 'chat'"), {"a.jsonl:1: ", "no chat format"});
}

}  // namespace
}  // namespace trainer::testing
