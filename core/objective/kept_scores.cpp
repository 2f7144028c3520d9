#include "objective/kept_scores.h"

#include <bit>
#include <format>

#include <ATen/ops/zeros.h>

#include <trainer/api/log.h>
#include <trainer/api/random.h>
#include <trainer/sdk/io/bytes.h>

namespace trainer {

std::vector<uint64_t> KeptScores::keys_of(std::span<const TokenSequence> sequences,
                                          int64_t together) {
  std::vector<uint64_t> keys;
  for (int64_t first = 0; first + together <= std::ssize(sequences); first += together) {
    uint64_t hash = 0;
    for (const auto& [tokens, weights] : sequences.subspan(first, together)) {
      hash = random::derive(hash, tokens.size());
      for (size_t place = 0; place < std::min(tokens.size(), weights.size()); ++place) {
        hash = random::derive(hash, (2 * tokens[place]) + (weights[place] > 0 ? 1 : 0));
      }
    }
    for (int64_t member = 0; member < together; ++member) {
      keys.push_back(random::derive(hash, member));
    }
  }
  return keys;
}

void KeptScores::open(const std::filesystem::path& file, const std::string& identity) {
  sdk::File& opened = file_.emplace(sdk::File::open_to_append(file));
  const std::string bytes = opened.read_at(0, opened.size());
  const std::string name = file.string();
  sdk::ByteReader chunks(bytes, name);
  size_t sound = 0;
  try {
    const bool is_ours = sdk::without_crc(chunks.text(), name) == identity;
    while (is_ours && (sound = bytes.size() - chunks.rest().size()) < bytes.size()) {
      for (sdk::ByteReader entries(sdk::without_crc(chunks.text(), name), name);
           !entries.rest().empty();) {
        const auto key = entries.fixed<uint64_t>();
        scores_[key] = std::bit_cast<float>(entries.fixed<uint32_t>());
      }
    }
  } catch (const Damage& damage) {
    log::debug(damage.what());  // The file is new, or a kill has cut it short.
  }
  opened.truncate(sound);
  if (sound == 0) {
    append(identity);
  }
}

void KeptScores::keep_in(const std::filesystem::path& file, const std::string& identity,
                         Group& workers) {
  scores_.clear();
  if (workers.rank() == 0) {
    open(file, identity);
  }
  if (workers.size() == 1) {
    return;
  }
  const at::Tensor count = at::zeros({1}, at::kLong).fill_(std::ssize(scores_));
  workers.sum(count);
  const at::Tensor all = at::zeros({count.item<int64_t>() + 1, 2}, at::kLong);
  auto* const entries = all.mutable_data_ptr<int64_t>();
  for (int64_t* next = entries; const auto& [key, score] : scores_) {
    *next++ = static_cast<int64_t>(key);
    *next++ = std::bit_cast<int32_t>(score);
  }
  workers.sum(all);
  for (int64_t index = 0; index + 1 < all.size(0); ++index) {
    scores_[entries[2 * index]] =
        std::bit_cast<float>(static_cast<int32_t>(entries[(2 * index) + 1]));
  }
}

void KeptScores::add(std::span<const uint64_t> keys, std::span<const float> scores) {
  std::string chunk;
  for (size_t index = 0; index < keys.size(); ++index) {
    scores_[keys[index]] = scores[index];
    sdk::put_fixed(chunk, keys[index]);
    sdk::put_fixed(chunk, std::bit_cast<uint32_t>(scores[index]));
  }
  append(std::move(chunk));
}

void KeptScores::append(std::string chunk) {
  std::string bytes;
  sdk::put_text(bytes, sdk::with_crc(std::move(chunk)));
  try {
    if (file_) {
      file_->append(bytes);
    }
  } catch (const sdk::FileError& error) {
    log::warning(std::format("{}. A resume will compute the reference again", error.what()));
    file_.reset();
  }
}

}  // namespace trainer
