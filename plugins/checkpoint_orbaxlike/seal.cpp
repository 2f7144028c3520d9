#include "seal.h"

#include <format>

#include <trainer/api/error.h>
#include <trainer/sdk/io/checksum.h>

#include "json.h"

namespace trainer::orbax {
namespace {

/// Closes a JSON object, with a last field that covers all before it.
std::string ending_for(std::string_view beginning) {
  return std::format(R"(,"own_crc32c":"{:08x}"}})", sdk::crc32c(beginning));
}

}  // namespace

Seal Seal::parse(std::string_view text, std::string_view where, bool is_plain_file) {
  if (is_plain_file && !text.ends_with(ending_for(text.substr(0, text.rfind(','))))) {
    damaged(where, "its checksum does not match");
  }
  return read_json(text, where, [&](const Json& json) {
    if (const auto found = json.at("version").get<int64_t>(); found > version) {
      throw Refusal(std::format(
          "{} is in version {} of trainer's Orbax format, and this trainer reads up to version {}; "
          "use a newer trainer",
          where, found, version));
    }
    return Seal{json.at("crc32c").get<decltype(crc32c)>()};
  });
}

std::string Seal::to_json(bool is_plain_file) const {
  std::string text = Json{{"version", version}, {"crc32c", crc32c}}.dump();
  if (is_plain_file) {
    text.pop_back();
    text += ending_for(text);
  }
  return text;
}

}  // namespace trainer::orbax
