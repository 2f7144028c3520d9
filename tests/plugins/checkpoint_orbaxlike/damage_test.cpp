// Accidents, which checksums catch, and forgeries with good checksums, which limits must catch.
#include <array>

#include <trainer/sdk/io/checksum.h>

#include "bytes.h"
#include "ocdbt.h"
#include "samples.h"
#include "step_format.h"
#include "zarr_reader.h"

namespace trainer::orbax {
namespace {

namespace fs = std::filesystem;
using namespace testing;

void read_everything(const fs::path& step) {
  const auto reader = StepFormat().open(step);
  REQUIRE(reader != nullptr);
  for (const StoredArray& array : reader->arrays()) {
    // A forged shape may be vast, and it is for the caller to decide what to allocate.
    if (element_count(array.shape) < 100'000) {
      read_array(*reader, array.path);
    }
  }
}

/// Gives an OCDBT manifest or node the length and checksum that fit its bytes.
std::string with_good_envelope(std::string bytes) {
  std::string length;
  put_fixed<uint64_t>(length, bytes.size());
  bytes.replace(4, length.size(), length);
  bytes.resize(bytes.size() - crc_size);
  put_fixed(bytes, sdk::crc32c(bytes));
  return bytes;
}

struct DamageFixture {
  DamageFixture() { write({}); }

  void write(const Variant& variant) {
    fs::remove_all(step);
    OwnedState state;
    state.add({"model", "weight"}, DType::float32, {5, 7}, dice.bytes(140));
    state.add({"model", "bias"}, DType::bfloat16, {3}, dice.bytes(6));
    state.tree.scalars[{"step"}] = 1;
    write_step(state.tree, step, variant);
  }

  /// All that a user is told on restoring: Damage, or a warning.
  doctest::String complaint() {
    try {
      read_everything(step);
    } catch (const Damage& damage) {
      return damage.what();
    }
    return log.take();
  }

  void replace_in_index(std::string_view old_text, std::string_view new_text) const {
    REQUIRE(old_text.size() == new_text.size());
    std::string bytes = contents_of(index);
    const size_t position = bytes.find(old_text);
    REQUIRE(position != std::string::npos);
    overwrite(index, with_good_envelope(bytes.replace(position, old_text.size(), new_text)));
  }

