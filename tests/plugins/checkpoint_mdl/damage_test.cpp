// Damaged and hostile files give a message that names them, and nothing worse.
#include <array>
#include <csignal>

#include <lz4.h>

#include "dice.h"
#include "foreign/isolated.h"
#include "foreign/pickle.h"
#include "lz4_chunk.h"
#include "samples.h"
#include "seal.h"

namespace trainer::mdl {
namespace {

namespace fs = std::filesystem;
using namespace testing;
using namespace std::string_literals;

struct DamageFixture {
  void read_all_of(std::string_view bytes) const {
    overwrite(file, bytes);
    const auto reader = FileFormat().open(file);
    for (const StoredArray& array : reader->arrays()) {
      if (element_count(array.shape) < 1'000'000) {
        read_array(*reader, array.path);
      }
    }
  }

  doctest::String damage_in(std::string_view bytes) const {
    return message_of<Damage>([&] { read_all_of(bytes); });
  }

  /// One of ours.
  std::string sound() const {
    OwnedState state;
    state.add({"model", "weight"}, DType::uint8, {3, 100}, Dice(1).bytes(300));
    state.add({"model", "empty"}, DType::float32, {0}, "");
    sdk::Team alone;
    FileFormat().write(sdk::share_of(state.tree, alone), file, alone);
    return contents_of(file);
  }

  /// With another seal, whose own checksum is right.
  std::string forged(const std::function<void(Contents&)>& change) const {
    const std::string bytes = sound();
    Seal seal = Seal::read(sdk::File::open(file)).value();
    change(seal.contents);
    return bytes.substr(0, seal.offset) + seal.to_bytes();
  }

  ScratchFolder scratch;
  fs::path file = scratch.path() / "checkpoint_1.mdl";
  CapturedLog log;
};

TEST_CASE_FIXTURE(DamageFixture,
                  "C3 any changed byte of our file is noticed, and any other length") {
  const std::string bytes = sound();
  for (size_t place = 0; place < bytes.size(); place += place + 1000 < bytes.size() ? 7 : 1) {
    CAPTURE(place);
    std::string changed = bytes;
    changed[place] = static_cast<char>(changed[place] ^ 0x10);
    CHECK(damage_in(changed) == containing(file));
  }
  for (const size_t size : {size_t{0}, size_t{9}, bytes.size() / 2, bytes.size() - 1}) {
    CHECK(damage_in(bytes.substr(0, size)) == containing(file));
  }
  CHECK(damage_in(bytes + '\n') == containing("its checksums are gone"));
}

TEST_CASE_FIXTURE(DamageFixture, "a seal that lies about an array is damage") {
  const auto damage = [&](const std::function<void(StoredArray&, Storage&)>& change) {
    return damage_in(
        forged([&](Contents& all) { change(all.arrays.back(), all.storages.back()); }));
  };
  constexpr int64_t huge = int64_t{1} << 40U;
  CHECK(damage([](auto& array, auto&) { array.shape = {huge, huge}; }) == containing("impossible"));
  CHECK(damage([](auto& array, auto&) { array.shape = {huge, 1}; }) == containing("past the end"));
  CHECK(damage([](auto&, auto& storage) { storage.offset = ~0ULL; }) == containing("past the end"));
  CHECK(damage([](auto&, auto& storage) { storage.cell = {1, 0}; }) == containing("do not cover"));
  CHECK(damage([](auto&, auto& storage) { storage.file = "other"; }) == containing("outside it"));
}

TEST_CASE_FIXTURE(DamageFixture, "a seal of a later version is refused, and is not damage") {
  std::string seal = sdk::with_crc("\x02");
  sdk::put_fixed<uint64_t>(seal, seal.size());
  CHECK(message_of<Refusal>([&] { read_all_of(seal + "trainer\n"); }) == containing("upgrade"));
}

TEST_CASE_FIXTURE(DamageFixture, "a damaged file of another program's is read or named") {
  Dice dice(5);
  for (const char* name : {"types_v05", "types_v04", "gpt2_torchzip"}) {
    const std::string bytes = contents_of(golden(name));
    int noticed = 0;
    for (int round = 0; round < 60; ++round) {
      INFO(name, " ", round);
      std::string changed = bytes;
      for (size_t count = 1 + (bytes.size() / 4000); count > 0; --count) {
        changed[dice.below(bytes.size())] = static_cast<char>(dice.below(256));
      }
      try {
        read_all_of(round % 10 == 0 ? bytes.substr(0, dice.below(bytes.size())) : changed);
      } catch (const Error& error) {
        CHECK(text(error.what()) == containing(file));
        ++noticed;
      }
    }
    CHECK(noticed > 15);
  }
}

TEST_CASE("a parser that crashes or hoards memory ends only its own process") {
  const auto damage = [](const std::function<std::string()>& work) {
    return message_of<Damage>([&] { foreign::run_isolated("the file", 0, work); });
  };
  CHECK(damage([] { return std::to_string(std::raise(SIGSEGV)); }) == containing("crash"));
// A sanitizer's `new` ends the process, and does not throw.
#if !defined(__SANITIZE_ADDRESS__) && !defined(__SANITIZE_THREAD__)
  CHECK(damage([] { return std::string(size_t{2} << 30U, 'x'); }) == containing("too much memory"));
#endif
  CHECK(foreign::run_isolated("", 0, [] { return std::string(1'000'000, 'x'); }).size() ==
        1'000'000);
}

TEST_CASE("an LZ4 chunk is decoded block by block, and a false size in it is damage") {
  const std::string first(200, 'a');
  std::array<char, 100> packed{};
  const int size = LZ4_compress_default(first.data(), packed.data(), 200, packed.size());
  const std::string chunk = "\0\0\0\0\0\0\0\xcb"s + "\0\0\0\xc8"s + "\0\0\0"s +
                            static_cast<char>(size) + std::string(packed.data(), size) +
                            "\0\0\0\x03xyz"s;
  std::string elements(203, '\0');
  const auto decode = [&](const std::string& bytes) {
    decode_lz4_chunk(bytes, std::as_writable_bytes(std::span(elements)), "the file");
  };
  decode(chunk);
  CHECK(elements == first + "xyz");
  for (size_t place = 0; place < 16; ++place) {
    CAPTURE(place);
    std::string changed = chunk;
    changed[place] = changed[place] == '\0' ? '\x7f' : '\0';
    CHECK(message_of<Damage>([&] { decode(changed); }) == containing("the file is damaged"));
  }
}

TEST_CASE("random opcodes end in a tree or a message") {
  constexpr std::string_view opcodes = "()NQR]abeh\x01qstu}\x81\x85\x86\x88\x90\x93\x94";
  Dice dice(9);
  int parsed = 0;
  for (int round = 0; round < 5000; ++round) {
    std::string bytes = "]}N";
    for (int64_t count = dice.below(8); count > 0; --count) {
      bytes += opcodes[dice.below(opcodes.size())];
    }
    try {
      parsed += foreign::Pickle(bytes + '.', "the file").root().describe().empty() ? 0 : 1;
    } catch (const Error& error) {
      REQUIRE(text(error.what()) == containing("the file"));
    }
  }
  CHECK(parsed > 500);
}

}  // namespace
}  // namespace trainer::mdl
