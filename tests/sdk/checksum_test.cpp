#include <trainer/sdk/io/checksum.h>

#include <string>

#include "testing.h"

namespace trainer::sdk {
namespace {

TEST_CASE("crc32c gives the published check values") {
  CHECK(crc32c("123456789") == 0xE3069283);
  // From RFC 3720, appendix B.4.
  CHECK(crc32c(std::string(32, '\0')) == 0x8A9136AA);
  CHECK(crc32c(std::string(32, '\xff')) == 0x62A8AB43);
}

TEST_CASE("the hash of no bytes is that of XXH3's reference") {
  CHECK(Hasher().hex_digest() == "99aa06d3014798d86001c324468d497f");
}

TEST_CASE("checksums do not depend on where the bytes are cut") {
  std::string text;
  for (int number = 0; number < 200; ++number) {
    text += std::to_string(number);
  }
  const std::string digest = Hasher().update(text).hex_digest();
  for (size_t cut = 0; cut < text.size(); ++cut) {
    const std::string front = text.substr(0, cut);
    const std::string back = text.substr(cut);
    CHECK(crc32c(back, crc32c(front)) == crc32c(text));
    Hasher hasher;
    CHECK(hasher.update(front).hex_digest() != digest);
    CHECK(hasher.update(back).hex_digest() == digest);
  }
}

}  // namespace
}  // namespace trainer::sdk
