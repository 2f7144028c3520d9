#include <trainer/sdk/io/text.h>

#include <random>
#include <string>
#include <vector>

#include <trainer/api/error.h>

#include "messages.h"
#include "saved_text.h"
#include "testing.h"

namespace trainer::testing {
namespace {

using namespace std::string_literals;

std::string cleaned(const std::string& bytes) {
  return sdk::normalize_text(bytes, "a.txt").value_or(bytes);
}

std::string refusal_for(const std::string& bytes) {
  return refusal_of([&] { cleaned(bytes); });
}

TEST_CASE("clean text is not copied") {
  for (const char* text : {"", "a", "ab", "two\nlines\n", "世界", "caf\xE9"}) {
    CHECK_FALSE(sdk::normalize_text(text, "a.txt"));
  }
}

TEST_CASE("blocks may end anywhere, within a character or a line's end too") {
  const std::string text = "A first line, long enough to tell\n\n🙂 世界\nend\n";
  for (const SavedText& saved : saved_forms(text)) {
    for (size_t block = 1; block < 8; ++block) {
      sdk::TextCleaner cleaner("a.txt");
      std::string result = cleaner.clean(saved.bytes.substr(0, 32), false);
      for (size_t offset = 32; offset < saved.bytes.size(); offset += block) {
        result += cleaner.clean(saved.bytes.substr(offset, block), false);
      }
      REQUIRE_MESSAGE(result + cleaner.clean("", true) == text, saved.form);
    }
  }
}

TEST_CASE("any text comes back from every form in which it is saved") {
  // The first and last character of each length in UTF-8, and those around the surrogates.
  const std::vector<std::string> letters{"\n",     "\t",     "\x7F",       "\u0080",
                                         "\u07FF", "\u0800", "\uD7FF",     "\uE000",
                                         "\uFFFD", "\u010D", "\U00010000", "\U0010FFFF"};
  std::mt19937 random(1);
  for (int trial = 0; trial < 200; ++trial) {
    std::string text;
    for (size_t words = 1 + (random() % 20); words > 0; --words) {
      text += "letters " + letters[random() % letters.size()];
    }
    CHECK_FALSE(sdk::find_invalid_utf8(text));
    for (const SavedText& saved : saved_forms(text)) {
      REQUIRE_MESSAGE(cleaned(saved.bytes) == text, saved.form);
    }
  }
}

TEST_CASE("with a mark, UTF-16 may be in any script") {
  CHECK(cleaned(encoded("\uFEFF世界", "UTF-16LE")) == "世界");
  CHECK(cleaned(encoded("\uFEFF", "UTF-16BE")).empty());
}

TEST_CASE("line ends may be mixed in one text") {
  CHECK(cleaned("a\r\nb\nc\rd\r\n\r\ne\r") == "a\nb\nc\nd\n\ne\n");
}

TEST_CASE("broken UTF-16 is refused with its line") {
  const std::string start = encoded("\uFEFFone\ntwo", "UTF-16BE");
  for (const std::string& end : {"\0"s, "\xD8\x3D"s, "\xD8\x3D\0z"s, "\xDE\x42\xDE\x42"s}) {
    check_mentions(refusal_for(start + end), {"a.txt", "UTF-16", "line 2"});
  }
}

TEST_CASE("other formats are refused by name") {
  check_mentions(refusal_for("\x1F\x8B\x08"), {"a.txt", "gzip", "unpack"});
  check_mentions(refusal_for("PK\x03\x04"), {"zip"});
  check_mentions(refusal_for("%PDF-1.7\n"), {"PDF"});
  check_mentions(refusal_for(encoded("\uFEFFtext", "UTF-32LE")), {"UTF-32", "UTF-8"});
  check_mentions(refusal_for("one\ntwo\0three"s), {"line 2", "NUL"});
}

TEST_CASE("16-bit token ids are not taken for UTF-16") {
  check_mentions(refusal_for("\x12\0\x2F\0\x38\0\x01\0"s), {"not text"});
  check_mentions(refusal_for("\x41\0\x10\x27\x20\x4E\x30\x75"s), {"not text"});
}

TEST_CASE("the first byte that is not UTF-8 is found") {
  for (const std::string bad : {"\x80", "\xC0\xAF", "\xE0\x9F\xBF", "\xF0\x8F\xBF\xBF", "\xC3z",
                                "\xED\xA0\x80", "\xF4\x90\x80\x80", "\xE4\xB8", "\xFF"}) {
    CHECK(sdk::find_invalid_utf8("é\n" + bad) == 3U);
  }
  CHECK(sdk::line_at("é\nz", 2) == 1);
  CHECK(sdk::line_at("é\nz", 3) == 2);
}

TEST_CASE("arbitrary bytes are refused, or become text with no CR, NUL or mark") {
  const std::vector<std::string> pieces{"\xFF\xFE", "\xFE\xFF", "\uFEFF", "\r",   "\n",
                                        "\0"s,      "a",        "a\0"s,   "\xD8", "\xDC"};
  std::mt19937 random(2);
  int accepted = 0;
  for (int trial = 0; trial < 5000; ++trial) {
    std::string bytes;
    for (size_t count = random() % 8; count > 0; --count) {
      bytes += pieces[random() % pieces.size()];
    }
    try {
      const std::string text = cleaned(bytes);
      REQUIRE(text.find_first_of("\r\0"s) == std::string::npos);
      REQUIRE_FALSE(text.starts_with("\uFEFF"));
      ++accepted;
    } catch (const Refusal& refusal) {
      check_mentions(refusal.what(), {"a.txt"});
    }
  }
  CHECK(accepted > 1000);
}

}  // namespace
}  // namespace trainer::testing
