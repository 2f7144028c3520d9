#include <array>
#include <random>
#include <thread>

#include "toy_model.h"

namespace trainer::testing {
namespace {

using Place = TextTokenizer::Place;
using Ids = std::vector<int64_t>;

std::vector<TokenId> tokens_of(const TextTokenizer& tokenizer, std::string_view text) {
  std::vector<TokenId> tokens;
  tokenizer.append(text, Place::start, tokens);
  return tokens;
}

/// With stray bytes and characters that break off, and nothing that normalization changes.
std::string damaged_text(std::mt19937& random, int fragments) {
  constexpr std::array choices{"a", "a",    "b",    " ",    " ",        "\n",           ",",
                               "é", "你",   "😀",   "</s>", "<",        "'s",           "12",
                               "x", "\xFF", "\x80", "\xC3", "\xF0\x9F", "\xED\xA0\x80", "\xC0\xAF"};
  std::string text;
  while (fragments-- > 0) {
    text += choices[random() % choices.size()];
  }
  return text;
}

std::string repeated(std::string_view text, size_t bytes) {
  std::string result;
  while (result.size() < bytes) {
    result += text;
  }
  return result;
}

}  // namespace

TEST_CASE("by default each byte is a token, and NUL ends a document") {
  const auto bytes = tokenizer_with({});
  CHECK(bytes->vocab_size() == 256);
  CHECK(bytes->encode("aé\xFF") == Ids{97, 0xC3, 0xA9, 0xFF});
  CHECK(bytes->decode(Ids{97, 256, -1, 0xC3}) == "a\uFFFD\uFFFD\xC3");
  CHECK(bytes->opening().empty());
  CHECK(bytes->closing() == TokenId{0});
  CHECK(bytes->end_tokens() == Ids{0});
  CHECK(bytes->files().empty());
  CHECK(shown(*bytes, bytes->completion("ab", "c")) == std::string("ab{c\0}", 6));
}

TEST_CASE("merges go by rank, and from the left") {
  const auto tokenizer = ToyModel().load();
  CHECK(tokenizer->encode("aaaaab ab</s>") ==
        Ids{ToyModel::start_id, 260, 257, 259, ToyModel::end_id});
  CHECK(tokenizer->encode("aab") == Ids{ToyModel::start_id, 256, 'b'});
}

TEST_CASE("a token that spans the end of a prompt is trained") {
  const auto tokenizer = ToyModel().load();
  CHECK(shown(*tokenizer, tokenizer->completion("x a", "b,")) == "<s>x{ ab,</s>}");
  CHECK(shown(*tokenizer, tokenizer->completion("", "b")) == "<s>{b</s>}");
  CHECK(shown(*tokenizer, tokenizer->completion("b", "")) == "<s>b{</s>}");
}

TEST_CASE("stray bytes are kept, and no cut changes a token") {
  for (const auto family : {ToyModel::Family::byte_level, ToyModel::Family::byte_fallback}) {
    ToyModel toy(family);
    const auto tokenizer = toy.load();
    std::mt19937 random(1);
    int cuts = 0;
    for (int trial = 0; trial < 300; ++trial) {
      const std::string text = damaged_text(random, 20);
      CAPTURE(text);
      const std::vector<TokenId> whole = tokens_of(*tokenizer, text);
      if (family == ToyModel::Family::byte_level || text.find("</s>") == std::string::npos) {
        const std::string lead = family == ToyModel::Family::byte_level ? "" : " ";
        CHECK(tokenizer->decode(Ids(whole.begin(), whole.end())) == lead + text);
      }
      for (size_t seen = 0; seen <= text.size(); ++seen) {
        if (const size_t cut = tokenizer->last_cut(text.substr(0, seen)); cut > 0) {
          std::vector<TokenId> tokens = tokens_of(*tokenizer, text.substr(0, cut));
          tokenizer->append(text.substr(cut), Place::after_cut, tokens);
          REQUIRE(tokens == whole);
          ++cuts;
        }
      }
    }
    CHECK(cuts > 3000);
  }
}

TEST_CASE("a megabyte without a break is encoded") {
  ToyModel toy;
  toy.description["pre_tokenizer"] = json::parse(R"({"type": "Sequence", "pretokenizers": [
    {"type": "Split", "behavior": "Isolated",
     "pattern": {"Regex": "(?:a|b)+|\\p{L}+| ?[^\\s\\p{L}\\p{N}]+|\\s*[\\r\\n]+|\\s+(?!\\S)|\\s+"}},
    {"type": "ByteLevel", "add_prefix_space": false}]})");
  const std::array tokenizers{toy.load(), ToyModel(ToyModel::Family::byte_fallback).load()};
  for (const auto& tokenizer : tokenizers) {
    for (const char* unit : {"a", "ab", " ", "\n", "7", "<", "\xFF", "\u0301\u0323"}) {
      CAPTURE(std::string(unit));
      const std::string text = repeated(unit, 1 << 20) + "x";
      const std::vector<TokenId> tokens = tokens_of(*tokenizer, text);
      CHECK(tokenizer->decode(Ids(tokens.begin(), tokens.end())).size() - text.size() <= 1);
    }
  }
  CHECK(tokens_of(*tokenizers[0], repeated("a", 1 << 20)) == std::vector<TokenId>(1 << 18, 260));
}

