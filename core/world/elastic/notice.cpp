#include "world/elastic/notice.h"

#include <algorithm>
#include <bit>

#include <trainer/sdk/io/bytes.h>

namespace trainer::elastic {

std::string Notice::encode() const {
  std::string bytes;
  for (const int64_t field : {static_cast<int64_t>(kind), int64_t{number}, int64_t{pid}, step,
                              static_cast<int64_t>(has_state)}) {
    sdk::put_varint(bytes, field);
  }
  sdk::put_text(bytes, text);
  sdk::put_varint(bytes, formation.generation);
  sdk::put_numbers(bytes, formation.seats);
  sdk::put_numbers(bytes, formation.pids);
  sdk::put_text(bytes, formation.cause);
  sdk::put_fixed(bytes, std::bit_cast<uint64_t>(formation.waited_seconds));
  sdk::put_varint(bytes, formation.has_begun ? 1 : 0);
  sdk::put_varint(bytes, formation.has_state ? 1 : 0);
  sdk::put_text(bytes, formation.final_failure);
  return sdk::with_crc(bytes);
}

Notice Notice::decode(std::string_view bytes) {
  constexpr std::string_view where = "a notice";
  sdk::ByteReader note(sdk::without_crc(bytes, where), where);
  return {.kind = static_cast<Kind>(note.varint()),
          .number = static_cast<int>(note.varint()),
          .pid = static_cast<int>(note.varint()),
          .step = static_cast<int64_t>(note.varint()),
          .has_state = note.varint() != 0,
          .text = std::string(note.text()),
          .formation = {.generation = static_cast<int64_t>(note.varint()),
                        .seats = note.numbers(),
                        .pids = note.numbers(),
                        .cause = std::string(note.text()),
                        .waited_seconds = std::bit_cast<double>(note.fixed<uint64_t>()),
                        .has_begun = note.varint() != 0,
                        .has_state = note.varint() != 0,
                        .final_failure = std::string(note.text())}};
}

double seconds_between_beats(double timeout_seconds) {
  return std::clamp(timeout_seconds / 10, 0.02, 1.0);
}

}  // namespace trainer::elastic
