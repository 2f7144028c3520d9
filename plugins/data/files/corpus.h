// Joins token files into one stream of tokens, whose ids are checked against the vocabulary.
#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "files/token_file.h"

namespace trainer::data {

using TokenFiles = std::vector<std::shared_ptr<const TokenFile>>;

/// Throws a Refusal for an id that the model lacks. `place`: "position 7".
[[noreturn]] void refuse_id(int64_t id, int64_t vocab_size, const std::string& file,
                            const std::string& place);

/// Calls `file.read`, and then refuses any such id.
void read_checked(const TokenFile& file, int64_t first, std::span<int64_t> tokens,
                  int64_t vocab_size);

class Corpus {
 public:
  /// Reads and checks a small corpus whole, and a large one in a fixed number of places.
  /// `with_documents` makes the digest depend on where those begin.
  Corpus(TokenFiles files, int64_t vocab_size, bool with_documents);

  int64_t size() const { return firsts_.back(); }
  /// It depends on the contents alone, and not on the files' names.
  const std::string& digest() const { return digest_; }
  /// Whether the digest covers only a sample of the tokens.
  bool is_sampled() const { return is_sampled_; }

  /// The tokens from `first` on, which must all exist. `starts`, if given, gets the places among
  /// them, or just past them, at which documents begin.
  void read(int64_t first, std::span<int64_t> tokens, std::vector<int64_t>* starts = nullptr) const;

 private:
  TokenFiles files_;
  /// The first token of each file, and then their total.
  std::vector<int64_t> firsts_{0};
  int64_t vocab_size_;
  std::string digest_;
  bool is_sampled_ = false;
};

}  // namespace trainer::data
