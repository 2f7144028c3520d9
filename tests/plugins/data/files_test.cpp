// Which text the options stand for.
#include <sys/stat.h>

#include <algorithm>
#include <string>

#include "messages.h"
#include "saved_text.h"
#include "text_source.h"

namespace trainer::testing {
namespace {

namespace fs = std::filesystem;

class Files : public TextSource {
 public:
  std::string text_in(const std::string& entries) const {
    return text_of(*evaluation("eval = " + entries));
  }
};

TEST_CASE_FIXTURE(Files, "paths, lists, folders and globs give their files in a fixed order") {
  folder.write("texts/b.txt", "bb");
  folder.write("texts/a.txt", "aa");
  folder.write("texts/empty.txt", "");
  folder.write("texts/deep/er/c.txt", "cc");
  folder.write("texts/m.md", "mm");
  folder.write("texts/.hidden.txt", "hh");
  folder.write("texts/.git/config", "gg");
  CHECK(text_in("'texts/b.txt'") == "bb");
  CHECK(text_in("['texts/b.txt', 'texts/empty.txt', 'texts/a.txt', 'texts/b.txt']") == "bbaa");
  CHECK(text_in("['texts/b.txt', 'texts/a.txt', 'texts/b.txt']\nas_listed = true") == "bbaabb");
  CHECK(text_in("'texts'") == "aabbccmm");
  CHECK(text_in("'texts/*.txt'") == "aabb");
  CHECK(text_in("'t?xts/[b-m].*'") == "bbmm");
  CHECK(text_in("'**/*.txt'") == "aabbcc");
  CHECK(text_in("'texts/**'") == "aabbccmm");
  CHECK(text_in("'texts/.hidden.txt'") == "hh");
}

TEST_CASE_FIXTURE(Files, "the names of files and folders tell their split") {
  setup.sequence_length = 1;
  // The file with index n holds the digit n, twenty times.
  const auto division = [&](const std::vector<std::string>& names, const std::string& more = "") {
    fs::remove_all("d");
    for (char digit = '0'; const std::string& name : names) {
      folder.write("d/" + name, std::string(20, digit++));
    }
    const std::string toml = "train = 'd'\nshuffle = false\n" + more;
    std::string text = text_of(*training(toml)) + '|' + text_of(*evaluation(toml));
    text.erase(std::ranges::unique(text).begin(), text.end());
    return text;
  };
  CHECK(division({"train.txt", "valid.txt", "test.txt"}) == "0|1");
  CHECK(division({"wiki.train.raw", "wiki.valid.raw", "wiki.test.raw"}) == "0|1");
  CHECK(division({"train-00000-of-00001", "validation-00000-of-00001", "test_hard"}) == "0|1");
  CHECK(division({"Train/a", "dev/a", "test/train.txt"}) == "0|1");
  CHECK(division({"training/train.txt", "training/eval.txt"}) == "0|1");
  CHECK(division({"part1.txt", "part2.txt", "val.txt"}) == "01|2");
  CHECK(division({"train.txt", "test.txt"}) == "0|0");
  CHECK(division({"test/a", "test/b"}) == "01|1");
  CHECK(division({"train/a/test/b", "train/a/test.py", "valid/a"}) == "01|2");
  CHECK(division({"acid-test", "dev/notes", "eval.py", "latest", "night-train"}) == "01234|4");
  CHECK(division({"train.txt", "valid.txt"}, "eval_fraction = 0.5") == "0|0");
  CHECK(division({"train.txt", "valid.txt", "test.txt"}, "eval = 'd'") == "0|1");
  CHECK(division({"train.txt", "valid.txt", "test.txt"}, "eval = 'd/test.txt'") == "0|2");
  fs::remove("d/train.txt");
  check_mentions(refusal("train = 'd'"), {"only a validation and a test split"});
}

TEST_CASE_FIXTURE(Files, "a text that only resembles records stays a text") {
  for (const auto& [name, text] : {std::pair("a.jl", "f(x) = x\n"),
                                   {"b.jl", "{ not JSON }\n"},
                                   {"a.txt", "{\"level\": 1}\n"},
                                   {"b.txt", "{\"text\": \"a\"}\nand prose\n"}}) {
    folder.write(name, text);
    CHECK(text_in(std::string("'") + name + "'") == text);
  }
  folder.write("a.csv.1", "a,b\n");
  check_mentions(refusal("train = 'a.csv.1'"), {"a.csv.1:1: "});
  CHECK(text_in("'a.csv.1'\ndetect = 'name'") == "a,b\n");
}

TEST_CASE_FIXTURE(Files, "names may hold spaces, brackets and any script") {
  folder.write("my texts [v2]/Müller 文 (1).txt", "one");
  CHECK(text_in("'my texts [v2]/Müller 文 (1).txt'") == "one");
  CHECK(text_in("'my texts [v2]/*文*'") == "one");
}

TEST_CASE_FIXTURE(Files, "links are followed, but not in a circle") {
  folder.write("texts/a.txt", "aa");
  fs::create_symlink(folder.write("elsewhere.txt", "bb"), "texts/b.txt");
  fs::create_directory_symlink(".", "texts/circle");
  CHECK(text_in("'texts'") == "aabb");
}

TEST_CASE_FIXTURE(Files, "with no train option the text is the demo's") {
  setup.demo_folder = folder.write("demo/manual.md", "123456789").parent_path();
  CHECK(text_of(*training("shuffle = false\neval_fraction = 0")) == "123456789");
}

TEST_CASE_FIXTURE(Files, "a text gives the same rows and fingerprint however it was saved") {
  // The longer one is read in several blocks.
  for (const int lines : {2, 22000}) {
    std::string text;
    for (int line = 0; line < lines; ++line) {
      text += "Grüße, 世界 🙂, and a line in plain letters\n\n";
    }
    setup.sequence_length = 1024;
    folder.write("a.txt", text);
    const std::string fingerprint = evaluation("eval = 'a.txt'")->fingerprint();
    CHECK(text_in("'a.txt'") == text);
    for (const SavedText& saved : saved_forms(text)) {
      INFO(saved.form);
      folder.write("b.txt", saved.bytes);
      CHECK(text_in("'b.txt'") == text);
      CHECK(evaluation("eval = 'b.txt'")->fingerprint() == fingerprint);
    }
  }
}

TEST_CASE_FIXTURE(Files, "text in another encoding is refused until that is named") {
  // It is large enough for the cache, which must keep the encodings apart.
  const std::string start(3U << 20U, 'a');
  setup.sequence_length = 1024;
  folder.write("a.txt", start + "\ncaf\xE9\n");
  CHECK(text_in("'a.txt'\nencoding = 'bytes'") == start + "\ncaf\xE9\n");
  CHECK(text_in("'a.txt'\nencoding = 'latin1'") == start + "\ncafé\n");
  check_mentions(refusal("train = 'a.txt'"), {"a.txt:2: ", "data.encoding"});
  check_mentions(refusal("train = 'a.txt'\nencoding = 'latin'"), {".encoding", "latin1"});
}

TEST_CASE_FIXTURE(Files, "R12 the fingerprint follows the content, and not the place") {
  const std::string text = "It was the best of times, it was the worst of times.";
  folder.write("here/a.txt", text);
  const std::string fingerprint = training("train = 'here/*.txt'")->fingerprint();
  fs::rename("here", "there");
  fs::rename("there/a.txt", "there/z.txt");
  CHECK(training("train = 'there/*.txt'")->fingerprint() == fingerprint);
  CHECK(training("train = 'there/*.txt'\neval_fraction = 0.5")->fingerprint() != fingerprint);
  folder.write("there/zz.txt", "!");
  CHECK(training("train = 'there/*.txt'")->fingerprint() != fingerprint);
  folder.write("edited.txt", 'i' + text.substr(1));
  CHECK(training("train = 'edited.txt'")->fingerprint() != fingerprint);
}

TEST_CASE_FIXTURE(Files, "evaluation takes its own files, or the end of the training text") {
  setup.sequence_length = 1;
  folder.write("a.txt", "abcdefghijklmnopqrst");
  folder.write("b.txt", "0123");
  const auto split = [&](const std::string& more) {
    const std::string toml = "train = 'a.txt'\nshuffle = false\n" + more;
    const auto held_out = evaluation(toml);
    return text_of(*training(toml)) + '|' + (held_out ? text_of(*held_out) : "");
  };
  CHECK(split("") == "abcdefghijklmnopqr|st");
  CHECK(split("eval_fraction = 0.25") == "abcdefghijklmno|pqrst");
  CHECK(split("eval_fraction = 0") == "abcdefghijklmnopqrst|");
  CHECK(split("eval = 'b.txt'") == "abcdefghijklmnopqrst|0123");
}

TEST_CASE_FIXTURE(Files, "at most a million tokens are held out, unless more are asked for") {
  setup.sequence_length = 1;
  folder.write("a.txt", std::string(12U << 20U, 'a'));
  CHECK(evaluation("train = 'a.txt'")->rows() == 999'999);
  CHECK(evaluation("train = 'a.txt'\neval_fraction = 0.25")->rows() == (3 << 20) - 1);
}

TEST_CASE_FIXTURE(Files, "text that is missing or too short is refused") {
  folder.write("empty.txt", "");
  folder.write("short.txt", "abcde");
  folder.write("bare/.hidden", "text");
  fs::create_symlink("gone.txt", "broken.txt");
  check_mentions(refusal("train = 'absent.txt'"), {".train", "absent.txt does not exist"});
  check_mentions(refusal("train = '*.md'"), {"no file matches", "*.md"});
  check_mentions(refusal("train = 'bare'"), {"no files in", "bare"});
  check_mentions(refusal("train = 'broken.txt'"), {"broken.txt", "No such file"});
  check_mentions(refusal("train = []"), {"list is empty"});
  check_mentions(refusal("train = 'empty.txt'"), {"no text in", "empty.txt"});
  check_mentions(refusal("train = 'short.txt'"),
                 {"short.txt", "4 tokens to train on after holding out 1", "sequence_length"});
  check_mentions(refusal("train = 'short.txt'\neval = 'absent'"), {".eval", "absent"});
  folder.write("a.txt", "abcdefghij");
  check_mentions(refusal("train = 'a.txt'"), {"evaluation needs 2 tokens", "eval_fraction"});
}

TEST_CASE_FIXTURE(Files, "what is not text is refused") {
  folder.write("a.xz", "\xFD\x37zXZ and more");
  folder.write("a.bin", "a line of letters");
  folder.write("a.dat", std::string("ab\n\1\0\2\0\3", 8));
  REQUIRE(mkfifo("pipe", 0600) == 0);
  check_mentions(refusal("train = 'a.xz'"), {"a.xz:1: ", "plain text"});
  check_mentions(refusal("train = 'a.dat'"), {"a.dat:2: ", "NUL"});
  check_mentions(refusal("train = 'pipe'"), {"pipe"});
  check_mentions(refusal("train = 'a.bin'"), {"a.bin", "data.format"});
  CHECK(text_in("'a.bin'\nformat = 'text'") == "a line of letters");
}

TEST_CASE_FIXTURE(Files, "D2 an id beyond the vocabulary is refused with its file and position") {
  folder.write("a.txt", "plain letters\nand é");
  setup.vocab_size = 195;
  check_mentions(refusal("train = 'a.txt'"), {"a.txt", "id 195 at position 18", "vocab_size"});
  setup.vocab_size = 196;
  CHECK(text_in("'a.txt'") == "plain letters\nand é");
}

TEST_CASE_FIXTURE(Files, "D5 an option that would have no effect is refused") {
  check_mentions(refusal("eval = 'a'\neval_fraction = 0.1"), {"eval_fraction", "data.eval"});
  check_mentions(refusal("train = ['synthetic', 'a.txt']"), {"stands alone"});
  for (const std::string option : {"eval = 'a'", "eval_fraction = 0.1", "shuffle = false",
                                   "format = 'text'", "tokenizer = 'bytes'", "packing = true"}) {
    check_mentions(refusal("train = 'synthetic'\n" + option), {"no effect on synthetic"});
  }
}

TEST_CASE_FIXTURE(Files, "the label is a short name that is safe in a path") {
  const auto label = [](const char* toml) { return Loaded<DataSource>("files", toml)->label(); };
  CHECK(label("") == "demo");
  CHECK(label("train = 'synthetic'") == "synthetic");
  CHECK(label("train = ['/a/tiny shakespeare (1).txt', '/b']") == "tiny-shakespeare-1");
  CHECK(label("train = '/plays/**/*.txt'") == "plays");
}

TEST_CASE("the byte tokenizer needs no files, and decodes what it encodes") {
  const Loaded<DataSource> source("files", "train = 'absent.txt'");
  const Tokenizer& tokenizer = *source->tokenizer();
  CHECK(tokenizer.vocab_size() == 256);
  CHECK(tokenizer.encode("aé") == std::vector<int64_t>{97, 195, 169});
  CHECK(tokenizer.decode(std::vector<int64_t>{97, 195, 169, 256}) == "aé\uFFFD");
}

}  // namespace
}  // namespace trainer::testing
