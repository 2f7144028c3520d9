#include "files/integrity.h"

#include <algorithm>
#include <cstdlib>
#include <format>
#include <functional>
#include <numeric>

#include <trainer/api/error.h>
#include <trainer/sdk/io/checksum.h>
#include <trainer/sdk/io/progress_bar.h>
#include <trainer/sdk/io/spelling.h>
#include <trainer/sdk/system/resources.h>
#include <trainer/sdk/system/task_pool.h>

namespace trainer::data {
namespace {

namespace fs = std::filesystem;

/// What `pass` returns, or did for the files as they are now.
std::string remembered(const char* purpose, const std::vector<fs::path>& files, Cache& cache,
                       const std::function<std::string()>& pass) {
  // Smaller files are hashed in a few hundredths of a second, so the result is not cached.
  constexpr int64_t least_stored = 32 << 20;
  CacheKey key = key_of_files(files, least_stored);
  key.subject += purpose;
  const Blob result =
      cache.get(key, [&](const Emit& emit) { emit(with_block_checksums(pass())); }).at(0);
  return result.read(0, result.size());
}

/// A large file is hashed in parts, on all cores. Stored runs depend on their size.
constexpr uint64_t hashed_part_size = 64U << 20U;

std::string digest_of_part(const fs::path& path, uint64_t first, uint64_t end) {
  constexpr uint64_t stretch = 256U << 10U;
  const sdk::File file = sdk::File::open(path);
  std::vector<std::byte> buffer(stretch);
  sdk::Hasher hasher;
  for (uint64_t offset = first; offset < end; offset += stretch) {
    const std::span bytes = std::span(buffer).first(std::min(stretch, end - offset));
    file.read_at(offset, bytes);
    hasher.update(bytes);
  }
  return hasher.hex_digest();
}

/// Calls `check(index)` for each of `sizes` on all cores, and shows the progress.
void check_in_parallel(const std::vector<uint64_t>& sizes,
                       const std::function<void(size_t)>& check) {
  sdk::ProgressBar progress("checking the token files", std::reduce(sizes.begin(), sizes.end()));
  sdk::TaskPool pool(sdk::usable_cores());
  for (uint64_t index = 0, begun = 0; index < sizes.size(); begun += sizes[index++]) {
    pool.add(0, [&check, index] { check(index); });
    progress.show(begun);
  }
  pool.finish();
}

}  // namespace

std::string shard_name(int64_t index) {
  return std::format("{:06}.tokens", index);
}

void check_set_is_whole(const Shards& shards) {
  for (const auto& shard : shards) {
    const fs::path file = shard->name();
    const int64_t number =
        std::min<int64_t>(std::strtoll(file.filename().c_str(), nullptr, 10), INT64_MAX - 1);
    const auto require = [&](bool is_needed, int64_t other) {
      if (const fs::path path = file.parent_path() / shard_name(other);
          is_needed && !sdk::is_present(path)) {
        throw Refusal(
            std::format("{} is missing, so the set of shards is incomplete; copy it again, or set "
                        "data.as_listed=true to take only this part of the tokens",
                        path.string()));
      }
    };
    if (number >= 0 && file.filename() == shard_name(number)) {
      require(number > 0, number - 1);
      require(shard->has_successor(), number + 1);
    }
  }
}

void verify_unchecked_shards(const Shards& shards, Cache& cache) {
  Shards unchecked;
  std::vector<fs::path> files;
  std::vector<uint64_t> sizes;
  for (const auto& shard : shards) {
    if (!shard->has_block_checksums()) {
      unchecked.push_back(shard);
      files.emplace_back(shard->name());
      sizes.push_back(shard->size());
    }
  }
  remembered("verified", files, cache, [&] {
    check_in_parallel(sizes, [&](size_t index) { unchecked[index]->verify_digest(); });
    return "sound";
  });
}

std::string digest_of_files(const std::vector<fs::path>& files, Cache& cache) {
  return remembered("digest", files, cache, [&] {
    std::vector<std::pair<const fs::path*, uint64_t>> parts;
    std::vector<uint64_t> sizes;
    for (const fs::path& file : files) {
      const uint64_t size = sdk::File::open(file).size();
      for (uint64_t first = 0; first < size; first += hashed_part_size) {
        parts.emplace_back(&file, first);
        sizes.push_back(std::min(hashed_part_size, size - first));
      }
    }
    std::vector<std::string> digests(parts.size());
    check_in_parallel(sizes, [&](size_t index) {
      const auto [file, first] = parts[index];
      digests[index] = digest_of_part(*file, first, first + sizes[index]);
    });
    return sdk::Hasher().update(sdk::join(digests, "")).hex_digest();
  });
}

}  // namespace trainer::data
