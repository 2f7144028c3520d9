// Reads the fields of config.json, and refuses a bad one by its name.
#pragma once

#include <cmath>
#include <format>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include <trainer/api/error.h>
#include <trainer/sdk/model/decoder_spec.h>

#include "model_folder.h"

namespace trainer::hf {

constexpr int64_t count_limit = sdk::DecoderSpec::largest_count;
constexpr int64_t extent_limit = sdk::DecoderSpec::largest_extent;

/// One object of the file. A null field is like an absent one, unless `has` or `is_off` is asked.
class ConfigFields {
 public:
  /// `defaults` has values for absent fields, and may be null.
  ConfigFields(const Json& object, std::string where, std::string prefix = "",
               const Json* defaults = nullptr)
      : object_(&object),
        defaults_(defaults),
        where_(std::move(where)),
        prefix_(std::move(prefix)) {}

  bool has(const std::string& key) const { return object_->contains(key); }
  const Json& operator[](std::string_view key) const {
    const Json& stated = member(*object_, key);
    return stated.is_null() && defaults_ != nullptr ? member(*defaults_, key) : stated;
  }
  /// For a field that null switches off, whatever its default.
  bool is_off(const std::string& key) const {
    return (has(key) ? member(*object_, key) : (*this)[key]).is_null();
  }

  [[noreturn]] void refuse(const std::string& key, std::string_view reason) const {
    const std::string value =
        has(key) ? std::format("= {:.120}", member(*object_, key).dump()) : "absent";
    throw Refusal(std::format("{} has {}{} {}: {}", where_, prefix_, key, value, reason));
  }

  ConfigFields inner(const std::string& key) const {
    if (!(*this)[key].is_null() && !(*this)[key].is_object()) {
      refuse(key, "expected an object");
    }
    return {(*this)[key], where_, prefix_ + key + '.'};
  }

  int64_t size(const std::string& key, std::optional<int64_t> fallback = {},
               int64_t most = extent_limit, int64_t least = 1) const {
    const Json& value = (*this)[key];
    const double number = value.is_number() ? value.get<double>()
                          : value.is_null() ? static_cast<double>(fallback.value_or(-1))
                                            : -1;
    if (number < static_cast<double>(least) || number > static_cast<double>(most) ||
        number != std::floor(number)) {
      refuse(key, std::format("expected an integer from {} to {}", least, most));
    }
    return static_cast<int64_t>(number);
  }

  double real(const std::string& key, std::optional<double> fallback = {}) const {
    const Json& value = (*this)[key];
    if (value.is_null() ? !fallback : !value.is_number() || value.get<double>() <= 0) {
      refuse(key, "expected a number above 0");
    }
    return value.is_null() ? *fallback : value.get<double>();
  }

  bool flag(const std::string& key, bool fallback = false) const {
    const Json& value = (*this)[key];
    if (!value.is_null() && !value.is_boolean()) {
      refuse(key, "expected true or false");
    }
    return value.is_null() ? fallback : value.get<bool>();
  }

  void require(const std::string& key, const Json& needed) const {
    if (!(*this)[key].is_null() && (*this)[key] != needed) {
      refuse(key, std::format("our decoder computes only what {} gives", needed.dump()));
    }
  }

 private:
  const Json* object_;
  const Json* defaults_;
  std::string where_;
  std::string prefix_;
};

}  // namespace trainer::hf
