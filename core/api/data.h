// The interfaces of a data source, its data sets and its tokenizer.
//
// A "row" here is one sequence of a batch. It may hold several documents, or a part of one.
#pragma once

#include <algorithm>
#include <cstdint>
#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include <trainer/api/component.h>
#include <trainer/api/error.h>
#include <trainer/api/value.h>

namespace trainer {

/// Where a data set writes one sequence; each span has the sequence length.
struct Row {
  std::span<int64_t> tokens;
  /// A valid token id even where the weight is 0.
  std::span<int64_t> targets;
  /// How much each target counts in the loss; 0 for padding and prompts.
  std::span<float> weights;
  /// The position of each token within its document, below the sequence length.
  std::span<int64_t> positions;
  /// The document of each token, rising from 1 within the sequence; 0 for padding, which comes
  /// last.
  std::span<int64_t> segments;
};

/// What an objective takes each record of the data for.
enum class RecordKind {
  sequences,  ///< A Row, as in pretraining and supervised fine-tuning.
  pairs,      ///< A prompt with its better answer, and the same prompt with its worse one.
  labelled,   ///< A prompt with an answer, and whether that is desirable.
  prompts,    ///< A prompt, for the model to answer.
  questions,  ///< A prompt whose right answer is known.
};

/// One whole document, with no padding.
struct TokenSequence {
  std::vector<int64_t> tokens;
  /// For each token, how much it counts as a target. Nothing predicts the first.
  std::vector<float> weights;

  /// The answer is the target, and the prompt is not.
  static TokenSequence of(std::span<const int64_t> prompt, std::span<const int64_t> answer) {
    TokenSequence joined{{prompt.begin(), prompt.end()}, std::vector<float>(prompt.size())};
    joined.tokens.insert(joined.tokens.end(), answer.begin(), answer.end());
    joined.weights.resize(joined.tokens.size(), 1);
    return joined;
  }
  /// The tokens before the first target, and the rest.
  std::span<const int64_t> prompt() const {
    return std::span(tokens).first(
        std::ranges::find_if(weights, [](float weight) { return weight > 0; }) - weights.begin());
  }
  std::span<const int64_t> answer() const { return std::span(tokens).subspan(prompt().size()); }
  /// The places that it takes in a Row.
  int64_t inputs() const { return std::max<int64_t>(0, std::ssize(tokens) - 1); }
  /// It must fit.
  void write_to(const Row& row) const {
    for (int64_t place = 0; place < std::ssize(row.tokens); ++place) {
      const bool is_used = place < inputs();
      row.tokens[place] = is_used ? tokens[place] : 0;
      row.targets[place] = is_used ? tokens[place + 1] : 0;
      row.weights[place] = is_used ? weights[place + 1] : 0;
      row.positions[place] = place;
      row.segments[place] = is_used ? 1 : 0;
    }
  }
  /// Drops what a Row of this length could not hold.
  void cut_to(int64_t sequence_length) {
    tokens.resize(std::min<size_t>(tokens.size(), sequence_length + 1));
    weights.resize(tokens.size());
  }
};

/// A record of any RecordKind but `sequences`.
struct DataRecord {
  /// Two for a pair, and otherwise one. A prompt has no target.
  std::vector<TokenSequence> sequences;
  bool label = true;
  /// The right answer, if the record has one.
  std::string answer;
  /// For `prompts`, all of the record as a JSON object.
  std::string columns;
  /// The host sets it to the record's number in its data set.
  int64_t number = 0;
};

/// Consecutive sequences of the validation set that are also reported by themselves.
struct DatasetPart {
  std::string name;
  int64_t rows = 0;
};

/// Sequences as a pure function of their number, so that a resume reads nothing twice.
class Dataset : public Component {
 public:
  /// The sequences in one epoch; nothing if the data is endless. A validation set is never endless.
  virtual std::optional<int64_t> rows() const = 0;

  /// In training, the numbers continue past the end of an epoch. Several threads may call at once.
  virtual void read(int64_t number, const Row& row) const = 0;

  /// The tokens, without padding, of `count` training sequences from number `first` on. With no
  /// answer, the host reads the sequences to plan `run.tokens`, which takes a while.
  virtual std::optional<int64_t> count_tokens(int64_t /*first*/, int64_t /*count*/) const {
    return std::nullopt;
  }

  /// Changes when the content does, and not when files only move.
  virtual std::string fingerprint() const = 0;

  /// One line for the log.
  virtual std::string summary() const = 0;

  /// Either empty, or parts that cover all of its sequences in order.
  virtual std::vector<DatasetPart> parts() const { return {}; }

  /// Whether its sequences differ in their padding, their targets or their documents. The host then
  /// measures all of a step's sequences on each worker, and computes no padding.
  virtual bool is_uneven() const { return false; }

  /// For data that was opened for another RecordKind than `sequences`. Its `rows` then count
  /// records, and `read` gives the first sequence of one.
  virtual DataRecord read_record(int64_t /*number*/) const {
    throw Error(summary() + " holds only plain sequences");
  }
};

struct Message {
  /// "system", "user" or "assistant".
  std::string role;
  std::string content;
  /// False for an answer that is context only, and counts in no loss.
  bool is_trained = true;
};

class Tokenizer : public Component {
 public:
  /// One more than the largest id.
  virtual int64_t vocab_size() const = 0;
  /// Encodes the beginning of a document: with the tokens that open one, and with no end token.
  virtual std::vector<int64_t> encode(std::string_view text) const = 0;
  /// Each token's bytes in turn, so the result may begin or end within a UTF-8 character.
  virtual std::string decode(std::span<const int64_t> tokens) const = 0;

