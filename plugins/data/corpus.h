#pragma once

#include <cstdint>
#include <filesystem>
#include <span>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include <trainer/sdk/io/file.h>

namespace trainer::data {

/// Text files, one after the other, as one sequence of byte tokens.
class Corpus {
 public:
  /// Reads every file once. Throws a Refusal for one that cannot be read, is not text, or holds a
  /// byte of `vocab_size` or more.
  Corpus(const std::vector<std::filesystem::path>& files, int64_t vocab_size);

  int64_t size() const { return size_; }
  /// Of the tokens alone.
  const std::string& digest() const { return digest_; }
  /// For people: a file's path, or "12 files".
  const std::string& name() const { return name_; }

  /// The tokens from `first` on, which must all exist.
  void read(int64_t first, std::span<int64_t> tokens) const;

 private:
  using Storage = std::variant<sdk::MappedFile, std::string>;

  struct Part {
    int64_t first = 0;
    Storage storage;

    std::string_view text() const;
  };

  static Storage load(const std::filesystem::path& file);

  std::vector<Part> parts_;
  int64_t size_ = 0;
  std::string digest_;
  std::string name_;
};

}  // namespace trainer::data
