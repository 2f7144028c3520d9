// Reading what Orbax and TensorStore wrote.
#include <cstdio>
#include <map>
#include <numeric>

#include <nlohmann/json.hpp>

#include "ocdbt.h"
#include "samples.h"
#include "zarr.h"

namespace trainer::orbax {
namespace {

using namespace testing;
using nlohmann::json;

std::string sha256(std::string_view bytes) {
  const ScratchFolder scratch;
  const std::string command = "sha256sum < '" + scratch.write("leaf", bytes).string() + "'";
  FILE* output = ::popen(command.c_str(), "r");  // NOLINT(bugprone-command-processor)
  REQUIRE(output != nullptr);
  std::string digits(64, '\0');
  digits.resize(std::fread(digits.data(), 1, digits.size(), output));
  REQUIRE(::pclose(output) == 0);
  return digits;
}

json summary(std::string_view dtype, const json& shape, std::string_view bytes) {
  return {{"dtype", dtype}, {"shape", shape}, {"sha256", sha256(bytes)}};
}

template <class T>
json summary_of_number(std::string_view dtype, T number) {
  return summary(dtype, Shape{}, {reinterpret_cast<const char*>(&number), sizeof(number)});
}

/// In the form of the expected.json files.
json summary_of(CheckpointReader& reader) {
  json leaves;
  for (const auto& [path, dtype, shape] : reader.arrays()) {
    leaves[describe(path)] = summary(name_of(dtype), shape, read_array(reader, path));
  }
  for (const auto& [path, value] : reader.scalars()) {
    leaves[describe(path)] = value.holds<bool>()      ? summary_of_number("bool", value.boolean())
                             : value.holds<int64_t>() ? summary_of_number("int64", value.integer())
                             : value.holds<double>()  ? summary_of_number("float64", value.real())
                                                      : summary("string", nullptr, value.string());
  }
  return leaves;
}

TEST_CASE("C10 checkpoints of stock Orbax have the hashes taken before saving, on any mesh") {
  const Loaded<Checkpointer> orbax("orbax");
  const std::map<std::string, std::string> steps{
      {"ocdbt_zarr3", "10"}, {"sharded_4dev", "200"}, {"two_process", "50"}, {"awkward", "0"}};
  for (const auto& sample : steps) {
    INFO(sample.first);
    json expected = json::parse(contents_of(fixture("orbax/" + sample.first + ".expected.json")));
    std::erase_if(expected.get_ref<json::object_t&>(),
                  [](const auto& leaf) { return leaf.second.at("sha256").is_null(); });
    const auto reader = orbax->open(golden(sample.first) / sample.second);
    REQUIRE(reader != nullptr);
    CHECK(json::diff(expected, summary_of(*reader)).dump() == "[]");
  }
}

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

TEST_CASE("the other variants of Orbax are refused by name") {
  const Loaded<Checkpointer> orbax("orbax");
  const auto refusal = [&](std::string_view step) {
    return message_of<Refusal>([&] { orbax->open(golden(step)); });
  };
  CHECK(refusal("deep_btree/3") == containing("uses Zarr 2 with OCDBT"));
  CHECK(refusal("plain_zarr2/10") == containing("uses Zarr 2 without OCDBT"));
  CHECK(refusal("plain_zarr3/10") == containing("uses Zarr 3 without OCDBT"));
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
