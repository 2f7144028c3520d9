// Reads tokenizer.json and the JSON files beside it.
#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

#include <nlohmann/json.hpp>

#include <trainer/sdk/io/json.h>

namespace trainer::data::tokenizing {

using sdk::member;
using sdk::member_or;

/// Many short strings in one allocation.
class StringList {
 public:
  void push_back(std::string_view text) {
    bytes_ += text;
    ends_.push_back(static_cast<uint32_t>(bytes_.size()));
  }
  size_t size() const { return ends_.size() - 1; }
  std::string_view operator[](size_t index) const {
    return {bytes_.data() + ends_[index], ends_[index + 1] - ends_[index]};
  }

 private:
  std::string bytes_;
  std::vector<uint32_t> ends_{0};
};

/// `model.vocab` and `model.merges`, which as a tree would take most of the time of loading.
struct ModelTables {
  StringList spellings;
  std::vector<uint32_t> ids;
  /// Of a Unigram model, by id.
  std::vector<double> scores;
  /// The left and the right token of each merge in turn.
  StringList merged;
};

void refuse_lfs_pointer(std::string_view bytes, const std::filesystem::path& path);

/// UTF-8 with LF, however it was saved.
std::string read_tokenizer_file(const std::filesystem::path& path);

/// The object that `text` holds. With `tables`, those two members go there and stay empty.
nlohmann::json parse_json_object(std::string_view text, const std::filesystem::path& source,
                                 ModelTables* tables = nullptr);

/// The parts of a component of tokenizer.json in order: those in `list_key` for a Sequence.
std::vector<const nlohmann::json*> steps_of(const nlohmann::json& component,
                                            std::string_view list_key);

/// Throws a Refusal that names the component's `type` and `detail`.
[[noreturn]] void refuse_component(std::string_view kind, const nlohmann::json& component,
                                   std::string_view detail = {});

}  // namespace trainer::data::tokenizing
