#include "files/shard.h"

#include <algorithm>
#include <format>
#include <utility>

#include <trainer/api/error.h>
#include <trainer/sdk/io/bytes.h>
#include <trainer/sdk/io/checksum.h>

namespace trainer::data {
namespace {

/// A shard without weights is written as version 1.
constexpr uint32_t shard_version = 2;
constexpr size_t shard_header_size = 256;
constexpr size_t digest_size = 32;

/// One is in memory while it is made, and a process may map about 65,000.
constexpr int64_t usual_tokens_per_shard = 1 << 25;

// In the header.
constexpr uint32_t examples_flag = 1;
constexpr uint32_t successor_flag = 2;
constexpr uint32_t checksums_flag = 4;
constexpr uint32_t weights_flag = 8;

// A document's entry is its first token, and these.
constexpr uint64_t example_flag = uint64_t{1} << 63U;
constexpr uint64_t continued_flag = uint64_t{1} << 62U;

int64_t start_in(uint64_t entry) {
  return static_cast<int64_t>(entry & (continued_flag - 1));
}

int fewest_bytes_for(int64_t vocab_size) {
  return vocab_size <= 1 << 8 ? 1 : (vocab_size <= 1 << 16 ? 2 : 4);
}

template <class T>
void append_as(std::string& bytes, std::span<const TokenId> tokens) {
  const size_t end = bytes.size();
  bytes.resize(end + (tokens.size() * sizeof(T)));
  for (char* next = bytes.data() + end; const TokenId token : tokens) {
    const auto narrow = static_cast<T>(token);
    std::memcpy(next, &narrow, sizeof(T));
    next += sizeof(T);
  }
}

}  // namespace

Shard::Shard(Blob blob) : blob_(std::move(blob)) {
  const std::string whole_header = blob_.read(0, shard_header_size);
  sdk::ByteReader header(std::string_view(whole_header).substr(magic.size()), name());
  if (const auto version = header.fixed<uint32_t>(); version > shard_version) {
    throw Refusal(std::format("{} has version {}, and this trainer reads up to {}; upgrade it",
                              name(), version, shard_version));
  }
  sdk::without_crc(whole_header, name());
  const auto bytes_per_token = header.fixed<uint32_t>();
  const auto size = header.fixed<uint64_t>();
  const auto documents = header.fixed<uint64_t>();
  record_.largest_id = header.fixed<uint32_t>();
  const auto flags = header.fixed<uint32_t>();
  has_examples_ = (flags & examples_flag) != 0;
  has_weights_ = (flags & weights_flag) != 0;
  has_successor_ = (flags & successor_flag) != 0;
  record_.digest = header.take(digest_size);
  tokenizer_digest_ = header.text();
  chat_digest_ = header.text();
  if (!std::has_single_bit(bytes_per_token) || bytes_per_token > 4 || documents > size) {
    sdk::damaged(name(), "its header is not valid");
  }
  has_block_checksums_ = (flags & checksums_flag) != 0;
  if (has_block_checksums_) {
    blob_.verify_reads();
  }
  entries_ = shard_header_size + (size * bytes_per_token);
  trained_ = entries_ + (documents * sizeof(uint64_t));
  weights_ = trained_ + (has_examples_ ? (size + 7) / 8 : 0);
  if (size > blob_.size() || blob_.size() != weights_ + (has_weights_ ? size * sizeof(float) : 0)) {
    blob_.damaged("its size is not the one in its header");
  }
  type_ = bytes_per_token == 1   ? IdType::of<uint8_t>()
          : bytes_per_token == 2 ? IdType::of<uint16_t>()
                                 : IdType::of<uint32_t>();
  size_ = static_cast<int64_t>(size);
  documents_ = static_cast<int64_t>(documents);
}

void Shard::read(int64_t first, std::span<int64_t> tokens) const {
  type_.read(blob_, shard_header_size, first, tokens);
}

std::vector<int64_t> Shard::starts_in(int64_t first, std::span<const int64_t> tokens) const {
  const int64_t skipped = documents_ > 0 && (entry(0) & continued_flag) != 0 ? 1 : 0;
  return starts_by_index(
      documents_ - skipped, [&](int64_t index) { return start_in(entry(index + skipped)); }, first,
      std::ssize(tokens));
}

Shard::Targets Shard::targets(int64_t first, int64_t count) const {
  const int64_t bytes = ((first + count + 7) / 8) - (first / 8);
  return {has_examples_ ? blob_.read(trained_ + (first / 8), bytes) : "", first};
}

void Shard::read_weights(int64_t first, std::span<float> weights) const {
  if (has_weights_) {
    blob_.read(weights_ + (first * sizeof(float)), std::as_writable_bytes(weights));
    return;
  }
  const Targets bits = targets(first, std::ssize(weights));
  for (float& weight : weights) {
    weight = bits.has(first++) ? 1.0F : 0.0F;
  }
}

void Shard::verify_digest() const {
  constexpr uint64_t stretch = 1U << 20U;
  sdk::Hasher hasher;
  for (uint64_t offset = shard_header_size; offset < blob_.size(); offset += stretch) {
    hasher.update(blob_.read(offset, std::min(stretch, blob_.size() - offset)));
  }
  if (hasher.hex_digest() != record_.digest) {
    blob_.damaged("its contents fail the checksum in its header");
  }
}

Shard::Document Shard::document(int64_t index) const {
  const uint64_t own = entry(index);
  const int64_t first = start_in(own);
  const int64_t end = index + 1 < documents_ ? start_in(entry(index + 1)) : size_;
  if (first > end || end > size_) {
    sdk::damaged(name(), std::format("document {} lies outside its tokens", index));
  }
  return {first, end - first, (own & example_flag) != 0};
}

ShardWriter::ShardWriter(const TextTokenizer& tokenizer, int bytes_per_token,
                         int64_t tokens_per_shard, Emit emit)
    : tokenizer_(&tokenizer),
      bytes_per_token_(std::max(bytes_per_token, fewest_bytes_for(tokenizer.vocab_size()))),
      tokens_per_shard_(tokens_per_shard > 0 ? tokens_per_shard : usual_tokens_per_shard),
      emit_(std::move(emit)) {
  if (bytes_per_token != 0 && bytes_per_token < bytes_per_token_) {
    throw Refusal(std::format("the tokenizer's {} ids do not fit {} bits; ask for {}, or for none",
                              tokenizer.vocab_size(), 8 * bytes_per_token, 8 * bytes_per_token_));
  }
}

void ShardWriter::add_text(std::span<const TokenId> tokens, bool begins_document) {
  while (!tokens.empty()) {
    if (open_.size >= tokens_per_shard_) {
      emit_shard();
    }
    if (begins_document || open_.size == 0) {
      add_entry(std::exchange(begins_document, false) ? 0 : continued_flag);
    }
    const size_t count = std::min<size_t>(tokens.size(), tokens_per_shard_ - open_.size);
    append(tokens.first(count));
    tokens = tokens.subspan(count);
  }
}

void ShardWriter::add_example(const Example& example, bool is_chat) {
  if (example.tokens.empty()) {
    return;
  }
  if (open_.size + std::ssize(example.tokens) > tokens_per_shard_) {
    emit_shard();
  }
  add_entry(example_flag);
  open_.trained.resize(open_.size, true);
  if (!example.weights.empty()) {
    extend_weights();
    open_.weights.insert(open_.weights.end(), example.weights.begin(), example.weights.end());
  }
  open_.trained.insert(open_.trained.end(), example.trained.begin(), example.trained.end());
  open_.has_chats = open_.has_chats || is_chat;
  append(example.tokens);
}

TokenWriter::Totals ShardWriter::finish() {
  emit_shard(true);
  return totals_;
}

void ShardWriter::add_entry(uint64_t flags) {
  sdk::put_fixed(open_.entries, static_cast<uint64_t>(open_.size) | flags);
  totals_.documents += flags == continued_flag ? 0 : 1;
}

void ShardWriter::append(std::span<const TokenId> tokens) {
  open_.bytes.resize(std::max(open_.bytes.size(), shard_header_size));
  (bytes_per_token_ == 1   ? append_as<uint8_t>
   : bytes_per_token_ == 2 ? append_as<uint16_t>
                           : append_as<uint32_t>)(open_.bytes, tokens);
  open_.largest_id = std::max(open_.largest_id, std::ranges::max(tokens));
  open_.size += std::ssize(tokens);
}

/// Gives the tokens so far that have no weight the one that their bit says.
void ShardWriter::extend_weights() {
  open_.trained.resize(open_.size, true);
  open_.weights.insert(open_.weights.end(), open_.trained.begin() + std::ssize(open_.weights),
                       open_.trained.end());
}

void ShardWriter::emit_shard(bool is_last) {
  if (open_.size == 0) {
    return;
  }
  const bool has_weights = !open_.weights.empty();
  if (has_weights) {
    extend_weights();
  }
  Open shard = std::exchange(open_, {});
  shard.bytes += shard.entries;
  const bool has_examples = !shard.trained.empty();
  if (has_examples) {
    shard.trained.resize((shard.size + 7) / 8 * 8, true);
    for (size_t place = 0; place < shard.trained.size(); place += 8) {
      unsigned bits = 0;
      for (unsigned bit = 0; bit < 8; ++bit) {
        bits |= shard.trained[place + bit] ? 1U << bit : 0U;
      }
      shard.bytes += static_cast<char>(bits);
    }
  }
  if (has_weights) {
    shard.bytes.append(reinterpret_cast<const char*>(shard.weights.data()),
                       shard.weights.size() * sizeof(float));
  }

  std::string header(Shard::magic);
  sdk::put_fixed<uint32_t>(header, has_weights ? shard_version : 1);
  sdk::put_fixed<uint32_t>(header, bytes_per_token_);
  sdk::put_fixed<uint64_t>(header, shard.size);
  sdk::put_fixed<uint64_t>(header, shard.entries.size() / sizeof(uint64_t));
  sdk::put_fixed(header, shard.largest_id);
  sdk::put_fixed<uint32_t>(header, checksums_flag | (has_examples ? examples_flag : 0) |
                                       (is_last ? 0 : successor_flag) |
                                       (has_weights ? weights_flag : 0));
  header +=
      sdk::Hasher().update(std::string_view(shard.bytes).substr(shard_header_size)).hex_digest();
  sdk::put_text(header, tokenizer_->text_digest());
  sdk::put_text(header, shard.has_chats ? tokenizer_->chat_digest() : "");
  header.resize(shard_header_size - sdk::crc_size);
  std::ranges::copy(sdk::with_crc(header), shard.bytes.begin());

  totals_.tokens += shard.size;
  ++totals_.shards;
  emit_(with_block_checksums(std::move(shard.bytes)));
}

}  // namespace trainer::data
