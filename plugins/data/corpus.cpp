#include "corpus.h"

#include <algorithm>
#include <format>
#include <iterator>
#include <optional>
#include <utility>

#include <trainer/api/error.h>
#include <trainer/api/log.h>
#include <trainer/sdk/io/checksum.h>
#include <trainer/sdk/io/text.h>

#include "byte_tokenizer.h"

namespace trainer::data {
namespace {

namespace fs = std::filesystem;

void check_vocabulary(const fs::path& file, std::string_view text, int64_t vocab_size) {
  if (vocab_size >= ByteTokenizer::size) {
    return;
  }
  for (size_t position = 0; position < text.size(); ++position) {
    if (const int64_t id = ByteTokenizer::id_of(text[position]); id >= vocab_size) {
      throw Refusal(std::format(
          "{} holds the id {} at position {} (line {}), beyond the model's vocabulary of {}; set "
          "model.vocab_size to {}",
          file.string(), id, position, sdk::line_at(text, position), vocab_size,
          ByteTokenizer::size));
    }
  }
}

}  // namespace

std::string_view Corpus::Part::text() const {
  const auto* mapped = std::get_if<sdk::MappedFile>(&storage);
  return mapped != nullptr ? mapped->text() : std::get<std::string>(storage);
}

Corpus::Storage Corpus::load(const fs::path& file) {
  // A process may have only about 65,000 mappings, so small files are not worth one.
  constexpr size_t smallest_mapped = 256U << 10U;
  try {
    sdk::MappedFile mapped(file);
    if (std::optional<std::string> clean = sdk::normalize_text(mapped.text(), file.string())) {
      return std::move(*clean);
    }
    if (mapped.size() < smallest_mapped) {
      return std::string(mapped.text());
    }
    return mapped;
  } catch (const sdk::FileError& error) {
    throw Refusal(error.what());
  }
}

Corpus::Corpus(const std::vector<fs::path>& files, int64_t vocab_size)
    : name_(files.size() == 1 ? files.front().string() : std::format("{} files", files.size())) {
  sdk::Hasher hasher;
  bool warned = false;
  for (const fs::path& file : files) {
    const std::string_view text = parts_.emplace_back(Part{size_, load(file)}).text();
    check_vocabulary(file, text, vocab_size);
    if (const auto stray = warned ? std::nullopt : sdk::find_invalid_utf8(text)) {
      log::warning(std::format("{}: line {} is not in UTF-8; its bytes are used as they are",
                               file.string(), sdk::line_at(text, *stray)));
      warned = true;
    }
    hasher.update(text);
    size_ += std::ssize(text);
  }
  digest_ = hasher.hex_digest();
}

void Corpus::read(int64_t first, std::span<int64_t> tokens) const {
  auto part = std::prev(std::ranges::upper_bound(parts_, first, {}, &Part::first));
  for (; !tokens.empty(); ++part) {
    const std::string_view bytes =
        part->text().substr(static_cast<size_t>(first - part->first), tokens.size());
    std::ranges::transform(bytes, tokens.begin(), ByteTokenizer::id_of);
    tokens = tokens.subspan(bytes.size());
    first += std::ssize(bytes);
  }
}

}  // namespace trainer::data
