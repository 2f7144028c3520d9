#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include <trainer/api/component.h>

namespace trainer {

/// Where a data set writes one row; each span has the sequence length. Host-owned.
struct Row {
  std::span<int64_t> tokens;
  /// A valid token id even where the weight is 0.
  std::span<int64_t> targets;
  /// How much each target counts in the loss; 0 for padding and prompts.
  std::span<float> weights;
  /// The position of each token within its document, below the sequence length.
  std::span<int64_t> positions;
  /// The document of each token, rising from 1 within the row; 0 for padding, which comes last.
  std::span<int64_t> segments;
};

/// Rows as a pure function of their number, so that a resume reads nothing twice.
class TRAINER_API Dataset : public Component {
 public:
  /// The rows in one pass over the data; nothing if it is endless, which evaluation data is not.
  virtual std::optional<int64_t> rows() const = 0;

  /// Training row numbers run on past the end of an epoch. Several threads may call at once.
  virtual void read(int64_t number, const Row& row) const = 0;

  /// Changes when the content does, and not when files only move.
  virtual std::string fingerprint() const = 0;

  /// One line for the log.
  virtual std::string summary() const = 0;
};

class TRAINER_API Tokenizer : public Component {
 public:
  /// One more than the largest id.
  virtual int64_t vocab_size() const = 0;
  virtual std::vector<int64_t> encode(std::string_view text) const = 0;
  /// The result may begin or end within a UTF-8 character.
  virtual std::string decode(std::span<const int64_t> tokens) const = 0;
};

/// Host-owned.
struct DataSetup {
  int64_t sequence_length = 0;
  /// The model's. A token beyond it is an error that names the file and the position.
  int64_t vocab_size = 0;
  uint64_t seed = 0;
  /// Holds the product's own manual and headers: the training text when the user names none.
  std::string demo_folder;
};

class TRAINER_API DataSource : public Component {
 public:
  static constexpr Kind kind = Kind::data;

  virtual std::unique_ptr<Dataset> open_training(const DataSetup& setup) = 0;
  /// Null if nothing is held out.
  virtual std::unique_ptr<Dataset> open_evaluation(const DataSetup& setup) = 0;
  /// Null if the tokens stand for no text. Works without the data files.
  virtual const Tokenizer* tokenizer() = 0;
  /// A short name of the data, safe in a file name, for the default run folder.
  virtual std::string label() const = 0;
};

}  // namespace trainer
