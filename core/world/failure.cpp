#include "world/failure.h"

#include <algorithm>
#include <format>

#include <nlohmann/json.hpp>

namespace trainer {

// The encoding is CBOR, because a path in the reason need not be UTF-8.
std::string Failure::encode() const {
  std::string bytes;
  nlohmann::json::to_cbor({{"reason", reason},
                           {"rank", rank.value_or(-1)},
                           {"tensor", tensor},
                           {"refused", refused},
                           {"passing", is_passing}},
                          bytes);
  return bytes;
}

Failure Failure::decode(std::string_view text) {
  const auto json = nlohmann::json::from_cbor(text);
  const int rank = json.at("rank");
  return {.reason = json.at("reason"),
          .rank = rank < 0 ? std::nullopt : std::optional(rank),
          .tensor = json.at("tensor"),
          .refused = json.at("refused"),
          .is_passing = json.at("passing")};
}

std::string describe_numbered(std::string_view noun, const std::vector<int>& numbers) {
  const size_t shown = std::min<size_t>(numbers.size(), 8);
  std::string text = std::format("{}{}", noun, numbers.size() == 1 ? "" : "s");
  for (size_t index = 0; index < shown; ++index) {
    text += std::format("{} {}", index == 0 ? "" : ",", numbers[index]);
  }
  return shown == numbers.size() ? text
                                 : std::format("{} and {} more", text, numbers.size() - shown);
}

}  // namespace trainer
