#include "files/foreign_tokens.h"

#include <algorithm>
#include <format>
#include <map>
#include <utility>

#include <trainer/api/error.h>
#include <trainer/api/log.h>
#include <trainer/sdk/io/bytes.h>

namespace trainer::data {
namespace {

namespace fs = std::filesystem;

constexpr int32_t llmc_gpt2 = 20240520;
constexpr int32_t llmc_llama3 = 20240801;
constexpr int32_t llmc_evaluation = 20240522;
constexpr int32_t llmc_vocabulary = 20240328;

class FlatFile : public TokenFile {
 public:
  FlatFile(Blob blob, size_t header_size, IdType type, Separator separator)
      : blob_(std::move(blob)), header_size_(header_size), type_(type), separator_(separator) {
    if (const uint64_t bytes = blob_.size() - header_size; bytes % type.bytes != 0) {
      throw Refusal(std::format(
          "{} has {} bytes, which is no whole number of {}-bit ids; it is cut short, or of another "
          "format",
          blob_.name(), bytes, 8 * type.bytes));
    }
  }

  const std::string& name() const override { return blob_.name(); }
  int64_t size() const final {
    return static_cast<int64_t>(blob_.size() - header_size_) / type_.bytes;
  }
  void read(int64_t first, std::span<int64_t> tokens) const override {
    type_.read(blob_, header_size_, first, tokens);
  }

  bool knows_documents() const override { return separator_.id.has_value(); }
  std::vector<int64_t> starts_in(int64_t /*first*/,
                                 std::span<const int64_t> tokens) const override {
    return separator_.starts_in(tokens);
  }

 private:
  Blob blob_;
  uint64_t header_size_;
  IdType type_;
  Separator separator_;
};

class MegatronIndex {
 public:
  explicit MegatronIndex(const fs::path& file) : blob_(file) {
    constexpr std::string_view magic("MMIDIDX\0\0", 9);
    const std::string header = blob_.read(0, std::min(blob_.size(), lengths));
    sdk::ByteReader reader(header, blob_.name());
    if (!reader.rest().starts_with(magic)) {
      throw Refusal(std::format(
          "{} is no index of Megatron's present format; prepare the data again with a newer one",
          blob_.name()));
    }
    reader.take(magic.size());
    if (const auto version = reader.fixed<uint64_t>(); version != 1) {
      throw Refusal(std::format("{} has version {}; only 1 can be read", blob_.name(), version));
    }
    type_ = type_with_code(reader.fixed<uint8_t>());
    const auto sequences = reader.fixed<uint64_t>();
    const auto bounds = reader.fixed<uint64_t>();
    offsets_ = lengths + (sequences * sizeof(int32_t));
    bounds_ = offsets_ + (sequences * sizeof(int64_t));
    if (std::max(sequences, bounds) > blob_.size() ||
        bounds_ + (bounds * sizeof(int64_t)) > blob_.size()) {
      sdk::damaged(blob_.name(), "it is shorter than its header says");
    }
    sequences_ = static_cast<int64_t>(sequences);
    documents_ = std::max<int64_t>(static_cast<int64_t>(bounds) - 1, 0);
  }

  IdType type() const { return type_; }
  int64_t documents() const { return documents_; }

  /// The sequences must follow each other and fill the file. A large index is sampled.
  void check(int64_t tokens) const {
    constexpr int64_t most_checked_whole = 1 << 20;
    constexpr int64_t samples = 256;
    const auto start = [&](int64_t sequence) {
      return sequence < sequences_ ? start_of_sequence(sequence) : tokens;
    };
    const int64_t stride = sequences_ <= most_checked_whole ? 1 : sequences_ / samples;
    bool fits = start(0) == 0;
    for (int64_t sequence = sequences_ - 1; fits && sequence >= 0; sequence -= stride) {
      const int64_t length = blob_.element<int32_t>(lengths, sequence);
      fits = length >= 0 && start(sequence) == start(sequence + 1) - length;
    }
    if (!fits) {
      sdk::damaged(blob_.name(), "its sequences are not those of the .bin file beside it");
    }
  }

  int64_t start_of_document(int64_t document, int64_t tokens) const {
    const auto sequence = blob_.element<int64_t>(bounds_, document);
    if (sequence < 0 || sequence > sequences_) {
      sdk::damaged(blob_.name(), std::format("document {} begins at no sequence", document));
    }
    return sequence < sequences_ ? start_of_sequence(sequence) : tokens;
  }

 private:
  int64_t start_of_sequence(int64_t sequence) const {
    const auto offset = blob_.element<int64_t>(offsets_, sequence);
    if (offset < 0 || offset % type_.bytes != 0) {
      sdk::damaged(blob_.name(), std::format("sequence {} begins at no token", sequence));
    }
    return offset / type_.bytes;
  }

