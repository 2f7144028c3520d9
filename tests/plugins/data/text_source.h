// The data source `files` over a scratch folder, with its rows as text.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include <trainer/api/data.h>

#include "testing.h"

namespace trainer::testing {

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
  TextSource() { std::filesystem::current_path(folder.path()); }
  ~TextSource() {
    std::error_code ignored;
    std::filesystem::current_path(previous_folder_, ignored);
  }

  std::unique_ptr<Dataset> training(std::string_view toml) const {
    return Loaded<DataSource>("files", toml)->open_training(setup);
  }

  std::unique_ptr<Dataset> evaluation(std::string_view toml) const {
    return Loaded<DataSource>("files", toml)->open_evaluation(setup);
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

  ScratchFolder folder;
  DataSetup setup{.sequence_length = 4, .vocab_size = 256, .seed = 1};

 private:
  std::filesystem::path previous_folder_ = std::filesystem::current_path();
};

}  // namespace trainer::testing
