// Files that hold tokens already, and the cache of those that we make.
#include <random>

#include <trainer/sdk/io/bytes.h>
#include <trainer/sdk/io/file.h>

#include "messages.h"
#include "text_source.h"

namespace trainer::testing {
namespace {

namespace fs = std::filesystem;

template <class T>
std::string array_of(const Numbers& numbers) {
  std::string bytes;
  for (const int64_t number : numbers) {
    sdk::put_fixed(bytes, static_cast<T>(number));
  }
  return bytes;
}

std::string llmc_header(int64_t magic, int64_t version, int64_t count) {
  std::string header = array_of<uint32_t>({magic, version, count});
  header.resize(1024);
  return header;
}

/// Of 32-bit tokens.
std::string megatron_index(const Numbers& lengths, const Numbers& starts, const Numbers& bounds) {
  return std::string("MMIDIDX\0\0", 9) + array_of<uint64_t>({1}) + '\4' +
         array_of<uint64_t>({std::ssize(lengths), std::ssize(bounds)}) +
         array_of<uint32_t>(lengths) + array_of<uint64_t>(starts) + array_of<uint64_t>(bounds);
}

class TokenFiles : public TextSource {
 public:
  TokenFiles() { setup.vocab_size = 200'000; }

  OwnedRow first_row(const std::string& toml) const { return row(*evaluation(toml), 0); }

  static TokenWriter::Totals tokenize(const std::string& toml, const char* out, int64_t per_shard) {
    return Loaded<DataSource>("files", toml)
        ->as<TokenWriter>()
        ->write_tokens({.folder = fs::absolute(out), .tokens_per_shard = per_shard});
  }

  CapturedLog log;
};

TEST_CASE_FIXTURE(TokenFiles, "D1 bare ids keep their values, and need their width named") {
  folder.write("a/1.bin", array_of<uint16_t>({65535, 2, 3}));
  folder.write("a/2.bin", array_of<uint16_t>({4, 5}));
  folder.write("a/meta.pkl", "not read");
  folder.write("wide.bin", array_of<uint32_t>({70000, 1, 2, 3, 199999}));
  CHECK(first_row("eval = 'a'\nformat = 'u16'").tokens == Numbers{65535, 2, 3, 4});
  CHECK(first_row("eval = 'wide.bin'\nformat = 'u32'").tokens == Numbers{70000, 1, 2, 3});
  check_mentions(refusal("train = 'a'"), {"1.bin", "u16"});
  check_mentions(refusal("train = 'a'\nformat = 'u32'"), {"1.bin", "6 bytes"});
  check_mentions(refusal("train = 'a'\nformat = 'u16'\npacking = true"), {"data.tokenizer"});
  folder.write("a/input.txt", "not ids.");
  check_mentions(refusal("train = 'a'\nformat = 'u16'"), {"input.txt", "different formats"});
  CHECK(first_row("eval = 'a/input.txt'\nformat = 'u16'").tokens == Numbers{'n', 'o', 't', ' '});
}

TEST_CASE_FIXTURE(TokenFiles,
                  "D2 an id beyond the vocabulary is named, at the start or when read") {
  setup.vocab_size = 256;
  const std::string toml =
      "train = 'a.bin'\nformat = 'u16'\nshuffle = false\neval_fraction = 0\nfingerprint = 'sample'";
  folder.write("a.bin", array_of<uint16_t>({1, 2, 256, 3, 4, 5}));
  check_mentions(refusal(toml), {"a.bin", "id 256 at position 2"});
  fs::resize_file(folder.write("a.bin", std::string(4096, '\0') + array_of<uint16_t>({256})),
                  1U << 30U);
  const auto large = training(toml);
  check_mentions(refusal_of([&] { row(*large, 2048 / 4); }), {"a.bin", "id 256 at position 2048"});
}

TEST_CASE_FIXTURE(TokenFiles, "llm.c's separator opens a document") {
  folder.write("a.bin", llmc_header(20240520, 1, 5) + array_of<uint16_t>({50256, 7, 50256, 8, 9}));
  CHECK(first_row("eval = 'a.bin'\npacking = true") == OwnedRow{.tokens = {50256, 7, 50256, 8},
                                                                .targets = {7, 50256, 8, 9},
                                                                .weights = {1, 0, 1, 1},
                                                                .positions = {0, 1, 0, 1},
                                                                .segments = {1, 1, 2, 2}});
  folder.write("b.bin", llmc_header(20240801, 7, 3) + array_of<uint32_t>({128000, 70000, 9}));
  CHECK(first_row("eval = 'b.bin'").targets == Numbers{70000, 9, 0, 0});
  folder.write("b.bin", llmc_header(20240801, 7, 4) + array_of<uint32_t>({1, 2, 3}));
  check_mentions(refusal("train = 'b.bin'"), {"b.bin", "counts 4 tokens"});
  folder.write("b.bin", llmc_header(20240522, 1, 0));
  check_mentions(refusal("train = 'b.bin'"), {"b.bin", "no training data"});
  folder.write("b.txt", "text");
  check_mentions(refusal("train = ['a.bin', 'b.txt']"), {"different formats", "data.mix"});
}

TEST_CASE_FIXTURE(TokenFiles, "Megatron's index gives the documents, and must fit its tokens") {
  folder.write("m/a.bin", array_of<uint32_t>({70000, 2, 3, 4, 5}));
  const std::string index = megatron_index({1, 2, 0, 2}, {0, 4, 12, 12}, {0, 2, 3, 4});
  folder.write("m/a.idx", index);
  for (const std::string name : {"m", "m/a", "m/a.bin", "m/a.idx"}) {
    const OwnedRow owned = first_row("packing = true\neval = '" + name + "'");
    CHECK(owned.tokens == Numbers{70000, 2, 3, 4});
    CHECK(owned.segments == Numbers{1, 1, 1, 2});
  }
  const std::string fingerprint = evaluation("packing = true\neval = 'm'")->fingerprint();
  folder.write("m/a.idx", megatron_index({2, 3}, {0, 8}, {0, 1, 2}));
  CHECK(evaluation("packing = true\neval = 'm'")->fingerprint() != fingerprint);
  folder.write("m/a.idx", megatron_index({3, 3}, {0, 12}, {0, 2}));
  check_mentions(refusal("train = 'm'"), {"a.idx", "not those of the .bin"});
  folder.write("m/a.idx", "TNTIDX" + index.substr(6));
  check_mentions(refusal("train = 'm'"), {"a.idx", "present format"});
}

TEST_CASE_FIXTURE(TokenFiles, "shards give the rows of their source, however they are divided") {
  folder.write("texts.jsonl", "{\"text\": \"abcdefg\"}\n{\"text\": \"hi\"}\n{\"text\": \"jkl\"}");
  folder.write("pairs.jsonl", R"({"prompt": "a", "completion": "bc"}
                                 {"prompt": "de", "completion": "f"})");
  for (const std::string name : {"texts", "pairs"}) {
    for (int64_t per_shard = 1; per_shard < 17; ++per_shard) {
      const auto totals = tokenize("train = '" + name + ".jsonl'", "out", per_shard);
      CHECK(totals.documents == (name == "texts" ? 3 : 2));
      CHECK(totals.shards == std::ssize(sdk::list_folder("out")));
      CHECK(picture_of(*evaluation("packing = true\neval = 'out'")) ==
            picture_of(*evaluation("packing = true\neval = '" + name + ".jsonl'")));
      fs::remove_all("out");
    }
  }
}

TEST_CASE_FIXTURE(TokenFiles, "a lost shard is refused, and a choice among them is not") {
  folder.write("a.txt", "abcdefghi");
  tokenize("train = 'a.txt'", "out", 3);
  CHECK(text_of(*evaluation("eval = 'out/00000[01].tokens'")) == "abcdef");
  fs::remove("out/000002.tokens");
  check_mentions(refusal("train = 'out'"), {"000002.tokens is missing", "data.as_listed"});
  CHECK(text_of(*evaluation("eval = 'out'\nas_listed = true")) == "abcdef");
}

TEST_CASE_FIXTURE(TokenFiles, "tokenizing replaces nothing, and leaves nothing if it fails") {
  folder.write("a.jsonl", "{\"text\": \"abcdefg\"}\nbroken");
  folder.write("taken/notes.txt", "mine");
  const auto before = sdk::list_folder(".");
  check_mentions(refusal_of([&] { tokenize("train = 'a.jsonl'", "new/out", 2); }), {"a.jsonl:2"});
  check_mentions(refusal_of([&] { tokenize("train = 'taken'", "taken", 2); }), {"exists already"});
  CHECK(sdk::list_folder(".") == before);
}

TEST_CASE_FIXTURE(TokenFiles, "no change to a shard or an index makes a read leave its file") {
  folder.write("a.jsonl", "{\"prompt\": \"a\", \"completion\": \"bc\"}\n{\"text\": \"defghi\"}");
  tokenize("train = 'a.jsonl'", "out", 100);
  folder.write("m.bin", array_of<uint32_t>({1, 2, 3, 4, 5}));
  folder.write("m.idx", megatron_index({3, 2}, {0, 12}, {0, 1, 2}));
  std::mt19937 random(1);
  for (const std::string file : {"out/000000.tokens", "m.idx"}) {
    const std::string whole = sdk::read_file(file, 1000);
    int refused = 0;
    for (size_t place = 0; place < 2 * whole.size(); ++place) {
      std::string changed = whole.substr(0, place);
      if (place >= whole.size()) {
        changed[place - whole.size()] ^= static_cast<char>(1 + (random() % 255));
      }
      folder.write(file, changed);
      try {
        text_of(*evaluation("packing = true\neval = '" + file + "'"));
      } catch (const Error&) {
        ++refused;
      }
    }
    CHECK(refused > whole.size() * 3 / 2);
  }
}

TEST_CASE_FIXTURE(TokenFiles, "a large text is tokenized once, and again when it changes") {
  const std::string toml = "eval = 'a.txt'\ncache_dir = 'kept'";
  std::string text(3U << 20U, 'a');
  const auto written = fs::last_write_time(folder.write("a.txt", text));
  const std::string fingerprint = evaluation(toml)->fingerprint();
  const fs::path tokens = sdk::list_folder("kept").back() / "0";
  fs::last_write_time(tokens, written - std::chrono::hours(1));
  CHECK(evaluation(toml)->fingerprint() == fingerprint);
  CHECK(fs::last_write_time(tokens) < written);

  fs::resize_file(tokens, 1000);
  CHECK(evaluation(toml)->fingerprint() == fingerprint);

  const auto mapped_before = evaluation(toml);
  text[1] = 'b';
  fs::last_write_time(folder.write("a.txt", text), written);
  CHECK(first_row(toml).tokens == Numbers{'a', 'b', 'a', 'a'});
  CHECK(row(*mapped_before, 0).tokens == Numbers{'a', 'a', 'a', 'a'});
  CHECK(sdk::list_folder("kept").size() == 1);
  CHECK(evaluation("eval = '.'\ncache_dir = 'kept'")->rows() == mapped_before->rows());
  check_mentions(refusal("train = 'a.txt'\ncache_dir = 'a.txt/below'"), {"data.cache_dir"});
}

}  // namespace
}  // namespace trainer::testing