TEST_CASE("a unigram model takes the best sum of scores, and unknown characters as one") {
  ToyModel toy;
  toy.description = json::parse(R"({"model": {"type": "Unigram", "unk_id": 0, "vocab": [
    ["<unk>", 0], ["a", -2], ["b", -2.5], ["ab", -5], ["aa", -3e0], ["<0xFF>", 0], ["<0x78>", 0]]}})");
  CHECK(toy.load()->encode("abaaaxy\xFF"
                           "b") == Ids{1, 2, 1, 4, 0, 2});
  CHECK(toy.load()->encode(repeated("a", 1 << 18)) == Ids(1 << 17, 4));
  toy.description["model"]["byte_fallback"] = true;
  CHECK(toy.load()->encode("x\xFF"
                           "axy") == Ids{6, 5, 1, 0});
  toy.description["model"]["unk_id"] = nullptr;
  check_mentions(refusal_of([&] { toy.load()->encode("y"); }), {"0x79", "unk_id"});
  toy.description["model"]["unk_id"] = 7;
  check_mentions(toy.refusal(), {"unk_id"});
}

TEST_CASE("stray bytes pass through each normalizer, and a split removes none") {
  ToyModel toy;
  toy.description["normalizer"] = json::parse(R"({"type": "Sequence", "normalizers": [
    {"type": "NFKD"}, {"type": "StripAccents"}, {"type": "Lowercase"}, {"type": "Nmt"},
    {"type": "Replace", "pattern": {"Regex": "b+"}, "content": "c"}]})");
  toy.description["pre_tokenizer"] = {
      {"type", "Sequence"},
      {"pretokenizers", {{{"type", "Whitespace"}}, toy.description["pre_tokenizer"]}}};
  const auto tokenizer = toy.load();
  CHECK(tokenizer->decode(tokenizer->encode("\xFFÉ \x80"
                                            "Bb\xC3")) ==
        "<s>\xFF"
        "e\x80"
        "c\xC3");
}

TEST_CASE("a normalizer that multiplies the text is refused") {
  ToyModel toy;
  const json step{
      {"type", "Replace"}, {"pattern", {{"String", "a"}}}, {"content", std::string(64, 'a')}};
  toy.description["normalizer"] = {{"type", "Sequence"}, {"normalizers", std::vector(16, step)}};
  check_mentions(refusal_of([&] { toy.load()->encode("a"); }), {"32 times"});
}

TEST_CASE("a pattern that backtracks without end is refused") {
  ToyModel toy;
  toy.description["pre_tokenizer"] = {
      {"type", "Split"}, {"behavior", "Isolated"}, {"pattern", {{"Regex", "(a|aa)+$"}}}};
  check_mentions(refusal_of([&] { toy.load()->encode(repeated("a", 100) + "b"); }),
                 {"(a|aa)+$", "limit"});
}

TEST_CASE("a byte with no token is left out, with one warning") {
  ToyModel toy;
  toy.description["model"]["vocab"].erase("x");
  const CapturedLog log;
  CHECK(toy.load()->encode("axb,x") == Ids{ToyModel::start_id, 257, ','});
  check_mentions(log.text(), {"0x78", "left out"});
  CHECK(std::ranges::count(log.text(), '\n') == 1);
}

TEST_CASE("threads share tokenizers, and tokenizers share threads") {
  const std::array tokenizers{ToyModel().load(), ToyModel(ToyModel::Family::byte_fallback).load()};
  std::mt19937 random(2);
  const std::string text = damaged_text(random, 20000);
  std::array<std::vector<TokenId>, 2> expected;
  for (size_t which = 0; which < 2; ++which) {
    std::jthread([&, which] { expected[which] = tokens_of(*tokenizers[which], text); }).join();
  }
  std::array<int, 4> agreed{};
  std::vector<std::jthread> threads;
  threads.reserve(agreed.size());
  for (int& count : agreed) {
    threads.emplace_back([&] {
      for (size_t turn = 0; turn < 6; ++turn) {
        count += tokens_of(*tokenizers[turn % 2], text) == expected[turn % 2] ? 1 : 0;
      }
    });
  }
  threads.clear();
  CHECK(agreed == std::array{6, 6, 6, 6});
}

}  // namespace trainer::testing
