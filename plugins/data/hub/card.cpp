#include "hub/card.h"

#include <algorithm>
#include <format>

#include <yaml-cpp/yaml.h>

#include <trainer/api/error.h>

namespace trainer::data {
namespace {

/// What lies between two lines of three dashes, of which the first opens the text.
std::string_view front_matter_of(std::string_view text) {
  size_t begin = 0;
  for (size_t line = text.find_first_not_of(" \t\r\n"); line < text.size();) {
    const size_t end = std::min(text.find('\n', line), text.size());
    const std::string_view content = text.substr(line, end - line);
    const bool is_fence = content.substr(0, content.find_last_not_of(" \t\r") + 1) == "---";
    if (is_fence && begin != 0) {
      return text.substr(begin, line - begin);
    }
    if (begin == 0 && !is_fence) {
      break;
    }
    begin = is_fence ? end : begin;
    line = end + 1;
  }
  return {};
}

class CardReader {
 public:
  CardSubset subset(const YAML::Node& config) {
    CardSubset result{.name = text_of(config["config_name"])};
    result.is_default = result.name == "default" || config["default"].as<bool>(false);
    if (const YAML::Node folder = config["data_dir"]; folder && !folder.IsNull()) {
      result.folder = text_of(folder);
    }
    const YAML::Node files = config["data_files"];
    if (files && files.IsSequence()) {
      for (const YAML::Node& item : files) {
        add(result, item.IsMap() ? text_of(item["split"]) : "train",
            item.IsMap() ? item["path"] : item);
      }
    } else if (files && !files.IsNull()) {
      add(result, "train", files);
    }
    return result;
  }

 private:
  /// Aliases can make a small text unfold without end.
  std::string text_of(const YAML::Node& node) {
    constexpr size_t most_texts = 100'000;
    constexpr size_t longest = 1024;
    if (!node || !node.IsScalar()) {
      throw Refusal(
          "in its README.md, each of `configs` needs a `config_name`, and `data_files` holds "
          "paths, or entries with a `split` and a `path`");
    }
    if (++texts_ > most_texts || node.Scalar().size() > longest) {
      throw Refusal(std::format("its README.md may list {} names and paths, of {} bytes each",
                                most_texts, longest));
    }
    return node.Scalar();
  }

  void add(CardSubset& subset, const std::string& split, const YAML::Node& paths) {
    if (!paths || !paths.IsSequence()) {
      subset.patterns.emplace_back(split, text_of(paths));
      return;
    }
    for (const YAML::Node& path : paths) {
      subset.patterns.emplace_back(split, text_of(path));
    }
  }

  size_t texts_ = 0;
};

}  // namespace

std::vector<CardSubset> subsets_in(std::string_view readme) {
  constexpr size_t largest = 4U << 20U;
  const std::string_view yaml = front_matter_of(readme);
  if (yaml.size() > largest) {
    throw Refusal("the YAML in its README.md has over 4 MiB");
  }
  try {
    const YAML::Node root = YAML::Load(std::string(yaml));
    const YAML::Node configs = root.IsMap() ? root["configs"] : YAML::Node();
    if (!configs || configs.IsNull()) {
      return {};
    }
    if (!configs.IsSequence()) {
      throw Refusal("`configs` in its README.md is no list");
    }
    std::vector<CardSubset> subsets;
    CardReader reader;
    for (const YAML::Node& config : configs) {
      // Old cards list bare names, which say nothing of files.
      if (config.IsMap()) {
        subsets.push_back(reader.subset(config));
      }
    }
    if (subsets.size() == 1) {
      subsets.front().is_default = true;
    }
    return subsets;
  } catch (const YAML::Exception& error) {
    throw Refusal(std::format("line {} of its README.md is not valid YAML: {}", error.mark.line + 1,
                              error.msg));
  }
}

}  // namespace trainer::data
