#include "json_file.h"

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <format>
#include <utility>

#include <trainer/api/error.h>
#include <trainer/sdk/io/file.h>
#include <trainer/sdk/io/text.h>

namespace trainer::data::tokenizing {
namespace {

using nlohmann::json;

constexpr size_t most_file_bytes = size_t{128} << 20;
constexpr size_t most_json_depth = 64;
constexpr size_t most_json_values = 4'000'000;
constexpr uint64_t most_token_ids = 1 << 24;
constexpr size_t most_component_steps = 16;

/// What `tokenizers` reads: it rounds the digits, and then again when it scales them. The last bit
/// decides between ways to split a word that have the same tokens in another order.
double score_as_tokenizers_reads(const std::string& text) {
  const size_t end = std::min(text.find_first_of("eE"), text.size());
  double exponent = end < text.size() ? std::strtod(&text[end + 1], nullptr) : 0;
  uint64_t digits = 0;
  bool is_fraction = false;
  for (const char digit : std::string_view(text).substr(0, end)) {
    is_fraction = is_fraction || digit == '.';
    if (digit >= '0' && digits <= (UINT64_MAX - (digit - '0')) / 10) {
      digits = digits * 10 + (digit - '0');
      exponent -= is_fraction ? 1 : 0;
    } else if (digit >= '0' && !is_fraction) {
      ++exponent;
    }
  }
  const double scale = std::pow(10.0, std::min(std::abs(exponent), 308.0));
  const double size =
      exponent < 0 ? static_cast<double>(digits) / scale : static_cast<double>(digits) * scale;
  return text.starts_with('-') ? -size : size;
}

/// Takes the parser's events.
class TreeBuilder {
 public:
  TreeBuilder(json& root, ModelTables* tables) : root_(root), tables_(tables) {}

  bool null() { return add(nullptr); }
  bool boolean(bool value) { return add(value); }
  bool number_integer(int64_t value) {
    return table_ == Table::score ? add_score(static_cast<double>(value)) : add(value);
  }
  bool number_float(double value, const std::string& text) {
    return table_ == Table::score ? add_score(score_as_tokenizers_reads(text)) : add(value);
  }
  bool binary(json::binary_t& /*value*/) { return add(nullptr); }

  bool number_unsigned(uint64_t value) {
    if (table_ != Table::vocabulary) {
      return table_ == Table::score ? add_score(static_cast<double>(value)) : add(value);
    }
    if (value >= most_token_ids) {
      throw Refusal(std::format("the id {} is beyond the limit of {}", value, most_token_ids - 1));
    }
    tables_->ids.push_back(static_cast<uint32_t>(value));
    return true;
  }

  bool string(std::string& text) {
    if (table_ == Table::pair) {
      tables_->merged.push_back(text);
    } else if (table_ == Table::token) {
      tables_->spellings.push_back(text);
      table_ = Table::score;
    } else if (table_ != Table::merges) {
      add(text);
    } else if (!text.starts_with("#version")) {
      if (std::ranges::count(text, ' ') != 1) {
        refuse_table();
      }
      tables_->merged.push_back(std::string_view(text).substr(0, text.find(' ')));
      tables_->merged.push_back(std::string_view(text).substr(text.find(' ') + 1));
    }
    return true;
  }

  bool key(std::string& text) {
    if (table_ == Table::vocabulary) {
      tables_->spellings.push_back(text);
    } else {
      key_ = text;
    }
    return true;
  }

  bool start_object(size_t /*size*/) { return open(json::object(), "vocab", Table::vocabulary); }
  bool end_object() { return close(); }

  bool start_array(size_t /*size*/) {
    if (table_ == Table::scored_tokens) {
      table_ = Table::token;
      return true;
    }
    if (table_ != Table::merges) {
      return key_ == "vocab" ? open(json::array(), "vocab", Table::scored_tokens)
                             : open(json::array(), "merges", Table::merges);
    }
    table_ = Table::pair;
    pair_start_ = tables_->merged.size();
    return true;
  }

  bool end_array() {
    if (table_ == Table::token || table_ == Table::score) {
      refuse_table();
    }
    if (table_ == Table::end_of_entry) {
      table_ = Table::scored_tokens;
      return true;
    }
    if (table_ != Table::pair) {
      return close();
    }
    if (tables_->merged.size() != pair_start_ + 2) {
      refuse_table();
    }
    table_ = Table::merges;
    return true;
  }

