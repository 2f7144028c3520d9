#include "records/token_ids.h"

#include <format>
#include <optional>
#include <utility>
#include <vector>

#include <trainer/api/error.h>

namespace trainer::data {
namespace {

/// Null if the record lacks it.
Record take_list(Record& record, std::string_view key, std::optional<size_t> size) {
  Record list = unpacked(take_value(record, key));
  if (!list.is_null() && !list.is_array()) {
    throw Refusal(std::format("\"{}\" must be a list of numbers, not {}", key, list.type_name()));
  }
  if (list.is_array() && size && list.size() != *size) {
    throw Refusal(std::format(R"("{}" has {} entries and "input_ids" has {}; they must be as many)",
                              key, list.size(), *size));
  }
  return list;
}

TokenId token_id_in(const Record& id, size_t place, int64_t vocab_size) {
  if (!id.is_number_integer() || id < 0) {
    throw Refusal(std::format(R"(entry {} of "input_ids" is no token id)", place));
  }
  if (std::cmp_greater_equal(id.get<uint64_t>(), vocab_size)) {
    throw Refusal(std::format(
        R"("input_ids" has the id {} at position {}, and the tokenizer has {} tokens; set )"
        "data.tokenizer to the one that made the ids",
        id.dump(), place, vocab_size));
  }
  return id.get<TokenId>();
}

/// As in `transformers`, a label stands at the place of its own token, and the model shifts it.
float weight_of_label(const Record& label, const Record& id, size_t place) {
  constexpr int ignored = -100;
  if (label != ignored && label != id) {
    throw Refusal(std::format(
        R"(entry {} of "labels" is neither -100 nor that of "input_ids"; give labels that are not )"
        "shifted, with the prompt and its answer in one list",
        place));
  }
  return label == ignored ? 0 : 1;
}

}  // namespace

Example take_token_ids(Record& record, int64_t vocab_size, float weight) {
  const Record ids = take_list(record, "input_ids", std::nullopt);
  const Record attended = take_list(record, "attention_mask", ids.size());
  std::vector<size_t> places;
  for (size_t place = 0; place < ids.size(); ++place) {
    if (attended.is_null() || as_weight(attended[place], R"(an entry of "attention_mask")") > 0) {
      places.push_back(place);
    }
  }
  Example example;
  for (const size_t place : places) {
    example.tokens.push_back(token_id_in(ids[place], place, vocab_size));
  }
  std::vector<float> weights(places.size(), weight);
  for (const std::string_view key : target_keys) {
    const Record list = take_list(record, key, ids.size());
    const std::string name = std::format("an entry of \"{}\"", key);
    for (size_t index = 0; !list.is_null() && index < places.size(); ++index) {
      const size_t place = places[index];
      weights[index] *= key == "labels" ? weight_of_label(list[place], ids[place], place)
                                        : as_weight(list[place], name);
    }
  }
  example.set_weights(std::move(weights));
  return example;
}

}  // namespace trainer::data