  IdType type_with_code(int code) const {
    static const std::map<int, IdType> types{
        {1, IdType::of<uint8_t>()}, {2, IdType::of<int8_t>()},  {3, IdType::of<int16_t>()},
        {4, IdType::of<int32_t>()}, {5, IdType::of<int64_t>()}, {8, IdType::of<uint16_t>()}};
    if (!types.contains(code)) {
      throw Refusal(
          std::format("{} has elements of type {}, which are no token ids", blob_.name(), code));
    }
    return types.at(code);
  }

  Blob blob_;
  IdType type_;
  int64_t sequences_ = 0;
  int64_t documents_ = 0;
  // Where its three arrays begin.
  static constexpr uint64_t lengths = 34;
  uint64_t offsets_ = 0;
  uint64_t bounds_ = 0;
};

class MegatronFile final : public FlatFile {
 public:
  MegatronFile(const fs::path& file, MegatronIndex index)
      : FlatFile(Blob(file), 0, index.type(), {}), index_(std::move(index)) {
    index_.check(size());
  }

  bool knows_documents() const override { return true; }
  std::vector<int64_t> starts_in(int64_t first, std::span<const int64_t> tokens) const override {
    return starts_by_index(
        index_.documents(),
        [&](int64_t document) { return index_.start_of_document(document, size()); }, first,
        std::ssize(tokens));
  }

 private:
  MegatronIndex index_;
};

/// To another tokenizer, the id of llm.c's separator is that of a rare token.
bool is_divided_by(int64_t separator, const Blob& blob, uint64_t header_size, IdType type) {
  constexpr uint64_t most_read = 1 << 17;
  constexpr int64_t telling_count = 16;
  std::vector<int64_t> tokens(std::min((blob.size() - header_size) / type.bytes, most_read));
  type.read(blob, header_size, 0, tokens);
  return !tokens.empty() &&
         (tokens[0] == separator || std::ranges::count(tokens, separator) >= telling_count);
}

}  // namespace

std::unique_ptr<TokenFile> open_bare_tokens(const fs::path& file, IdType type,
                                            Separator separator) {
  return std::make_unique<FlatFile>(Blob(file), 0, type, separator);
}

bool is_llmc_file(std::string_view beginning) {
  const int32_t magic = beginning.size() < sizeof(int32_t) ? 0 : element_at<int32_t>(beginning, 0);
  return magic == llmc_gpt2 || magic == llmc_llama3 || magic == llmc_evaluation ||
         magic == llmc_vocabulary;
}

std::unique_ptr<TokenFile> open_llmc_tokens(const fs::path& file, const Tokenizer* tokenizer,
                                            Separator separator, Detection detection) {
  constexpr size_t header_size = 1024;
  Blob blob(file);
  const std::string header = blob.read(0, header_size);
  const auto magic = element_at<int32_t>(header, 0);
  if (magic == llmc_evaluation || magic == llmc_vocabulary) {
    throw Refusal(std::format("{} is llm.c's {}, and no training data; leave it out", blob.name(),
                              magic == llmc_evaluation ? "multiple-choice test" : "vocabulary"));
  }
  const bool is_gpt2 = magic == llmc_gpt2;
  if (const auto version = element_at<int32_t>(header, 1); version != (is_gpt2 ? 1 : 7)) {
    throw Refusal(std::format("{} has llm.c's version {}; only {} can be read", blob.name(),
                              version, is_gpt2 ? 1 : 7));
  }
  const IdType type = is_gpt2 ? IdType::of<uint16_t>() : IdType::of<uint32_t>();
  if (const int64_t count = element_at<int32_t>(header, 2);
      std::cmp_not_equal(count * type.bytes, blob.size() - header_size)) {
    sdk::damaged(blob.name(), std::format("its header counts {} tokens, and it has {} bytes", count,
                                          blob.size()));
  }
  // Other programs write this header over the ids of any tokenizer.
  const int64_t opening = is_gpt2 ? 50256 : 128000;
  if (tokenizer == nullptr ||
      tokenizer->decode({&opening, 1}) == (is_gpt2 ? "<|endoftext|>" : "<|begin_of_text|>")) {
    separator = {opening, true};
  } else if (detection == Detection::content && is_divided_by(opening, blob, header_size, type)) {
    throw Refusal(std::format(
        "{0} holds {1}'s tokens, and this run has another tokenizer; set data.tokenizer to {1}'s, "
        "or tokenize the text again with this one",
        blob.name(), is_gpt2 ? "GPT-2" : "Llama 3"));
  } else {
    log::warning(
        std::format("by its header {} holds {}'s tokens, and data.tokenizer is another; check with "
                    "`trainer data show`",
                    blob.name(), is_gpt2 ? "GPT-2" : "Llama 3"));
  }
  return std::make_unique<FlatFile>(std::move(blob), header_size, type, separator);
}

fs::path megatron_index_of(fs::path file) {
  return file.replace_extension(".idx");
}

std::unique_ptr<TokenFile> open_megatron_tokens(const fs::path& file) {
  return std::make_unique<MegatronFile>(file, MegatronIndex(megatron_index_of(file)));
}

}  // namespace trainer::data
