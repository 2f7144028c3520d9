#include "saved_text.h"

#include <iconv.h>

#include <cstdint>
#include <stdexcept>

namespace trainer::testing {
namespace {

std::string with_line_ends(std::string_view text, std::string_view line_end) {
  std::string result;
  for (const char& letter : text) {
    result += letter == '\n' ? line_end : std::string_view(&letter, 1);
  }
  return result;
}

}  // namespace

std::string encoded(std::string_view text, const char* encoding) {
  iconv_t converter = iconv_open(encoding, "UTF-8");
  if (reinterpret_cast<intptr_t>(converter) == -1) {
    throw std::runtime_error(std::string("iconv does not know ") + encoding);
  }
  std::string source(text);
  std::string result(4 * text.size(), '\0');
  char* in = source.data();
  char* out = result.data();
  size_t in_left = source.size();
  size_t out_left = result.size();
  iconv(converter, &in, &in_left, &out, &out_left);
  iconv_close(converter);
  if (in_left > 0) {
    throw std::runtime_error(std::string("the text cannot be written in ") + encoding);
  }
  result.resize(result.size() - out_left);
  return result;
}

std::vector<SavedText> saved_forms(std::string_view text) {
  const std::string mark = "\uFEFF";
  const std::string plain(text);
  const std::string windows = with_line_ends(text, "\r\n");
  return {{"UTF-8 with a mark", mark + plain},
          {"CRLF", windows},
          {"CR", with_line_ends(text, "\r")},
          {"CRLF with a mark", mark + windows},
          {"UTF-16LE with a mark, CRLF", encoded(mark + windows, "UTF-16LE")},
          {"UTF-16BE with a mark", encoded(mark + plain, "UTF-16BE")}};
}

}  // namespace trainer::testing
