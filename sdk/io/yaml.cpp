#include <algorithm>
#include <charconv>
#include <format>
#include <limits>
#include <optional>

#include <yaml-cpp/yaml.h>

#include <trainer/api/error.h>
#include <trainer/sdk/io/file.h>
#include <trainer/sdk/io/spelling.h>
#include <trainer/sdk/io/text.h>
#include <trainer/sdk/io/yaml.h>

namespace trainer::sdk {
namespace {

constexpr size_t largest_yaml = 1U << 20U;
// Aliases can make a small file unfold without end.
constexpr int deepest_yaml = 32;
constexpr size_t most_unfolded_bytes = 64U << 20U;

template <class Number>
std::optional<Number> whole_number(std::string_view text) {
  Number number{};
  const auto [end, failure] = std::from_chars(text.begin(), text.end(), number);
  return failure == std::errc() && end == text.end() ? std::optional(number) : std::nullopt;
}

Value typed_scalar(const YAML::Node& node) {
  const std::string& text = node.Scalar();
  if (node.Tag() == "!" || node.Tag().ends_with(":str")) {
    return text;
  }
  std::string word = lower_case(text);
  if (word == "true" || word == "yes" || word == "on") {
    return true;
  }
  if (word == "false" || word == "no" || word == "off") {
    return false;
  }
  if (word == ".inf" || word == "-.inf") {
    return std::numeric_limits<double>::infinity() * (word == ".inf" ? 1 : -1);
  }
  if (word.find_first_of("+-.0123456789") == 0) {
    std::erase(word, '_');
    const std::string_view digits = std::string_view(word).substr(word.starts_with('+') ? 1 : 0);
    if (const auto integer = whole_number<int64_t>(digits)) {
      return *integer;
    }
    if (const auto real = whole_number<double>(digits)) {
      return *real;
    }
  }
  return text;
}

void erase_branch(ForeignKeys& keys, const std::string& key) {
  keys.erase(key);
  keys.erase(keys.lower_bound(key + '.'), keys.lower_bound(key + '/'));
}

class Flattener {
 public:
  Flattener(std::string source, bool has_lines)
      : source_(std::move(source)), has_lines_(has_lines) {}

  ForeignKeys operator()(const std::string& key, const YAML::Node& root) && {
    add(key, root, root, 0);
    return std::move(keys_);
  }

 private:
  std::string origin_of(const YAML::Node& node) const {
    return has_lines_ ? std::format("{}:{}", source_, node.Mark().line + 1) : source_;
  }

  void count(const YAML::Node& node, int depth, size_t bytes) {
    constexpr size_t node_bytes = 256;
    unfolded_ += node_bytes + bytes;
    if (depth > deepest_yaml || unfolded_ > most_unfolded_bytes) {
      throw Refusal(std::format("{}: it may nest {} deep, and its aliases may unfold to {} MiB",
                                origin_of(node), deepest_yaml, most_unfolded_bytes >> 20U));
    }
  }

  std::optional<Value> as_value(const YAML::Node& node, int depth) {
    count(node, depth, node.Scalar().size());
    if (node.IsScalar()) {
      return typed_scalar(node);
    }
    if (!node.IsSequence()) {
      return std::nullopt;
    }
    Value::List items;
    for (const YAML::Node& item : node) {
      std::optional<Value> value = as_value(item, depth + 1);
      if (!value) {
        return std::nullopt;
      }
      items.push_back(std::move(*value));
    }
    return items;
  }

  /// `place` is where the user would look for it: a null has no line of its own.
  void add(const std::string& key, const YAML::Node& node, const YAML::Node& place, int depth) {
    count(place, depth, key.size());
    erase_branch(keys_, key);
    if (std::optional<Value> value = as_value(node, depth); value || node.size() == 0) {
      keys_[key] = {std::move(value).value_or(Value()), origin_of(place)};
    } else if (node.IsMap()) {
      add_members(key.empty() ? "" : key + '.', node, depth + 1);
    } else {
      for (size_t index = 0; const YAML::Node& item : node) {
        add(std::format("{}.{}", key, index++), item, item, depth + 1);
      }
    }
  }

  void add_members(const std::string& prefix, const YAML::Node& mapping, int depth) {
    count(mapping, depth, 0);
    if (!mapping.IsMap()) {
      throw Refusal(origin_of(mapping) + ": only a mapping can be merged with <<");
    }
    // A mapping's own keys win over merged ones, and of those the first.
    if (const YAML::Node merged = mapping["<<"]; merged && merged.IsSequence()) {
      for (size_t index = merged.size(); index-- > 0;) {
        add_members(prefix, merged[index], depth + 1);
      }
    } else if (merged) {
      add_members(prefix, merged, depth + 1);
    }
    for (const auto& member : mapping) {
      if (member.first.Scalar() != "<<") {
        add(prefix + member.first.Scalar(), member.second, member.first, depth);
      }
    }
  }

  std::string source_;
  bool has_lines_;
  size_t unfolded_ = 0;
  ForeignKeys keys_;
};

}  // namespace

ForeignKeys read_yaml(const std::filesystem::path& file) {
  const std::string name = file.string();
  std::string text;
  try {
    const std::string bytes = read_file(file, largest_yaml);
    text = normalize_text(bytes, name).value_or(bytes);
    const YAML::Node root = YAML::Load(text);
    if (!root.IsMap() || root.size() == 0) {
      throw Refusal(name + " has no line of the form `key: value`; name a YAML configuration");
    }
    return Flattener(name, true)("", root);
  } catch (const YAML::Exception& error) {
    const char* hint = text.find("\u00A0") != std::string::npos
                           ? "; replace the file's no-break spaces"
                       : text.find("\n\t") != std::string::npos ? "; indent with spaces, not tabs"
                                                                : "";
    throw Refusal(std::format("{}:{}:{}: not valid YAML: {}{}", name, error.mark.line + 1,
                              error.mark.column + 1, error.msg, hint));
  } catch (const Error& error) {
    throw Refusal(error.what());
  }
}

void override_key(ForeignKeys& keys, std::string_view assignment) {
  const std::string origin = "the command line";
  const size_t equals = assignment.find('=');
  if (equals == 0 || equals == std::string_view::npos) {
    throw Refusal(std::format("'{}' is no override; write it as key=value", assignment));
  }
  const std::string key(assignment.substr(0, equals));
  const std::string text(assignment.substr(equals + 1));
  ForeignKeys given{{key, {text, origin}}};
  // Any other text stays whole, even with a # or a colon in it.
  if (text.find_first_of("[{'\"") == 0 ||
      (!text.empty() && text.find_first_of(" #:&*!") == std::string::npos)) {
    try {
      given = Flattener(origin, false)(key, YAML::Load(text));
    } catch (const YAML::Exception& error) {
      throw Refusal(std::format("{} ({}): not valid YAML: {}", key, origin, error.msg));
    }
  }
  erase_branch(keys, key);
  overlay(keys, given);
}

void overlay(ForeignKeys& keys, const ForeignKeys& later) {
  for (const auto& [key, value] : later) {
    erase_branch(keys, key);
    for (size_t dot = key.find('.'); dot != std::string::npos; dot = key.find('.', dot + 1)) {
      keys.erase(key.substr(0, dot));
    }
  }
  keys.insert(later.begin(), later.end());
}

}  // namespace trainer::sdk