  /// The messages, and what opens an answer to them. Throws a Refusal if it has no chat format.
  virtual std::vector<int64_t> encode_chat(std::span<const Message> messages) const = 0;
  /// The tokens that end a document or an answer.
  virtual std::vector<int64_t> end_tokens() const = 0;
  /// The files that define it, of which a run keeps a copy.
  virtual std::vector<std::filesystem::path> files() const = 0;
};

struct DataSetup {
  int64_t sequence_length = 0;
  /// The model's vocabulary. A token beyond it is an error that names the file and the position.
  int64_t vocab_size = 0;
  uint64_t seed = 0;
  /// Holds the program's own manual and headers: the training text when the user names none.
  std::filesystem::path demo_folder;
  /// The weights come from elsewhere, so text has to be tokenized as it was there.
  bool is_model_trained = false;
  /// The command only checks, and nothing may stay on a disk after it.
  bool leaves_nothing = false;
  /// The longest `sequence_length` that the model could take.
  int64_t context_length = INT64_MAX;
  /// One that the source `offers`.
  RecordKind records = RecordKind::sequences;
  /// So many tokens may be generated after each prompt.
  int64_t new_tokens = 0;
  /// What the questions of the tasks need. It counts as the length of an example does.
  int64_t longest_question = 0;
};

class DataSource : public Component {
 public:
  static constexpr Kind kind = Kind::data;

  virtual std::unique_ptr<Dataset> open_training(const DataSetup& setup) = 0;
  /// Opens the validation set; null if there is none.
  virtual std::unique_ptr<Dataset> open_evaluation(const DataSetup& setup) = 0;
  /// Null if the tokens stand for no text. Works without the data files.
  virtual const Tokenizer* tokenizer() = 0;
  /// A short name of the data, safe in a file name, for the default run folder.
  virtual std::string label() const = 0;
  virtual bool offers(RecordKind records) const { return records == RecordKind::sequences; }
};

/// A data source that may hold examples, such as chats, which only make sense whole. They decide
/// the defaults of the sequence length and, in a fine-tune, of the run's length and evaluations.
class ExampleSource {
 public:
  static constexpr std::string_view id = "example-source/1";

  struct Request {
    /// Its `sequence_length` is the one that data without long examples gets.
    DataSetup setup;
    /// The length may grow up to this, in whole multiples of `multiple`.
    int64_t most_length = 0;
    int64_t multiple = 1;
    /// Otherwise only the validation set will be opened.
    bool trains = true;
    /// Nothing asks for a validation set, so very few examples may all be trained on.
    bool may_train_on_all = false;
  };
  struct Fit {
    int64_t sequence_length = 0;
    bool trains_on_examples = false;
    bool has_validation_set = false;
  };

  /// Called at most once, before any data is opened with the length that it returns.
  virtual Fit fit_examples(const Request& request) = 0;

 protected:
  ~ExampleSource() = default;
};

/// Where a stored state stands in its training data.
struct DataPosition {
  int64_t next_row = 0;
  /// The data's fingerprint and options when the state was saved. Keys are full: "data.seed".
  std::string fingerprint;
  std::map<std::string, Value> options;
};

/// A data source whose sequences depend on the step at which its options changed.
class DataContinuation {
 public:
  static constexpr std::string_view id = "data-continuation/1";

  /// Called whenever a state has been restored, after any `Stateful::restore_state`, and while no
  /// sequence is being read. It applies to the training data that is open.
  virtual void continue_from(const DataPosition& position) = 0;

 protected:
  ~DataContinuation() = default;
};

/// A data source that can store its training data as tokens, for `trainer data tokenize`.
class TokenWriter {
 public:
  static constexpr std::string_view id = "token-writer/1";

  struct Request {
    /// The folder to create.
    std::filesystem::path folder;
    /// 1, 2 or 4; 0 for the fewest that hold every id.
    int bytes_per_token = 0;
    /// 0 for the usual number.
    int64_t tokens_per_shard = 0;
  };
  struct Totals {
    int64_t tokens = 0;
    int64_t documents = 0;
    int64_t shards = 0;
  };

  /// Leaves nothing if it throws.
  virtual Totals write_tokens(const Request& request) = 0;

 protected:
  ~TokenWriter() = default;
};

/// A data source that can learn a tokenizer from its training data, for `data train-tokenizer`.
class TokenizerTrainer {
 public:
  static constexpr std::string_view id = "tokenizer-trainer/1";

  struct Request {
    /// The folder to create.
    std::filesystem::path folder;
    /// It counts the special tokens.
    int64_t vocab_size = 0;
    /// Beside those that end a text, and those of the default chat template.
    std::vector<std::string> special_tokens;
    /// Empty for the default.
    std::filesystem::path chat_template;
  };
  struct Totals {
    int64_t vocab_size = 0;
    /// Of the text that it has learned from.
    int64_t bytes = 0;
  };

  /// Leaves nothing if it throws.
  virtual Totals train_tokenizer(const Request& request) = 0;

 protected:
  ~TokenizerTrainer() = default;
};

}  // namespace trainer
