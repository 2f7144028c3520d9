#include <sys/file.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <format>
#include <memory>
#include <random>
#include <span>
#include <utility>

#include <openssl/evp.h>

#include <trainer/api/error.h>
#include <trainer/hub/blob.h>
#include <trainer/hub/server.h>
#include <trainer/sdk/io/file.h>
#include <trainer/sdk/io/model_links.h>

namespace trainer::hub {
namespace {

namespace fs = std::filesystem;

/// Returns false if the file system has no locks. The lock lasts until the file is closed.
bool wait_for_lock(const sdk::File& file, const Pulse& pulse) {
  while (::flock(file.descriptor(), LOCK_EX | LOCK_NB) != 0) {
    if (errno != EWOULDBLOCK && errno != EACCES && errno != EINTR) {
      return false;
    }
    wait_for(0.02, pulse);
  }
  return true;
}

std::string digest_of(const sdk::File& file, const EVP_MD* algorithm, std::string_view prefix,
                      const Pulse& pulse) {
  constexpr uint64_t block_bytes = 1U << 20U;
  const std::unique_ptr<EVP_MD_CTX, decltype(&EVP_MD_CTX_free)> context(EVP_MD_CTX_new(),
                                                                        EVP_MD_CTX_free);
  if (!context || EVP_DigestInit_ex(context.get(), algorithm, nullptr) != 1) {
    throw Error("OpenSSL cannot compute the checksum of " + file.path().string());
  }
  EVP_DigestUpdate(context.get(), prefix.data(), prefix.size());
  const uint64_t size = file.size();
  for (uint64_t offset = 0; offset < size; offset += block_bytes) {
    const std::string block = file.read_at(offset, std::min(block_bytes, size - offset));
    EVP_DigestUpdate(context.get(), block.data(), block.size());
    pulse();
  }
  std::array<unsigned char, EVP_MAX_MD_SIZE> digest{};
  unsigned length = 0;
  EVP_DigestFinal_ex(context.get(), digest.data(), &length);
  std::string text;
  for (const unsigned char byte : std::span(digest).first(length)) {
    text += std::format("{:02x}", byte);
  }
  return text;
}

/// A mirror may give tags that are no hashes of the Hub's kinds, which leaves only the size.
bool is_intact(const sdk::File& file, const RemoteFile& remote, const Pulse& pulse) {
  const uint64_t size = file.size();
  if (size != remote.size.value_or(size)) {
    return false;
  }
  if (is_hexadecimal(remote.etag, 64)) {
    return digest_of(file, EVP_sha256(), "", pulse) == remote.etag;
  }
  return !is_hexadecimal(remote.etag, 40) ||
         digest_of(file, EVP_sha1(), std::format("blob {}", size) + '\0', pulse) == remote.etag;
}

}  // namespace

fs::path private_name_beside(const fs::path& path) {
  std::random_device random;
  return path.parent_path() / std::format(".{:08x}{:08x}.incomplete", random(), random());
}

Blob::Blob(const Name& name, std::string path, RemoteFile file)
    : name_(&name),
      file_(std::move(path)),
      remote_(std::move(file)),
      path_(sdk::hub_cache_folder() / name.folder() / "blobs" / remote_.etag) {}

bool Blob::is_here() const {
  std::error_code ignored;
  return exists(path_, ignored);
}

uint64_t Blob::bytes_here() const {
  std::error_code absent;
  const uint64_t bytes = file_size(unfinished(), absent);
  if (absent) {
    return is_here() ? size() : 0;
  }
  return std::min(bytes, size());
}

void Blob::download(const std::string& commit, const Pulse& pulse) const {
  // `huggingface_hub` takes the same lock.
  const fs::path locks = sdk::hub_cache_folder() / ".locks" / name_->folder();
  sdk::create_folders(locks, sdk::Synced::later);
  const sdk::File lock = sdk::File::open_to_append(locks / (remote_.etag + ".lock"));
  const bool is_locked = wait_for_lock(lock, pulse);
  if (is_here()) {
    return;
  }
  sdk::File partial =
      sdk::File::open_to_append(is_locked ? unfinished() : private_name_beside(path_));
  try {
    // The fault may lie in what an earlier download has left, so a second begins from nothing.
    for (int attempt = 0; attempt < 2; ++attempt) {
      if (!remote_.size || partial.size() < *remote_.size) {
        ask_for_contents(*name_, commit, file_, remote_, partial, pulse);
      }
      if (is_intact(partial, remote_, pulse)) {
        partial.close();
        sdk::rename_durably(partial.path(), path_);
        return;
      }
      partial.truncate(0);
    }
  } catch (...) {
    if (!is_locked) {
      sdk::remove_if_possible(partial.path());  // No later start would find it.
    }
    throw;
  }
  sdk::remove_if_possible(partial.path());
  name_->refuse(std::format(
      "{} has arrived twice with a wrong size or checksum; check HF_ENDPOINT and any proxy",
      file_));
}

}  // namespace trainer::hub
