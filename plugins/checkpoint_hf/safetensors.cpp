#include "safetensors.h"

#include <algorithm>
#include <array>
#include <format>
#include <functional>
#include <string_view>
#include <utility>

#include <trainer/sdk/checkpoint/box.h>
#include <trainer/sdk/io/json.h>

#include "model_folder.h"

namespace trainer::hf {
namespace {

constexpr const char* metadata_key = "__metadata__";

struct TypeName {
  std::string_view name;
  DType dtype;
};

constexpr std::array<TypeName, 15> type_names{{{"BOOL", DType::boolean},
                                               {"I8", DType::int8},
                                               {"I16", DType::int16},
                                               {"I32", DType::int32},
                                               {"I64", DType::int64},
                                               {"U8", DType::uint8},
                                               {"U16", DType::uint16},
                                               {"U32", DType::uint32},
                                               {"U64", DType::uint64},
                                               {"F8_E4M3", DType::float8_e4m3fn},
                                               {"F8_E5M2", DType::float8_e5m2},
                                               {"F16", DType::float16},
                                               {"BF16", DType::bfloat16},
                                               {"F32", DType::float32},
                                               {"F64", DType::float64}}};

/// This limit keeps products and sums of sizes from overflowing.
constexpr double largest_count = 0x1p56;

Shape counts_in(const Json& entry, const char* key, const std::string& where) {
  constexpr size_t most_axes = 32;
  const Json& list = member(entry, key);
  const auto is_count = [](const Json& one) {
    return one.is_number_unsigned() && one.get<double>() < largest_count;
  };
  if (!list.is_array() || list.size() > most_axes ||
      !std::all_of(list.begin(), list.end(), is_count)) {
    sdk::damaged(where, std::format("its {} is not a short list of counts", key));
  }
  return list.get<Shape>();
}

/// The offset counts from the end of the header.
PlacedTensor tensor_from(const std::string& name, const Json& entry, const std::string& file) {
  constexpr size_t longest_shown = 200;
  const std::string where = std::format("the tensor {} in {}", name.substr(0, longest_shown), file);
  const Json& type = member(entry, "dtype");
  if (!type.is_string()) {
    sdk::damaged(where, "it has no dtype");
  }
  const auto type_name = type.get<std::string>();
  const auto* known = std::ranges::find(type_names, type_name, &TypeName::name);
  if (known == type_names.end()) {
    throw Refusal(std::format("{} has the dtype {}, which cannot be read; use unquantised weights",
                              where, type_name.substr(0, longest_shown)));
  }
  StoredArray array{{name}, known->dtype, counts_in(entry, "shape", where)};
  double bound = 1;
  for (const int64_t extent : array.shape) {
    bound *= static_cast<double>(std::max<int64_t>(extent, 1));
  }
  const Shape range = counts_in(entry, "data_offsets", where);
  if (bound >= largest_count || range.size() != 2 ||
      std::cmp_not_equal(range[1] - range[0], sdk::size_of(array))) {
    sdk::damaged(where, std::format("its data_offsets {} do not hold {} {}", describe(range),
                                    type_name, describe(array.shape)));
  }
  return {std::move(array), static_cast<uint64_t>(range[0])};
}

size_t members_within(const Json& json) {
  size_t count = json.is_object() ? json.size() : 0;
  if (json.is_structured()) {
    for (const Json& inner : json) {
      count += members_within(inner);
    }
  }
  return count;
}

std::vector<PlacedTensor> tensors_in(const std::string& text, const std::string& where) {
  return sdk::interpret_json<Json>(text, where, [&](const Json& header) {
    if (!header.is_object()) {
      sdk::damaged(where, "its header is no JSON object");
    }
    if (members_within(header) != sdk::survey_json(text, where)) {
      sdk::damaged(where, "its header has a name twice");
    }
    std::vector<PlacedTensor> tensors;
    for (const auto& [name, entry] : header.items()) {
      if (name != metadata_key) {
        tensors.push_back(tensor_from(name, entry, where));
      } else if (!entry.is_null() &&
                 !(entry.is_object() &&
                   std::all_of(entry.begin(), entry.end(), std::mem_fn(&Json::is_string)))) {
        sdk::damaged(where, "its __metadata__ is not a table of strings");
      }
    }
    return tensors;
  });
}

}  // namespace

std::vector<PlacedTensor> read_header(const sdk::File& file) {
  constexpr uint64_t longest_header = 100'000'000;
  const std::string where = file.path().string();
  const uint64_t size = file.size();
  uint64_t length = 0;
  if (size < sizeof(length)) {
    sdk::damaged(where, "it is too short to hold a header; download or copy it again");
  }
  file.read_at(0, std::as_writable_bytes(std::span(&length, 1)));
  if (length > std::min(longest_header, size - sizeof(length))) {
    sdk::damaged(where, std::format("it has {} bytes, and claims a header of {}; at most {} can be",
                                    size, length, longest_header));
  }
  std::vector<PlacedTensor> tensors = tensors_in(file.read_at(sizeof(length), length), where);
  std::ranges::sort(tensors, {}, [](const PlacedTensor& tensor) {
    return std::pair(tensor.offset, sdk::size_of(tensor.array));
  });
  const uint64_t first = sizeof(length) + length;
  uint64_t end = first;
  for (PlacedTensor& tensor : tensors) {
    tensor.offset += first;
    const std::string& name = tensor.array.path.front();
    if (tensor.offset != end) {
      sdk::damaged(where, tensor.offset < end ? std::format("{} overlaps another tensor", name)
                                              : std::format("there is a gap before {}", name));
    }
    end += sdk::size_of(tensor.array);
    if (end > size) {
      sdk::damaged(where, std::format("it ends within {}; download or copy it again", name));
    }
  }
  if (end != size) {
    sdk::damaged(where, std::format("{} bytes follow its last tensor", size - end));
  }
  return tensors;
}

std::string header_for(std::span<const StoredArray> arrays) {
  Json header{{metadata_key, {{"format", "pt"}}}};
  uint64_t offset = 0;
  for (const StoredArray& array : arrays) {
    header[array.path.front()] = {
        {"dtype", std::ranges::find(type_names, array.dtype, &TypeName::dtype)->name},
        {"shape", array.shape},
        {"data_offsets", {offset, offset + sdk::size_of(array)}}};
    offset += sdk::size_of(array);
  }
  // Readers that map the file want the elements aligned.
  constexpr size_t alignment = 8;
  std::string text = header.dump();
  text.append((alignment - (text.size() % alignment)) % alignment, ' ');
  std::string bytes;
  sdk::put_fixed<uint64_t>(bytes, text.size());
  return bytes + text;
}

}  // namespace trainer::hf
