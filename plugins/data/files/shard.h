// Our own token files; docs/reference/data-formats.md has the layout.
#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "cache/cache.h"
#include "files/flat_tokens.h"
#include "files/token_file.h"
#include "text_tokenizer.h"

namespace trainer::data {

class Shard final : public TokenFile {
 public:
  static constexpr std::string_view magic = "TRAINTOK";

  struct Document {
    int64_t first = 0;
    int64_t size = 0;
    /// A chat or a completion: only its beginning makes sense by itself.
    bool is_example = false;
  };

  /// Whether each of some consecutive tokens is a target.
  class Targets {
   public:
    Targets(std::string bits, int64_t first) : bits_(std::move(bits)), first_(first) {}

    /// `place` counts within the shard.
    bool has(int64_t place) const {
      return bits_.empty() ||
             ((element_at<uint8_t>(bits_, (place / 8) - (first_ / 8)) >> (place % 8)) & 1) != 0;
    }

   private:
    std::string bits_;
    int64_t first_;
  };

  /// Checks the header and the size.
  explicit Shard(Blob blob);

  const std::string& name() const override { return blob_.name(); }
  int64_t size() const override { return size_; }
  void read(int64_t first, std::span<int64_t> tokens) const override;
  bool knows_documents() const override { return true; }
  std::vector<int64_t> starts_in(int64_t first, std::span<const int64_t> tokens) const override;
  std::optional<Record> record() const override { return record_; }

  const std::string& tokenizer_digest() const { return tokenizer_digest_; }
  /// Empty unless it holds a chat.
  const std::string& chat_digest() const { return chat_digest_; }
  /// Whether another shard was written after it.
  bool has_successor() const { return has_successor_; }
  bool has_examples() const { return has_examples_; }
  Targets targets(int64_t first, int64_t count) const;
  /// How much the tokens from `first` on count in the loss.
  void read_weights(int64_t first, std::span<float> weights) const;
  /// The rest of a text that began in the shard before counts as one.
  int64_t documents() const { return documents_; }
  Document document(int64_t index) const;

  /// Without them, nothing is verified as tokens are read.
  bool has_block_checksums() const { return has_block_checksums_; }
  /// Reads all of it, and throws Damage unless it has the digest in its header.
  void verify_digest() const;

 private:
  uint64_t entry(int64_t index) const { return blob_.element<uint64_t>(entries_, index); }

  Blob blob_;
  IdType type_;
  int64_t size_ = 0;
  int64_t documents_ = 0;
  bool has_successor_ = false;
  bool has_examples_ = false;
  bool has_weights_ = false;
  bool has_block_checksums_ = false;
  Record record_;
  std::string tokenizer_digest_;
  std::string chat_digest_;
  // Where the arrays after the tokens begin.
  uint64_t entries_ = 0;
  uint64_t trained_ = 0;
  uint64_t weights_ = 0;
};

using Shards = std::vector<std::shared_ptr<const Shard>>;

/// Emits a shard whenever it has enough tokens, so no more than one is in memory.
class ShardWriter {
 public:
  /// 0 `bytes_per_token` takes the fewest that hold the tokenizer's ids, and 0 `tokens_per_shard`
  /// the usual number.
  ShardWriter(const TextTokenizer& tokenizer, int bytes_per_token, int64_t tokens_per_shard,
              Emit emit);

  /// A text may come in several parts, and lie in several shards.
  void add_text(std::span<const TokenId> tokens, bool begins_document);
  /// Keeps it within one shard.
  void add_example(const Example& example, bool is_chat);
  TokenWriter::Totals finish();

 private:
  void add_entry(uint64_t flags);
  void append(std::span<const TokenId> tokens);
  void extend_weights();
  void emit_shard(bool is_last = false);

  const TextTokenizer* tokenizer_;
  int bytes_per_token_;
  int64_t tokens_per_shard_;
  Emit emit_;
  TokenWriter::Totals totals_;

  struct Open {
    /// After room for the header.
    std::string bytes;
    std::string entries;
    /// Up to the end of the last example.
    std::vector<bool> trained;
    /// Up to the end of the last example that has weights.
    std::vector<float> weights;
    int64_t size = 0;
    TokenId largest_id = 0;
    bool has_chats = false;
  } open_;
};

}  // namespace trainer::data
