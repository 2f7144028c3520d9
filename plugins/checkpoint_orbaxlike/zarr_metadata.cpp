#include <algorithm>
#include <array>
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

// In the order of DType.
constexpr std::array<std::string_view, 15> zarr2_types{
    "|b1", "|i1",           "<i2",         "<i4", "<i8",      "|u1", "<u2", "<u4",
    "<u8", "float8_e4m3fn", "float8_e5m2", "<f2", "bfloat16", "<f4", "<f8"};

std::string metadata_key(const std::string& name, bool is_zarr3) {
  return name + (is_zarr3 ? "/zarr.json" : "/.zarray");
}

[[noreturn]] void refuse_type(std::string_view type, std::string_view where) {
  throw Refusal(std::format(
      "{} has the type {:.100}, which this version cannot read; save it again in another type",
      where, type));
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

Shape parse_chunk_shape(const Json& list, const Shape& outer, std::string_view where) {
  Shape shape = parse_shape(list, 1, where);
  if (shape.size() != outer.size()) {
    damaged(where, std::format("chunks of {} do not fit {}", describe(shape), describe(outer)));
  }
  return shape;
}

std::string name_in(const Json& object) {
  return object.at("name").get<std::string>();
}

std::string setting_of(const Json& object, const char* name, const std::string& fallback) {
  return member_or(sdk::member(object, "configuration"), name, fallback);
}

Codecs parse_codecs(const Json& list, const Shape& chunk_shape, std::string_view where);

Sharding parse_sharding(const Json& codec, const Shape& chunk_shape, std::string_view where) {
  const Json& configuration = codec.at("configuration");
  const Shape inner_shape = parse_chunk_shape(configuration.at("chunk_shape"), chunk_shape, where);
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

Array parse_zarr3(const Json& metadata, std::string_view where) {
  if (metadata.at("zarr_format") != 3 || metadata.at("node_type") != "array") {
    damaged(where, "it does not describe a Zarr 3 array");
  }
  const auto type = metadata.at("data_type").get<std::string>();
  const std::optional<DType> dtype = dtype_named(type);
  if (!dtype) {
    refuse_type(type, where);
  }
  const Json& grid = metadata.at("chunk_grid");
  const Json& keys = metadata.at("chunk_key_encoding");
  const std::string separator = setting_of(keys, "separator", "/");
  if (name_in(grid) != "regular" || name_in(keys) != "default" || separator.size() != 1) {
    unsupported(where, std::format("a \"{:.100}\" grid with \"{:.100}\" chunk keys", name_in(grid),
                                   name_in(keys)));
  }
  if (!member_or(metadata, "storage_transformers", Json::array()).empty()) {
    unsupported(where, "storage transformers");
  }
  Array array{.dtype = *dtype,
              .shape = parse_shape(metadata.at("shape"), 0, where),
              .key_separator = separator.front(),
              .sparse = is_zero(metadata.at("fill_value"))};
  array.chunk_shape =
      parse_chunk_shape(grid.at("configuration").at("chunk_shape"), array.shape, where);
  array.codecs = parse_codecs(metadata.at("codecs"), array.chunk_shape, where);
  return array;
}

Array parse_zarr2(const Json& metadata, std::string_view where) {
  if (metadata.at("zarr_format") != 2) {
    damaged(where, "it does not describe a Zarr 2 array");
  }
  const auto type = metadata.at("dtype").get<std::string>();
  const auto* known = std::ranges::find(zarr2_types, type);
  if (known == zarr2_types.end()) {
    refuse_type(type, where);
  }
  if (const auto order = metadata.at("order").get<std::string>(); order != "C") {
    unsupported(where, std::format("the order \"{:.100}\"", order));
  }
  if (const Json filters = member_or(metadata, "filters", Json()); !filters.empty()) {
    unsupported(where, std::format("the filters {:.100}", filters.dump(-1, ' ', true)));
  }
  const auto separator = member_or<std::string>(metadata, "dimension_separator", ".");
  if (separator != "." && separator != "/") {
    damaged(where, "its dimension_separator is neither a dot nor a slash");
  }
  const Json fill = member_or(metadata, "fill_value", Json(0));
  Array array{.is_zarr3 = false,
              .dtype = static_cast<DType>(known - zarr2_types.begin()),
              .shape = parse_shape(metadata.at("shape"), 0, where),
              .key_separator = separator.front(),
              .sparse = is_zero(fill)};
  array.chunk_shape = parse_chunk_shape(metadata.at("chunks"), array.shape, where);
  if (const Json& compressor = metadata.at("compressor"); !compressor.is_null()) {
    if (const auto id = compressor.at("id").get<std::string>(); id != "zstd") {
      unsupported(where, std::format("the compressor \"{:.100}\"", id));
    }
    array.codecs.byte_codecs = {ByteCodec::zstd};
  }
  return array;
}

std::string zarr3_metadata(const Array& array, bool compressed) {
  const std::string zstd = std::format(
      R"({{"name":"zstd","configuration":{{"level":{},"checksum":false}}}},)", zstd_level);
  return std::format(
      R"({{"zarr_format":3,"node_type":"array","shape":{},"data_type":"{}",)"
      R"("fill_value":{},"chunk_key_encoding":{{"name":"default"}},)"
      R"("chunk_grid":{{"name":"regular","configuration":{{"chunk_shape":{}}}}},)"
      R"("codecs":[{{"name":"bytes","configuration":{{"endian":"little"}}}},{}{{"name":"crc32c"}}]}})",
      Json(array.shape).dump(), name_of(array.dtype), array.dtype == DType::boolean ? "false" : "0",
      Json(array.chunk_shape).dump(), compressed ? zstd : "");
}

std::string zarr2_metadata(const Array& array, bool compressed) {
  return std::format(
      R"({{"zarr_format":2,"shape":{},"chunks":{},"dtype":"{}","order":"C","fill_value":null,)"
      R"("filters":null,"dimension_separator":".","compressor":{}}})",
      Json(array.shape).dump(), Json(array.chunk_shape).dump(),
      zarr2_types.at(static_cast<size_t>(array.dtype)),
      compressed ? std::format(R"({{"id":"zstd","level":{}}})", zstd_level) : "null");
}

}  // namespace

std::string Array::chunk_key(const Shape& cell) const {
  std::string positions;
  for (const int64_t position : cell) {
    positions += key_separator + std::to_string(position);
  }
  if (is_zarr3) {
    return name + "/c" + positions;
  }
  return name + '/' + (cell.empty() ? "0" : positions.substr(1));
}

Array open(const StoreReader& store, const std::string& name, bool is_zarr3) {
  const Blob blob = store.at(metadata_key(name, is_zarr3));
  Array array = read_json(blob.read_all(largest_metadata), blob.where(), [&](const Json& json) {
    return is_zarr3 ? parse_zarr3(json, blob.where()) : parse_zarr2(json, blob.where());
  });
  array.name = name;
  array.where = blob.where();
  return array;
}

Array to_write(std::string name, DType dtype, Shape shape, Shape chunk_shape,
               const Variant& variant) {
  Array array{.name = std::move(name),
              .is_zarr3 = variant.use_zarr3,
              .dtype = dtype,
              .shape = std::move(shape),
              .chunk_shape = std::move(chunk_shape),
              .key_separator = variant.use_zarr3 ? '/' : '.'};
  if (variant.compressed) {
    array.codecs.byte_codecs.push_back(ByteCodec::zstd);
  }
  if (variant.use_zarr3) {
    array.codecs.byte_codecs.push_back(ByteCodec::crc32c);
  }
  return array;
}

void write_metadata(StoreWriter& store, const Array& array) {
  const bool compressed = array.codecs.has(ByteCodec::zstd);
  store.put(metadata_key(array.name, array.is_zarr3),
            array.is_zarr3 ? zarr3_metadata(array, compressed) : zarr2_metadata(array, compressed));
}

}  // namespace trainer::orbax::zarr
