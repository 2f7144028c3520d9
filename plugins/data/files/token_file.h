// The interface of every format of token file. Any number of threads may read at once.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

namespace trainer::data {

class TokenFile {
 public:
  /// What a file says of itself, so that it need not be read to know.
  struct Record {
    std::string digest;
    int64_t largest_id = 0;
  };

  virtual ~TokenFile() = default;

  virtual const std::string& name() const = 0;
  virtual int64_t size() const = 0;
  /// The tokens from `first` on, which all exist.
  virtual void read(int64_t first, std::span<int64_t> tokens) const = 0;

  virtual bool knows_documents() const = 0;
  /// The places within `tokens`, which `read` gave, or just past them, at which documents begin.
  virtual std::vector<int64_t> starts_in(int64_t first, std::span<const int64_t> tokens) const = 0;

  virtual std::optional<Record> record() const { return std::nullopt; }
};

/// The token between the documents of a file that has no index of them.
struct Separator {
  std::optional<int64_t> id;
  /// It belongs to the document that follows it.
  bool opens = false;

  std::vector<int64_t> starts_in(std::span<const int64_t> tokens) const {
    std::vector<int64_t> starts;
    for (int64_t place = 0; place < std::ssize(tokens); ++place) {
      if (tokens[place] == id) {
        starts.push_back(opens ? place : place + 1);
      }
    }
    return starts;
  }
};

}  // namespace trainer::data
