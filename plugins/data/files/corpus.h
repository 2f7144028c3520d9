#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "files/token_file.h"

namespace trainer::data {

using TokenFiles = std::vector<std::shared_ptr<const TokenFile>>;

/// Throws a Refusal unless the model has this id. `place`: "position 7".
void check_id(int64_t id, int64_t vocab_size, const std::string& file, const std::string& place);

/// `file.read`, which then throws that Refusal for any of the tokens.
void read_checked(const TokenFile& file, int64_t first, std::span<int64_t> tokens,
                  int64_t vocab_size);

/// Token files, one after the other, as one sequence.
class Corpus {
 public:
  /// Reads and checks a small corpus whole, and a large one in a fixed number of places.
  /// `with_documents` makes the digest depend on where those begin.
  Corpus(TokenFiles files, int64_t vocab_size, bool with_documents);

  int64_t size() const { return firsts_.back(); }
  /// Of the contents alone.
  const std::string& digest() const { return digest_; }
  /// Whether that leaves some of them out.
  bool is_sampled() const { return is_sampled_; }

  /// The tokens from `first` on, which must all exist. `starts`, if given, gets the places among
  /// them, or just past them, at which documents begin.
  void read(int64_t first, std::span<int64_t> tokens, std::vector<int64_t>* starts = nullptr) const;

 private:
  TokenFiles files_;
  /// Of each file, and then the end.
  std::vector<int64_t> firsts_{0};
  int64_t vocab_size_;
  std::string digest_;
  bool is_sampled_ = false;
};

}  // namespace trainer::data