  static bool parse_error(size_t /*offset*/, const std::string& /*token*/,
                          const json::exception& error) {
    const std::string_view what = error.what();
    throw Refusal(std::string(what.substr(what.find("] ") + 2, 200)));
  }

 private:
  /// The last three are the places within an entry of `scored_tokens`.
  enum class Table { none, vocabulary, merges, pair, scored_tokens, token, score, end_of_entry };

  [[noreturn]] void refuse_table() const {
    throw Refusal(table_ == Table::vocabulary ? "model.vocab has an entry that is no id"
                  : table_ == Table::merges || table_ == Table::pair
                      ? "model.merges has an entry that is no pair of tokens"
                      : "model.vocab has an entry that is no token with a score");
  }

  bool add_score(double score) {
    if (tables_->scores.size() == most_token_ids) {
      throw Refusal(std::format("it has more than {} tokens", most_token_ids));
    }
    tables_->ids.push_back(static_cast<uint32_t>(tables_->scores.size()));
    tables_->scores.push_back(score);
    table_ = Table::end_of_entry;
    return true;
  }

  json& place(json value) {
    if (table_ != Table::none) {
      refuse_table();
    }
    if (++values_ > most_json_values) {
      throw Refusal(std::format("it has more than {} values", most_json_values));
    }
    if (open_.empty()) {
      return root_ = std::move(value);
    }
    json& parent = *open_.back();
    return parent.is_array() ? parent.emplace_back(std::move(value))
                             : parent[key_] = std::move(value);
  }

  bool add(json value) {
    place(std::move(value));
    return true;
  }

  bool open(json container, std::string_view table_key, Table table) {
    if (open_.size() == most_json_depth) {
      throw Refusal(std::format("it nests deeper than {}", most_json_depth));
    }
    const bool is_table = tables_ != nullptr && open_.size() == 2 && key_ == table_key &&
                          open_.back() == &member(root_, "model");
    open_.push_back(&place(std::move(container)));
    table_ = is_table ? table : Table::none;
    return true;
  }

  bool close() {
    open_.pop_back();
    table_ = Table::none;
    return true;
  }

  json& root_;
  ModelTables* tables_;
  std::vector<json*> open_;
  std::string key_;
  Table table_ = Table::none;
  size_t pair_start_ = 0;
  size_t values_ = 0;
};

}  // namespace

void refuse_lfs_pointer(std::string_view bytes, const std::filesystem::path& path) {
  if (bytes.starts_with("version https://git-lfs")) {
    throw Refusal(path.string() + " is only a Git LFS pointer; run `git lfs pull` in its folder");
  }
}

std::string read_tokenizer_file(const std::filesystem::path& path) {
  std::string bytes = sdk::read_file(path, most_file_bytes);
  if (std::optional<std::string> clean = sdk::normalize_text(bytes, path.string())) {
    bytes = std::move(*clean);
  }
  refuse_lfs_pointer(bytes, path);
  return bytes;
}

json parse_json_object(std::string_view text, const std::filesystem::path& source,
                       ModelTables* tables) {
  try {
    json root;
    TreeBuilder builder(root, tables);
    json::sax_parse(text, &builder);
    if (!root.is_object()) {
      throw Refusal("it holds no JSON object");
    }
    return root;
  } catch (const Refusal& refusal) {
    throw Refusal(
        std::format("{} cannot be read: {}; get the file again", source.string(), refusal.what()));
  }
}

std::vector<const json*> steps_of(const json& component, std::string_view list_key) {
  if (component.is_null()) {
    return {};
  }
  if (member(component, "type") != "Sequence") {
    return {&component};
  }
  std::vector<const json*> steps;
  for (const json& part : component.at(list_key)) {
    std::ranges::copy(steps_of(part, list_key), std::back_inserter(steps));
    if (steps.size() > most_component_steps) {
      throw Refusal(std::format("it has more than {} {}", most_component_steps, list_key));
    }
  }
  return steps;
}

void refuse_component(std::string_view kind, const json& component, std::string_view detail) {
  throw Refusal(
      std::format("the {} {:.60}{}{} is not supported; tokenize with another tool, and train on "
                  "the token files",
                  kind, member_or<std::string>(component, "type", "of no type"),
                  detail.empty() ? "" : " ", detail));
}

}  // namespace trainer::data::tokenizing
