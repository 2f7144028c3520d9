// Randomness as a pure function of a key and a position: there is no generator state to save.
// Stored runs depend on these exact functions.
#pragma once

#include <cstdint>
#include <string_view>

namespace trainer::random {

/// A bijection in which every input bit affects every output bit (SplitMix64's constants).
constexpr uint64_t mix(uint64_t bits) {
  bits = (bits ^ (bits >> 30U)) * 0xbf58476d1ce4e5b9ULL;
  bits = (bits ^ (bits >> 27U)) * 0x94d049bb133111ebULL;
  return bits ^ (bits >> 31U);
}

/// Random bits for one position under a key. They also serve as the key of a nested position.
constexpr uint64_t derive(uint64_t key, uint64_t position) {
  constexpr uint64_t golden_ratio = 0x9e3779b97f4a7c15ULL;
  return mix(mix(key + golden_ratio) + (position * golden_ratio));
}

constexpr uint64_t derive(uint64_t key, std::string_view name) {
  for (const char letter : name) {
    key = derive(key, static_cast<unsigned char>(letter));
  }
  return key;
}

/// Uniform in [0, 1).
constexpr double unit_interval(uint64_t bits) {
  return static_cast<double>(bits >> 11U) * 0x1p-53;
}

}  // namespace trainer::random
