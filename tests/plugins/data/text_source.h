// The data source `files` over a scratch folder, with its rows as text.
#pragma once

#include <cstdint>
#include <cstdlib>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include <trainer/api/data.h>

#include "configured.h"

namespace trainer::testing {

using Numbers = std::vector<int64_t>;

struct OwnedRow {
  std::vector<int64_t> tokens;
  std::vector<int64_t> targets;
  std::vector<float> weights;
  std::vector<int64_t> positions;
  std::vector<int64_t> segments;

  bool operator==(const OwnedRow&) const = default;
};

/// The scratch folder is the working directory, so options name files by relative paths.
class TextSource {
 public:
  TextSource() {
    std::filesystem::current_path(folder.path());
    setenv("XDG_CACHE_HOME", (folder.path() / ".cache").c_str(), 1);
  }
  ~TextSource() {
    std::error_code ignored;
    std::filesystem::current_path(previous_folder_, ignored);
  }

  std::unique_ptr<Dataset> training(std::string_view toml) const {
    return source_in(*Configured("[data]\n" + std::string(toml)))->open_training(setup);
  }

  std::unique_ptr<Dataset> evaluation(std::string_view toml) const {
    return source_in(*Configured("[data]\n" + std::string(toml)))->open_evaluation(setup);
  }

  std::string refusal(std::string_view toml) const {
    return refusal_of([&] {
      training(toml);
      evaluation(toml);
    });
  }

  OwnedRow row(const Dataset& dataset, int64_t number) const {
    const std::vector<int64_t> unset(setup.sequence_length, -1);
    OwnedRow owned{unset, unset, std::vector<float>(unset.size(), -1), unset, unset};
    dataset.read(number,
                 {owned.tokens, owned.targets, owned.weights, owned.positions, owned.segments});
    return owned;
  }

  /// The first token, then every target that counts, over one pass in order.
  std::string text_of(const Dataset& dataset) const {
    std::string text(1, static_cast<char>(row(dataset, 0).tokens[0]));
    for (int64_t number = 0; number < dataset.rows().value(); ++number) {
      const OwnedRow owned = row(dataset, number);
      for (size_t i = 0; i < owned.targets.size(); ++i) {
        if (owned.weights[i] > 0) {
          text += static_cast<char>(owned.targets[i]);
        }
      }
    }
    return text;
  }

  /// Each row of one pass, with targets in capitals, and its documents apart: "abC|dE".
  std::vector<std::string> picture_of(const Dataset& dataset) const {
    const auto letter = [](int64_t token, bool counts) {
      return static_cast<char>(token == 0 ? '$' : (counts ? token - 'a' + 'A' : token));
    };
    std::vector<std::string> rows;
    for (int64_t number = 0; number < dataset.rows().value(); ++number) {
      const OwnedRow owned = row(dataset, number);
      std::string& text = rows.emplace_back();
      for (size_t i = 0; i < owned.tokens.size() && owned.segments[i] != 0; ++i) {
        const bool begins = i == 0 || owned.segments[i] != owned.segments[i - 1];
        REQUIRE(owned.positions[i] == (begins ? 0 : owned.positions[i - 1] + 1));
        REQUIRE((begins || owned.tokens[i] == owned.targets[i - 1]));
        text += begins ? std::string(i > 0 ? "|" : "") + letter(owned.tokens[i], false) : "";
        text += letter(owned.targets[i], owned.weights[i] > 0);
      }
    }
    return rows;
  }

  ScratchFolder folder;
  DataSetup setup{.sequence_length = 4, .vocab_size = 256, .seed = 1};

 private:
  static std::unique_ptr<DataSource> source_in(Configuration& configuration) {
    return configuration.component(Kind::data).create<DataSource>();
  }

  std::filesystem::path previous_folder_ = std::filesystem::current_path();
};

}  // namespace trainer::testing
