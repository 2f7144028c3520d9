// The seal, which marks an Orbax tree as one that we wrote.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>

namespace trainer::orbax {

/// It holds the version of our conventions, and checksums for the files that Orbax leaves without.
/// It lives in the store. OCDBT guards it; as a plain file it ends with a checksum of its own, and
/// `_METADATA` says that it must be there.
struct Seal {
  static constexpr std::string_view key = "_trainer.json";
  static constexpr int64_t version = 1;

  /// By file name.
  std::map<std::string, uint32_t> crc32c;

  /// Throws a Refusal for a newer version.
  static Seal parse(std::string_view text, std::string_view where, bool is_plain_file);
  std::string to_json(bool is_plain_file) const;
};

}  // namespace trainer::orbax
