#include "readers/json_record.h"

#include <algorithm>
#include <cstdint>
#include <unordered_map>
#include <utility>
#include <vector>

#include <nlohmann/json.hpp>

#include <trainer/sdk/io/json.h>

namespace trainer::data {
namespace {

/// Takes the parser's events. The library's own builder searches an ordered object for each new key
/// and copies its values when it grows, so its time rises with the square of their number.
class RecordBuilder {
 public:
  using Json = nlohmann::ordered_json;

  bool null() { return add(nullptr); }
  bool boolean(bool value) { return add(value); }
  bool number_integer(int64_t value) { return add(value); }
  bool number_unsigned(uint64_t value) { return add(value); }
  bool number_float(double value, const std::string& /*text*/) { return add(value); }
  bool string(std::string& value) { return add(value); }
  bool binary(Json::binary_t& /*value*/) { return false; }
  bool key(std::string& value) { return add(value); }
  bool start_object(size_t /*size*/) { return open(); }
  bool start_array(size_t /*size*/) { return open(); }

  bool end_array() {
    const auto first = values_.begin() + starts_.back();
    return close(Json::array_t(std::move_iterator(first), std::move_iterator(values_.end())));
  }

  bool end_object() {
    constexpr size_t most_searched = 16;
    const size_t size = (values_.size() - starts_.back()) / 2;
    Json::object_t members;
    members.reserve(size);
    std::unordered_map<std::string_view, Json*> by_key;
    // Of a repeated key, the first place and the last value count, as in Python.
    for (size_t index = starts_.back(); index < values_.size(); index += 2) {
      const auto& name = values_[index].get_ref<const std::string&>();
      Json* value = size <= most_searched ? &members[name] : by_key[name];
      if (value == nullptr) {
        value = by_key[name] = &members.emplace_back(name, nullptr).second;
      }
      *value = std::move(values_[index + 1]);
    }
    return close(std::move(members));
  }

  static bool parse_error(size_t bytes_read, const std::string& /*token*/,
                          const Json::exception& error) {
    constexpr int number_overflow = 406;
    if (error.id == number_overflow) {
      throw Refusal("a number is too large");
    }
    const std::string_view what = error.what();
    const size_t dash = what.find(" - ");
    const std::string_view cause = what.substr(dash == std::string_view::npos ? 0 : dash + 3);
    throw JsonSyntaxError(std::string(cause.substr(0, cause.find("; last read"))),
                          std::max<size_t>(bytes_read, 1) - 1);
  }

  Json finish() { return std::move(values_.back()); }

 private:
  bool add(Json value) {
    values_.push_back(std::move(value));
    return true;
  }

  bool open() {
    // Whoever copies or prints a record recurses.
    if (constexpr size_t deepest = 64; starts_.size() == deepest) {
      throw Refusal("its JSON is nested more than 64 deep");
    }
    starts_.push_back(values_.size());
    return true;
  }

  bool close(Json whole) {
    values_.resize(starts_.back());
    starts_.pop_back();
    return add(std::move(whole));
  }

  /// The items, and the keys and values, of all that is open.
  std::vector<Json> values_;
  std::vector<size_t> starts_;
};

}  // namespace

nlohmann::ordered_json parse_record(std::string_view text) {
  if (constexpr size_t always_affordable = 1U << 20U; text.size() > always_affordable) {
    try {
      sdk::survey_json(text, "the record");
    } catch (const Damage& damage) {
      throw Refusal(damage.what());
    }
  }
  RecordBuilder builder;
  nlohmann::ordered_json::sax_parse(text, &builder);
  return builder.finish();
}

}  // namespace trainer::data
