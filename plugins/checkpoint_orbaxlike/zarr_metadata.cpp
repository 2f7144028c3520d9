#include <algorithm>
#include <cmath>
#include <format>
#include <utility>

#include "json.h"
#include "zarr.h"

namespace trainer::orbax::zarr {
namespace {

constexpr size_t largest_metadata = size_t{1} << 20U;
constexpr size_t most_axes = 32;
constexpr int64_t most_elements = int64_t{1} << 44U;
constexpr size_t most_codecs = 8;

std::string metadata_key(const std::string& name) {
  return name + "/zarr.json";
}

Shape parse_shape(const Json& list, int64_t least, std::string_view where) {
  if (!list.is_array() || list.size() > most_axes) {
    damaged(where, std::format("a shape is not a list of at most {} numbers", most_axes));
  }
  Shape shape;
  int64_t elements = 1;
  for (const Json& item : list) {
    const int64_t extent = item.is_number_integer() ? item.get<int64_t>() : -1;
    if (extent < least || extent > most_elements / elements) {
      damaged(where, std::format("the shape {:.100} is not valid, or has more than {} elements",
                                 list.dump(), most_elements));
    }
    elements *= std::max<int64_t>(extent, 1);
    shape.push_back(extent);
  }
  return shape;
}

Shape parse_chunk_shape(const Json& configuration, const Shape& outer, std::string_view where) {
  Shape shape = parse_shape(configuration.at("chunk_shape"), 1, where);
  if (shape.size() != outer.size()) {
    damaged(where, std::format("chunks of {} do not fit {}", describe(shape), describe(outer)));
  }
  return shape;
}

std::string name_in(const Json& object) {
  return object.at("name").get<std::string>();
}

std::string setting_of(const Json& object, const char* name, const std::string& fallback) {
  const auto configuration = object.find("configuration");
  return configuration == object.end() ? fallback : field_or(*configuration, name, fallback);
}

Codecs parse_codecs(const Json& list, const Shape& chunk_shape, std::string_view where);

Sharding parse_sharding(const Json& codec, const Shape& chunk_shape, std::string_view where) {
  const Json& configuration = codec.at("configuration");
  const Shape inner_shape = parse_chunk_shape(configuration, chunk_shape, where);
  for (size_t axis = 0; axis < chunk_shape.size(); ++axis) {
    if (chunk_shape[axis] % inner_shape[axis] != 0) {
      damaged(where, std::format("inner chunks of {} do not divide {}", describe(inner_shape),
                                 describe(chunk_shape)));
    }
  }
  const Codecs index = parse_codecs(configuration.at("index_codecs"), {}, where);
  const bool has_crc = index.byte_codecs == std::vector{ByteCodec::crc32c};
  if (index.sharding || (!has_crc && !index.byte_codecs.empty())) {
    unsupported(where, "a shard index with other codecs than bytes and crc32c");
  }
  return {.inner_shape = inner_shape,
          .inner_codecs = parse_codecs(configuration.at("codecs"), inner_shape, where),
          .index_has_crc = has_crc,
          .index_at_start = setting_of(codec, "index_location", "end") == "start"};
}

Codecs parse_codecs(const Json& list, const Shape& chunk_shape, std::string_view where) {
  if (!list.is_array() || list.empty() || list.size() > most_codecs) {
    damaged(where, std::format("its codecs are not a list of 1 to {}", most_codecs));
  }
  Codecs codecs;
  for (const Json& codec : list) {
    const std::string name = name_in(codec);
    const bool first = &codec == &list.front();
    if (first && name == "bytes") {
      if (setting_of(codec, "endian", "little") != "little") {
        unsupported(where, "big-endian elements");
      }
    } else if (first && name == "sharding_indexed") {
      codecs.sharding = std::make_shared<Sharding>(parse_sharding(codec, chunk_shape, where));
    } else if (!first && (name == "zstd" || name == "crc32c")) {
      codecs.byte_codecs.push_back(name == "zstd" ? ByteCodec::zstd : ByteCodec::crc32c);
    } else {
      unsupported(where, std::format("the codec \"{:.100}\"", name));
    }
  }
  return codecs;
}

bool is_zero(const Json& fill) {
  return fill == false || (fill.is_number() && fill == 0 && !std::signbit(fill.get<double>()));
}

Array parse_array(const Json& metadata, std::string_view where) {
  if (metadata.at("zarr_format") != 3 || metadata.at("node_type") != "array") {
    damaged(where, "it does not describe a Zarr 3 array");
  }
  const auto type = metadata.at("data_type").get<std::string>();
  const std::optional<DType> dtype = dtype_named(type);
  if (!dtype) {
    throw Refusal(
        std::format("{} has the type {:.100}, which this version cannot read; save it "
                    "again in another type",
                    where, type));
  }
  const Json& grid = metadata.at("chunk_grid");
  const Json& keys = metadata.at("chunk_key_encoding");
  const std::string separator = setting_of(keys, "separator", "/");
  if (name_in(grid) != "regular" || name_in(keys) != "default" || separator.size() != 1) {
    unsupported(where, std::format("a \"{:.100}\" grid with \"{:.100}\" chunk keys", name_in(grid),
                                   name_in(keys)));
  }
  if (!field_or(metadata, "storage_transformers", Json::array()).empty()) {
    unsupported(where, "storage transformers");
  }
  Array array{.dtype = *dtype,
              .shape = parse_shape(metadata.at("shape"), 0, where),
              .key_separator = separator.front(),
              .sparse = is_zero(metadata.at("fill_value"))};
  array.chunk_shape = parse_chunk_shape(grid.at("configuration"), array.shape, where);
  array.codecs = parse_codecs(metadata.at("codecs"), array.chunk_shape, where);
  return array;
}

}  // namespace

std::string Array::chunk_key(const Shape& cell) const {
  std::string key = name + "/c";
  for (const int64_t position : cell) {
    key += key_separator + std::to_string(position);
  }
  return key;
}

Array open(const StoreReader& store, const std::string& name) {
  const Blob blob = store.at(metadata_key(name));
  Array array = read_json(blob.read_all(largest_metadata), blob.where(),
                          [&](const Json& json) { return parse_array(json, blob.where()); });
  array.name = name;
  return array;
}

void write_metadata(StoreWriter& store, const Array& array) {
  store.put(
      metadata_key(array.name),
      std::format(R"({{"zarr_format":3,"node_type":"array","shape":{},"data_type":"{}",)"
                  R"("fill_value":{},"chunk_key_encoding":{{"name":"default"}},)"
                  R"("chunk_grid":{{"name":"regular","configuration":{{"chunk_shape":{}}}}},)"
                  R"("codecs":[{{"name":"bytes","configuration":{{"endian":"little"}}}},)"
                  R"({{"name":"crc32c"}}]}})",
                  Json(array.shape).dump(), name_of(array.dtype),
                  array.dtype == DType::boolean ? "false" : "0", Json(array.chunk_shape).dump()));
}

}  // namespace trainer::orbax::zarr
