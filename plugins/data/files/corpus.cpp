#include "files/corpus.h"

#include <algorithm>
#include <format>
#include <utility>

#include <trainer/api/error.h>
#include <trainer/sdk/io/checksum.h>

namespace trainer::data {
namespace {

/// Reads `places` evenly spaced stretches of a file, or all of it if that is no more. Stored runs
/// depend on this exact function.
void probe(const TokenFile& file, int64_t places, int64_t vocab_size, bool with_documents,
           sdk::Hasher& hasher) {
  constexpr int64_t stretch = 1024;
  const int64_t stretches = (file.size() + stretch - 1) / stretch;
  places = std::min(places, stretches);
  std::vector<int64_t> tokens;
  for (int64_t place = 0; place < places; ++place) {
    const int64_t first =
        stretch *
        (places == stretches ? place : place * (stretches - 1) / std::max<int64_t>(places - 1, 1));
    tokens.resize(std::min(stretch, file.size() - first));
    read_checked(file, first, tokens, vocab_size);
    hasher.update(std::as_bytes(std::span(tokens)));
    if (with_documents) {
      const std::vector<int64_t> starts = file.starts_in(first, tokens);
      hasher.update(std::as_bytes(std::span(starts)));
    }
  }
}

}  // namespace

void refuse_id(int64_t id, int64_t vocab_size, const std::string& file, const std::string& place) {
  throw Refusal(std::format(
      "{} holds the id {} at {}, outside the model's vocabulary of {}; give the data that goes "
      "with the model, or a larger model.vocab_size",
      file, id, place, vocab_size));
}

void read_checked(const TokenFile& file, int64_t first, std::span<int64_t> tokens,
                  int64_t vocab_size) {
  file.read(first, tokens);
  for (int64_t place = first; const int64_t id : tokens) {
    if (id < 0 || id >= vocab_size) {
      refuse_id(id, vocab_size, file.name(), std::format("position {}", place));
    }
    ++place;
  }
}

Corpus::Corpus(TokenFiles files, int64_t vocab_size, bool with_documents)
    : files_(std::move(files)), vocab_size_(vocab_size) {
  constexpr int64_t most_read_whole = 1 << 22;
  constexpr int64_t places_in_all = 256;
  for (const auto& file : files_) {
    firsts_.push_back(size() + file->size());
  }
  sdk::Hasher hasher;
  for (const auto& file : files_) {
    hasher.update(std::format("{}:", file->size()));
    const std::optional<TokenFile::Record> record = file->record();
    if (record && record->largest_id < vocab_size) {
      hasher.update(record->digest);
    } else {
      const bool is_read_whole = record || size() <= most_read_whole;
      is_sampled_ = is_sampled_ || !is_read_whole;
      probe(*file,
            is_read_whole ? size() : std::max<int64_t>(2, places_in_all / std::ssize(files_)),
            vocab_size, with_documents, hasher);
    }
  }
  digest_ = hasher.hex_digest();
}

void Corpus::read(int64_t first, std::span<int64_t> tokens, std::vector<int64_t>* starts) const {
  auto index = std::ranges::upper_bound(firsts_, first) - firsts_.begin() - 1;
  for (int64_t done = 0; done < std::ssize(tokens); ++index) {
    const TokenFile& file = *files_[index];
    const int64_t offset = first + done - firsts_[index];
    const std::span part =
        tokens.subspan(done, std::min(std::ssize(tokens) - done, file.size() - offset));
    read_checked(file, offset, part, vocab_size_);
    if (starts != nullptr) {
      for (const int64_t start : file.starts_in(offset, part)) {
        starts->push_back(done + start);
      }
    }
    done += std::ssize(part);
  }
}

}  // namespace trainer::data
