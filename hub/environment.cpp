#include <algorithm>
#include <cctype>
#include <cstdlib>
#include <filesystem>
#include <format>

#include <trainer/api/error.h>
#include <trainer/hub/environment.h>
#include <trainer/sdk/io/file.h>
#include <trainer/sdk/io/spelling.h>
#include <trainer/sdk/io/text.h>

namespace trainer::hub {
namespace {

std::string value_of(const char* variable, const std::string& otherwise = "") {
  const char* value = std::getenv(variable);
  return value != nullptr && *value != '\0' ? value : otherwise;
}

bool is_switched_on(const char* variable) {
  const std::string value = sdk::lower_case(value_of(variable));
  return value == "1" || value == "true" || value == "yes" || value == "on";
}

Token stored_token() {
  constexpr size_t longest = 1U << 16U;
  for (const char* variable : {"HF_TOKEN", "HUGGING_FACE_HUB_TOKEN"}) {
    if (const std::string value = value_of(variable); !value.empty()) {
      return {value, variable};
    }
  }
  const std::string home =
      value_of("HF_HOME", value_of("XDG_CACHE_HOME", "~/.cache") + "/huggingface");
  const std::filesystem::path file = sdk::absolute_path(value_of("HF_TOKEN_PATH", home + "/token"));
  if (!sdk::is_present(file)) {
    return {};
  }
  const std::string bytes = sdk::read_file(file, longest);
  return {sdk::normalize_text(bytes, file.string()).value_or(bytes), file.string()};
}

}  // namespace

std::string offline_variable() {
  const char* variable =
      value_of("HF_HUB_OFFLINE").empty() ? "TRANSFORMERS_OFFLINE" : "HF_HUB_OFFLINE";
  return is_switched_on(variable) ? variable : "";
}

std::string endpoint() {
  std::string address = value_of("HF_ENDPOINT", "https://huggingface.co");
  if (!address.starts_with("https://") && !address.starts_with("http://")) {
    // libcurl would guess plain HTTP, and send the token in the clear.
    throw Refusal("HF_ENDPOINT must begin with https:// or http://");
  }
  address.erase(address.find_last_not_of('/') + 1);
  return address;
}

std::string shown_endpoint() {
  std::string address = endpoint();
  if (const size_t at = address.rfind('@'); at != std::string::npos) {
    const size_t user = address.find("//") + 2;
    address.erase(user, at + 1 - user);
  }
  return address;
}

Token find_token() {
  Token token = is_switched_on("HF_HUB_DISABLE_IMPLICIT_TOKEN") ? Token() : stored_token();
  std::string& secret = token.secret;
  secret.erase(0, secret.find_first_not_of(" \t\r\n"));
  secret.erase(secret.find_last_not_of(" \t\r\n") + 1);
  if (!std::ranges::all_of(secret, [](unsigned char one) { return std::isgraph(one) != 0; })) {
    throw Refusal(
        std::format("{} holds more than a token; put only the token there", token.source));
  }
  return token;
}

long patience_in(const char* variable) {
  constexpr long usual_seconds = 30;
  constexpr long most_seconds = 3600;
  const long seconds = std::strtol(value_of(variable).c_str(), nullptr, 10);
  return seconds > 0 ? std::min(seconds, most_seconds) : usual_seconds;
}

}  // namespace trainer::hub
