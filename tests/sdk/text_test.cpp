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

/// Reads `bytes` in a first block of four, and then one at a time.
std::string cleaned_as(const char* encoding, std::string_view bytes) {
  sdk::TextCleaner cleaner("a.txt", sdk::find_encoding(encoding).value(), "mend it");
  std::string text = cleaner.clean(bytes.substr(0, 4), false);
  for (size_t offset = 4; offset < bytes.size(); ++offset) {
    text += cleaner.clean(bytes.substr(offset, 1), false);
  }
  return text + cleaner.clean("", true);
}

TEST_CASE("clean text is not copied") {
  for (const char* text : {"", "a", "ab", "two\nlines\n", "世界"}) {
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
    check_mentions(refusal_for(start + end), {"a.txt:2: ", "utf-16be"});
  }
}

TEST_CASE("what is neither UTF-8 nor marked UTF-16 is refused with its line") {
  check_mentions(refusal_for("tea\r\ncaf\xE9\r\nmore"), {"a.txt:2: ", "save it as UTF-8"});
  check_mentions(refusal_for("tea\n\xE4\xB8"), {"a.txt:2: "});
  check_mentions(refusal_for("\x1F\x8B\x08"), {"a.txt:1: "});
  check_mentions(refusal_for("one\ntwo\0three"s), {"a.txt:2: ", "NUL"});
  for (const char* encoding : {"UTF-16LE", "UTF-16BE", "UTF-32BE"}) {
    check_mentions(refusal_for(encoded("text", encoding)), {"a.txt:1: ", "NUL"});
  }
  check_mentions(refusal_for(encoded("\uFEFFtext", "UTF-32LE")), {"a.txt:1: ", "NUL"});
}

TEST_CASE("a named encoding is read, unless a mark says otherwise") {
  CHECK(cleaned_as("Latin-1", "caf\xE9\r\n") == "café\n");
  CHECK(cleaned_as("windows-1252", "\x93tea\x94") == "“tea”");
  CHECK(cleaned_as("CP1258", "the last a") == "the last a");
  CHECK(cleaned_as("Shift_JIS", "ab\r\n\x90\xA2\x8A\x45") == "ab\n世界");
  CHECK(cleaned_as("utf-16-le", "a\0\n\0\x3D\xD8\x42\xDE"s) == "a\n🙂");
  CHECK(cleaned_as("UTF-32", encoded("\uFEFF世界", "UTF-32LE")) == "世界");
  CHECK(cleaned_as("bytes", "\uFEFFcaf\xE9\r\n\xE4\xB8") == "caf\xE9\n\xE4\xB8");
  for (const char* encoding : {"latin1", "UTF-16", "utf8", "bytes"}) {
    CHECK(cleaned_as(encoding, "\uFEFFcafé") == "café");
    CHECK(cleaned_as(encoding, encoded("\uFEFFcafé", "UTF-16LE")) == "café");
  }
  CHECK_FALSE(sdk::find_encoding("klingon-1"));
  CHECK_FALSE(sdk::find_encoding(""));
}

TEST_CASE("a named encoding that does not fit is refused") {
  const auto refusal_as = [](const char* encoding, const std::string& bytes) {
    return refusal_of([&] { cleaned_as(encoding, bytes); });
  };
  check_mentions(refusal_as("ASCII", "one\ntwo\ncaf\xE9"), {"a.txt:3: ", "ascii", "mend it"});
  check_mentions(refusal_as("Shift_JIS", "one\n\x90"), {"a.txt:2: "});
  check_mentions(refusal_as("UTF-16", encoded("text", "UTF-16LE")), {"byte-order mark"});
  for (const char* encoding : {"latin1", "bytes"}) {
    check_mentions(refusal_as(encoding, encoded("text", "UTF-16LE")), {"NUL"});
  }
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
      REQUIRE_FALSE(sdk::find_invalid_utf8(text));
      ++accepted;
    } catch (const Refusal& refusal) {
      check_mentions(refusal.what(), {"a.txt"});
    }
  }
  CHECK(accepted > 1000);
}

}  // namespace
}  // namespace trainer::testing
