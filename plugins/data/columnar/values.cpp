#include "columnar/values.h"

#include <array>
#include <charconv>
#include <cmath>
#include <format>
#include <utility>

#include <arrow/array.h>
#include <arrow/extension_type.h>
#include <arrow/scalar.h>
#include <arrow/util/float16.h>
#include <nlohmann/json.hpp>

#include <trainer/api/error.h>
#include <trainer/sdk/io/json.h>
#include <trainer/sdk/io/text.h>

#include "columnar/batches.h"

namespace trainer::data {
namespace {

using Json = nlohmann::ordered_json;

/// pandas stores a missing number as NaN.
Json of_float(double number) {
  return std::isnan(number) ? Json() : Json(number);
}

/// By way of its shortest decimal, so that 0.1 stays 0.1.
Json of_float(float number) {
  std::array<char, 32> digits{};
  double widened = number;
  std::from_chars(digits.data(), std::to_chars(digits.begin(), digits.end(), number).ptr, widened);
  return of_float(widened);
}

/// Serves one row. A few bytes of a file can stand for a huge value, so it counts what it makes.
class RowConverter {
 public:
  Json value(const arrow::Array& array, int64_t index) {
    constexpr int deepest = 64;
    constexpr size_t least_size = 8;
    spend(least_size);
    if (++depth_ > deepest) {
      throw Refusal("its values are nested more than 64 deep");
    }
    Json result = array.IsNull(index) ? Json() : present_value(array, index);
    --depth_;
    return result;
  }

 private:
  template <class Array>
  static auto at(const arrow::Array& array, int64_t index) {
    return static_cast<const Array&>(array).GetView(index);
  }

  void spend(size_t bytes) {
    spent_ += bytes;
    if (spent_ > longest_record) {
      throw Refusal(std::format("it has over {} MiB; divide it", longest_record >> 20U));
    }
  }

  Json present_value(const arrow::Array& array, int64_t index) {
    using Type = arrow::Type;
    switch (array.type_id()) {
      case Type::BOOL:
        return at<arrow::BooleanArray>(array, index);
      case Type::INT8:
        return at<arrow::Int8Array>(array, index);
      case Type::INT16:
        return at<arrow::Int16Array>(array, index);
      case Type::INT32:
        return at<arrow::Int32Array>(array, index);
      case Type::INT64:
        return at<arrow::Int64Array>(array, index);
      case Type::UINT8:
        return at<arrow::UInt8Array>(array, index);
      case Type::UINT16:
        return at<arrow::UInt16Array>(array, index);
      case Type::UINT32:
        return at<arrow::UInt32Array>(array, index);
      case Type::UINT64:
        return at<arrow::UInt64Array>(array, index);
      case Type::HALF_FLOAT:
        return of_float(
            arrow::util::Float16::FromBits(at<arrow::HalfFloatArray>(array, index)).ToDouble());
      case Type::FLOAT:
        return of_float(at<arrow::FloatArray>(array, index));
      case Type::DOUBLE:
        return of_float(at<arrow::DoubleArray>(array, index));
      // Some writers do not mark their text as such.
      case Type::STRING:
      case Type::BINARY:
        return text(at<arrow::BinaryArray>(array, index));
      case Type::LARGE_STRING:
      case Type::LARGE_BINARY:
        return text(at<arrow::LargeBinaryArray>(array, index));
      case Type::STRING_VIEW:
      case Type::BINARY_VIEW:
        return text(at<arrow::BinaryViewArray>(array, index));
      case Type::LIST:
        return list<arrow::ListArray>(array, index);
      case Type::LARGE_LIST:
        return list<arrow::LargeListArray>(array, index);
      case Type::LIST_VIEW:
        return list<arrow::ListViewArray>(array, index);
      case Type::LARGE_LIST_VIEW:
        return list<arrow::LargeListViewArray>(array, index);
      case Type::FIXED_SIZE_LIST:
        return list<arrow::FixedSizeListArray>(array, index);
      case Type::STRUCT:
        return object(static_cast<const arrow::StructArray&>(array), index);
      case Type::MAP:
        return object(static_cast<const arrow::MapArray&>(array), index);
      case Type::DICTIONARY: {
        const auto& coded = static_cast<const arrow::DictionaryArray&>(array);
        return value(*coded.dictionary(), coded.GetValueIndex(index));
      }
      case Type::EXTENSION:
        return extension(static_cast<const arrow::ExtensionArray&>(array), index);
      // Dates, times and decimals, which JSON would hold as strings.
      default:
        return text(checked(array.GetScalar(index))->ToString());
    }
  }

  Json text(std::string_view bytes) {
    spend(bytes.size());
    if (!sdk::find_invalid_utf8(bytes)) {
      return bytes;
    }
    if (is_within_list_) {
      throw Refusal("a list has a value that is not text in UTF-8; correct or remove it");
    }
    // An image may be called "label" or "input". It is refused only if the record's shape needs it.
    return Json::binary({});
  }

  template <class List>
  Json list(const arrow::Array& array, int64_t index) {
    const auto& lists = static_cast<const List&>(array);
    const int64_t first = lists.value_offset(index);
    const bool was_within_list = std::exchange(is_within_list_, true);
    Json items = Json::array();
    for (int64_t item = 0; item < lists.value_length(index); ++item) {
      items.push_back(value(*lists.values(), first + item));
    }
    is_within_list_ = was_within_list;
    return items;
  }

  Json object(const arrow::StructArray& structs, int64_t index) {
    Json::object_t members;
    members.reserve(structs.num_fields());
    for (int field = 0; field < structs.num_fields(); ++field) {
      const std::string& key = structs.struct_type()->field(field)->name();
      spend(key.size());
      members.emplace_back(key, value(*structs.field(field), index));
    }
    return Json(std::move(members));
  }

  Json object(const arrow::MapArray& maps, int64_t index) {
    const int64_t first = maps.value_offset(index);
    Json::object_t members;
    for (int64_t item = first; item < first + maps.value_length(index); ++item) {
      const Json key = value(*maps.keys(), item);
      members.emplace_back(key.is_string() ? key.get<std::string>() : key.dump(),
                           value(*maps.items(), item));
    }
    return Json(std::move(members));
  }

  Json extension(const arrow::ExtensionArray& array, int64_t index) {
    Json stored = value(*array.storage(), index);
    if (array.extension_type()->extension_name() != "arrow.json" || !stored.is_string()) {
      return stored;
    }
    try {
      return sdk::interpret_json<Json>(stored.get_ref<const std::string&>(), "a value in JSON",
                                       [](Json parsed) { return parsed; });
    } catch (const Damage& damage) {
      throw Refusal(damage.what());
    }
  }

  size_t spent_ = 0;
  int depth_ = 0;
  bool is_within_list_ = false;
};

}  // namespace

nlohmann::ordered_json record_at(const arrow::StructArray& rows, int64_t row) {
  return RowConverter().value(rows, row);
}

}  // namespace trainer::data
