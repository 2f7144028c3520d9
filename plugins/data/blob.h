#pragma once

#include <cstdint>
#include <cstring>
#include <filesystem>
#include <string>
#include <string_view>
#include <utility>
#include <variant>

#include <trainer/sdk/io/file.h>

namespace trainer::data {

/// The bytes of a mapped file, or what would be in one if it were worth storing.
class Blob {
 public:
  explicit Blob(const std::filesystem::path& file)
      : storage_(sdk::MappedFile(file)), name_(file.string()) {}
  Blob(std::string bytes, std::string name) : storage_(std::move(bytes)), name_(std::move(name)) {}

  std::string_view bytes() const {
    const auto* mapped = std::get_if<sdk::MappedFile>(&storage_);
    return mapped != nullptr ? mapped->text() : std::get<std::string>(storage_);
  }
  /// For messages.
  const std::string& name() const { return name_; }

 private:
  std::variant<sdk::MappedFile, std::string> storage_;
  std::string name_;
};

/// Element `index` of an array that begins at `bytes`, aligned or not. The caller checks the
/// bounds.
template <class T>
T element_at(std::string_view bytes, int64_t index) {
  T value;
  std::memcpy(&value, &bytes[index * sizeof(T)], sizeof(T));
  return value;
}

}  // namespace trainer::data
