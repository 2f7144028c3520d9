// Reading what Orbax and TensorStore wrote. tests/end_to_end/test_ckpt_commands.py checks the
// hashes.
#include <numeric>

#include <trainer/sdk/io/faulty_disk.h>

#include "ocdbt.h"
#include "samples.h"
#include "zarr_reader.h"

namespace trainer::orbax {
namespace {

namespace fs = std::filesystem;
using namespace testing;

TEST_CASE("slices of arrays that Orbax cut for four devices match the whole") {
  const Loaded<Checkpointer> orbax("orbax");
  const auto reader = orbax->open(golden("sharded_4dev/200/items"));
  Dice dice(3);
  for (const StoredArray& array : reader->arrays()) {
    INFO(describe(array.path));
    const std::string whole = read_array(*reader, array.path);
    for (int round = 0; round < 4; ++round) {
      const Slice slice = dice.slice_of(array.shape);
      CHECK((read_array(*reader, array.path, slice) == cut(whole, array.shape, slice)));
    }
  }
}

TEST_CASE("a compressed chunk that is read a row at a time is fetched once") {
  const ScratchFolder scratch;
  fs::copy(golden("plain_zarr2/10"), scratch.path(), fs::copy_options::recursive);
  const auto reader = StepFormat().open(scratch.path());
  const StatePath path{"params", "params", "token_embedder", "embedding"};
  const std::string whole = read_array(*reader, path);
  const sdk::FaultyDisk disk(scratch.path());
  constexpr int64_t rows = 40;
  std::string by_rows;
  for (int64_t row = 0; row < rows; ++row) {
    by_rows += read_array(*reader, path, Slice{{row, 0}, {1, 16}});
  }
  CHECK((by_rows == whole));
  CHECK(disk.calls() == rows + 1);  // Each opens the file, and one reads it.
}

TEST_CASE("what is not an Orbax checkpoint is left to other formats") {
  const Loaded<Checkpointer> orbax("orbax");
  const ScratchFolder scratch;
  CHECK(orbax->open(scratch.write("model.safetensors", "bytes")) == nullptr);
  CHECK(orbax->open(scratch.write("2024/photo.jpg", "bytes").parent_path()) == nullptr);
  CHECK(orbax->open(scratch.path() / "absent") == nullptr);
  CHECK(orbax->open(golden("awkward")) == nullptr);
}

TEST_CASE("each of TensorStore's encodings is read in any slice, from a deep tree") {
  const auto store = ocdbt::open(golden("codecs"));
  const Shape shape{7, 10, 3};
  Dice dice(5);
  for (const std::string name : {"raw", "crc", "zstd_crc", "crc_zstd", "shard", "index_first",
                                 "nested", "dots", "first_row_only"}) {
    INFO(name);
    std::vector<uint16_t> values(element_count(shape));
    std::iota(values.begin(), name == "first_row_only" ? values.begin() + 30 : values.end(), 1);
    const std::string_view whole(reinterpret_cast<char*>(values.data()), values.size() * 2);
    const zarr::Array array = zarr::open(*store, name);
    REQUIRE(array.shape == shape);
    for (int round = 0; round < 40; ++round) {
      const Slice slice = round == 0 ? Slice::whole(shape) : dice.slice_of(shape);
      std::string bytes(element_count(slice.extent) * 2, '?');
      zarr::read(*store, array, slice, std::as_writable_bytes(std::span(bytes)));
      CHECK((bytes == cut(whole, shape, slice)));
    }
  }
}

TEST_CASE("the encodings that cannot be read are refused by name") {
  const auto store = ocdbt::open(golden("codecs"));
  const auto refusal = [&](const std::string& name) {
    return message_of<Refusal>([&] { zarr::open(*store, name); });
  };
  CHECK(refusal("transposed") == containing("the codec \"transpose\""));
  CHECK(refusal("gzip") == containing("the codec \"gzip\""));
  CHECK(refusal("big_endian") == containing("big-endian"));
}

}  // namespace
}  // namespace trainer::orbax
