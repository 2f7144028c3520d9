// What a Store says to its server. The answer is the request's serial number, and then a text.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include <trainer/sdk/io/bytes.h>

namespace trainer {

struct StoreRequest {
  enum class Verb : uint8_t {
    set,
    append,
    get,  ///< Answered once the key exists, unless the next request comes first.
    peek,
    has,
    replace,
    add,
    erase,
    count,
    outer_host,
  };

  uint64_t serial = 0;
  Verb verb = Verb::count;
  std::string_view key;
  std::string_view value;
  std::string_view expected;

  std::string encode() const {
    std::string bytes;
    sdk::put_varint(bytes, serial);
    sdk::put_varint(bytes, static_cast<uint64_t>(verb));
    for (const std::string_view text : {key, value, expected}) {
      sdk::put_text(bytes, text);
    }
    return bytes;
  }

  /// The result points into `bytes`. Throws Damage.
  static StoreRequest decode(std::string_view bytes) {
    sdk::ByteReader reader(bytes, "a request to the store");
    return {.serial = reader.varint(),
            .verb = static_cast<Verb>(reader.varint()),
            .key = reader.text(),
            .value = reader.text(),
            .expected = reader.text()};
  }
};

}  // namespace trainer
