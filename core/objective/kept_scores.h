// The reference's log-probabilities of sequences, by a hash of their tokens.
//
// Its file only saves time. It is a series of chunks, each its length and then bytes that end in
// their CRC. The first holds the reference's identity, and the others 64-bit keys with fp32 scores.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <span>
#include <string>
#include <unordered_map>
#include <vector>

#include <trainer/api/data.h>
#include <trainer/api/tensor/group.h>
#include <trainer/sdk/io/file.h>

namespace trainer {

class KeptScores {
 public:
  /// A key for each of the sequences, which depends on those that stay `together` with it.
  static std::vector<uint64_t> keys_of(std::span<const TokenSequence> sequences, int64_t together);

  /// Every worker calls it. The first reads the file as far as it is sound and of this `identity`,
  /// gives the others its scores, and from then on adds to it.
  void keep_in(const std::filesystem::path& file, const std::string& identity, Group& workers);

  bool has(uint64_t key) const { return scores_.contains(key); }
  float at(uint64_t key) const { return scores_.at(key); }
  void add(std::span<const uint64_t> keys, std::span<const float> scores);

 private:
  void open(const std::filesystem::path& file, const std::string& identity);
  void append(std::string chunk);

  std::unordered_map<uint64_t, float> scores_;
  std::optional<sdk::File> file_;
};

}  // namespace trainer
