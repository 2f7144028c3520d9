#include <trainer/sdk/io/checksum.h>

#include <format>
#include <new>

#include <crc32c/crc32c.h>
#include <xxhash.h>

namespace trainer::sdk {

uint32_t crc32c(std::span<const std::byte> bytes, uint32_t so_far) {
  return crc32c::Extend(so_far, reinterpret_cast<const uint8_t*>(bytes.data()), bytes.size());
}

uint32_t crc32c(std::string_view bytes, uint32_t so_far) {
  return crc32c(std::as_bytes(std::span(bytes)), so_far);
}

struct Hasher::State {
  std::unique_ptr<XXH3_state_t, decltype(&XXH3_freeState)> xxh3{XXH3_createState(),
                                                                &XXH3_freeState};
};

Hasher::Hasher() : state_(std::make_unique<State>()) {
  if (!state_->xxh3) {
    throw std::bad_alloc();
  }
  XXH3_128bits_reset(state_->xxh3.get());
}

Hasher::~Hasher() = default;

Hasher& Hasher::update(std::span<const std::byte> bytes) {
  XXH3_128bits_update(state_->xxh3.get(), bytes.data(), bytes.size());
  return *this;
}

Hasher& Hasher::update(std::string_view text) {
  return update(std::as_bytes(std::span(text)));
}

std::string Hasher::hex_digest() const {
  const XXH128_hash_t hash = XXH3_128bits_digest(state_->xxh3.get());
  return std::format("{:016x}{:016x}", hash.high64, hash.low64);
}

}  // namespace trainer::sdk