  ScratchFolder scratch;
  fs::path step = scratch.path() / "1";
  fs::path index = step / "items/d/index";
  CapturedLog log;
  Dice dice{11};
};

TEST_CASE_FIXTURE(DamageFixture,
                  "C3 any flipped bit, cut or lost file is noticed, and the file named") {
  for (const Variant& variant : all_variants()) {
    INFO(toml_for(variant));
    write(variant);
    const std::vector<fs::path> files = files_under(step);
    REQUIRE(files.size() >= 8);
    const size_t stride = toml_for(variant) == toml_for({}) ? 1 : 7;
    for (const fs::path& file : files) {
      const std::string sound = contents_of(file);
      for (size_t offset = 0; offset < sound.size(); offset += 1 + dice.below(stride)) {
        CAPTURE(offset);
        std::string flipped = sound;
        flipped[offset] = static_cast<char>(flipped[offset] ^ (1 << dice.below(8)));
        overwrite(file, flipped);
        REQUIRE(complaint() == containing(file));
        overwrite(file, sound.substr(0, offset));
        REQUIRE(complaint() == containing(file));
      }
      fs::remove(file);
      CHECK(complaint() == containing(file));
      overwrite(file, sound);
      CHECK(complaint() == "");
    }
  }
}

TEST_CASE_FIXTURE(DamageFixture, "damage to Orbax's bookkeeping does not cost the step") {
  overwrite(step / "_CHECKPOINT_METADATA", "{");
  CHECK_NOTHROW(read_everything(step));
  CHECK_FALSE(StepFormat().written_at(step).has_value());
}

TEST_CASE_FIXTURE(DamageFixture, "reading a slice checks all of its chunk") {
  std::string data = contents_of(step / "items/ocdbt.process_0/d/data0");
  data[100] ^= 1;
  overwrite(step / "items/ocdbt.process_0/d/data0", data);
  const auto reader = StepFormat().open(step);
  CHECK_THROWS_AS(read_array(*reader, {"model", "weight"}, Slice{{0, 0}, {1, 1}}), Damage);
}

TEST_CASE_FIXTURE(DamageFixture, "a step that has lost all of its files is damaged, not unknown") {
  fs::remove_all(step);
  fs::create_directory(step);
  CHECK(complaint() == containing(step / "items/_METADATA"));
}

TEST_CASE_FIXTURE(DamageFixture,
                  "a newer version of our format is refused, and not taken for damage") {
  replace_in_index("\"version\":1", "\"version\":2");
  CHECK(message_of<Refusal>([&] { read_everything(step); }) == containing("is in version 2"));
}

TEST_CASE_FIXTURE(DamageFixture, "a path cannot lead out of the checkpoint") {
  const fs::path data = step / "items/ocdbt.process_0/d/data0";
  fs::rename(data, step / "a");
  SUBCASE("by dots") {
    replace_in_index("ocdbt.process_0/d/data0", "ocdbt.process_0/../../a");
  }
  SUBCASE("by a link") {
    fs::create_symlink(step / "a", data);
  }
  CHECK(complaint() == containing("leads out of the folder"));
}

TEST_CASE_FIXTURE(DamageFixture, "a link to the checkpoint as a whole is followed") {
  fs::create_directory_symlink(step, scratch.path() / "latest");
  CHECK_NOTHROW(read_everything(scratch.path() / "latest"));
}

TEST_CASE_FIXTURE(DamageFixture, "a forged index or manifest gives an error of ours, or is read") {
  int errors = 0;
  constexpr int rounds = 1500;
  for (const fs::path& file : {index, step / "items/manifest.ocdbt"}) {
    const std::string sound = contents_of(file);
    for (int round = 0; round < rounds; ++round) {
      std::string bytes = sound;
      // The tables are at the front, and the JSON of the arrays behind them.
      const size_t offset =
          dice.below(round % 2 == 0 ? bytes.size() : std::min(bytes.size(), 200UL));
      const std::array<std::string, 4> pieces{dice.bytes(1), dice.bytes(3), "9",
                                              std::string(9, '\xff') + '\x01'};
      const std::string& piece = pieces.at(dice.below(pieces.size()));
      bytes.replace(offset, piece.size(), piece).resize(sound.size());
      overwrite(file, with_good_envelope(bytes));
      try {
        read_everything(step);
      } catch (const Error&) {
        ++errors;
      }
    }
    overwrite(file, sound);
  }
  CHECK(errors > rounds);
}

TEST_CASE("a flipped byte in a checkpoint of Orbax's, which has few checksums, never crashes") {
  for (const char* sample : {"awkward/0", "ocdbt_zarr2/10", "plain_zarr2/10", "plain_zarr3/10"}) {
    const ScratchFolder scratch;
    fs::copy(golden(sample), scratch.path(), fs::copy_options::recursive);
    const std::vector<fs::path> files = files_under(scratch.path() / "items");
    Dice dice(13);
    int errors = 0;
    for (int round = 0; round < 150; ++round) {
      const fs::path& file = files[dice.below(files.size())];
      const std::string sound = contents_of(file);
      overwrite(file, std::string(sound).replace(dice.below(sound.size()), 1, dice.bytes(1)));
      try {
        read_everything(scratch.path());
      } catch (const Error& error) {
        CHECK(text(error.what()) == containing(scratch.path()));
        ++errors;
      }
      overwrite(file, sound);
    }
    CHECK(errors > 0);
  }
}

TEST_CASE("Zarr metadata beyond the limits is damage") {
  const auto failure = [](const std::string& shape, const std::string& chunk_shape) {
    const ScratchFolder scratch;
    sdk::Team alone;
    const auto writer = ocdbt::create(scratch.path(), alone);
    writer->put("w/zarr.json",
                R"({"zarr_format":3,"node_type":"array","data_type":"uint8","fill_value":1,)"
                R"("chunk_key_encoding":{"name":"default"},"codecs":[{"name":"bytes"}],"shape":)" +
                    shape + R"(,"chunk_grid":{"name":"regular","configuration":{"chunk_shape":)" +
                    chunk_shape + "}}}");
    writer->put("w/c/0", "abc");
    writer->finish();
    const auto store = ocdbt::open(scratch.path());
    return message_of<Damage>([&] {
      std::array<std::byte, 4> four{};
      zarr::read(*store, zarr::open(*store, "w"), Slice::whole({4}), four);
    });
  };
  CHECK(failure("[-4]", "[4]") == containing("the shape [-4] is not valid"));
  CHECK(failure("[4]", "[0]") == containing("the shape [0] is not valid"));
  CHECK(failure("[4294967296,4294967296]", "[1,1]") == containing("or has more than"));
  CHECK(failure("[4]", "[2,2]") == containing("do not fit"));
  CHECK(failure(std::string(5000, '['), "[4]") == containing("nested more than 64 deep"));
  CHECK(failure("[4]", "[4]") == containing("a chunk has 3 bytes, not 4"));
  CHECK(failure("[4]", "[3]") == containing("it lacks w/c/1"));
}

TEST_CASE("zstd data that is cut short, or grows past its limit, is damage") {
  // One frame of one block, which repeats `a` 100 times.
  const std::string frame("\x28\xb5\x2f\xfd\x20\x64\x23\x03\x00\x61", 10);
  CHECK(decompress_zstd(frame + frame, 200, "file") == std::string(200, 'a'));
  CHECK(message_of<Damage>([&] { decompress_zstd(frame, 99, "file"); }) ==
        containing("more than 99 bytes"));
  CHECK(message_of<Damage>([&] { decompress_zstd(frame.substr(0, 9), 100, "file"); }) ==
        containing("cut short"));
}

}  // namespace
}  // namespace trainer::orbax
