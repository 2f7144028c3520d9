// libFuzzer's entry, into the target that TRAINER_FUZZ_TARGET names.
#include <cstdint>
#include <cstdlib>

#include <trainer/api/error.h>
#include <trainer/api/log.h>
#include <trainer/sdk/io/bytes.h>

#include "targets.h"

// In place of the SDK's. An attacker can mend a checksum, and a fuzzer cannot.
std::string_view trainer::sdk::without_crc(std::string_view bytes, std::string_view where) {
  if (bytes.size() < crc_size) {
    damaged(where, "it is too short");
  }
  return bytes.substr(0, bytes.size() - crc_size);
}

// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" int LLVMFuzzerTestOneInput(const uint8_t* bytes, size_t size) {
  static const trainer::fuzz::Target& target = []() -> const trainer::fuzz::Target& {
    trainer::log::set_sink([](trainer::log::Level, std::string_view) {});
    const char* name = std::getenv("TRAINER_FUZZ_TARGET");
    return trainer::fuzz::targets().at(name != nullptr ? name : "");
  }();
  try {
    target({reinterpret_cast<const char*>(bytes), size});
  } catch (const trainer::Error&) {
    return 0;
  }
  return 0;
}
