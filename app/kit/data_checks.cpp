#include <algorithm>
#include <cmath>
#include <format>
#include <future>

#include "assembly/assembly.h"
#include "kit/checks.h"

namespace trainer::kit {
namespace {

/// A sequence that begins with invalid values, so that an element which is left unwritten shows.
struct OwnedSequence {
  OwnedSequence(const Dataset& dataset, int64_t number, int64_t length)
      : tokens(length, -1),
        targets(length, -1),
        weights(length, -1),
        positions(length, -1),
        segments(length, -1) {
    dataset.read(number, {tokens, targets, weights, positions, segments});
  }
  bool operator==(const OwnedSequence&) const = default;

  std::vector<int64_t> tokens;
  std::vector<int64_t> targets;
  std::vector<float> weights;
  std::vector<int64_t> positions;
  std::vector<int64_t> segments;
};

/// The data source, opened as a run opens it.
struct OpenData {
  explicit OpenData(const Subject& subject)
      : configuration(subject.settings(), *subject.catalog),
        assembly(configuration, Purpose::training, solo_world()) {
    setup = assembly.fit_to_data({.demo_folder = subject.demo_folder});
    assembly.declare({});
    training = assembly.data().open_training(setup);
    require(training != nullptr, "it has no training data");
    validation_set = assembly.data().open_evaluation(setup);
  }

  /// Lists the first sequences, those around the end of an epoch, and a far one.
  std::vector<int64_t> training_numbers() const {
    constexpr int64_t each = 32;
    const int64_t end = training->rows().value_or(each);
    std::vector<int64_t> numbers{int64_t{1} << 40U};
    for (int64_t place = 0; place < each; ++place) {
      numbers.insert(numbers.end(), {place, std::max(place, end - (each / 2) + place)});
    }
    return numbers;
  }

  OwnedSequence training_sequence(int64_t number) const {
    return {*training, number, setup.sequence_length};
  }

  Configuration configuration;
  Assembly assembly;
  DataSetup setup;
  std::unique_ptr<Dataset> training;
  std::unique_ptr<Dataset> validation_set;
};

void require_valid(const OwnedSequence& sequence, const DataSetup& setup) {
  for (int64_t place = 0; place < setup.sequence_length; ++place) {
    const auto within = [&](std::string_view field, auto value, double least, double end) {
      require(value >= least && value < end,
              std::format("{}[{}] is {}, outside [{}, {})", field, place, value, least, end));
    };
    within("tokens", sequence.tokens[place], 0, setup.vocab_size);
    within("targets", sequence.targets[place], 0, setup.vocab_size);
    within("weights", sequence.weights[place], 0, INFINITY);
    within("positions", sequence.positions[place], 0, setup.sequence_length);
    const int64_t segment = sequence.segments[place];
    const int64_t before = place == 0 ? 1 : sequence.segments[place - 1];
    require(segment == 0 || (before > 0 && segment >= before),
            std::format("segments[{}] is {}; they rise from 1, and padding is 0", place, segment));
  }
}

void check_sequences(const Subject& subject) {
  const OpenData data(subject);
  for (const int64_t number : data.training_numbers()) {
    doing(std::format("training sequence {}", number));
    require_valid(data.training_sequence(number), data.setup);
  }
  if (data.validation_set) {
    doing("the evaluation data");
    const int64_t sequences = data.validation_set->rows().value_or(0);
    require(sequences > 0, "it must have some sequences, and an end");
    for (const int64_t number : {int64_t{0}, sequences / 2, sequences - 1}) {
      require_valid({*data.validation_set, number, data.setup.sequence_length}, data.setup);
    }
  }
}

void check_sequence_purity(const Subject& subject) {
  const OpenData first(subject);
  const OpenData second(subject);
  require(first.training->fingerprint() == second.training->fingerprint(),
          "its fingerprint changes when it is opened again");
  const std::vector<int64_t> numbers = first.training_numbers();
  std::vector<std::future<OwnedSequence>> at_once(numbers.size());
  for (size_t index = numbers.size(); index-- > 0;) {
    at_once[index] = std::async(std::launch::async,
                                [&, index] { return second.training_sequence(numbers[index]); });
  }
  for (size_t index = 0; index < numbers.size(); ++index) {
    require(first.training_sequence(numbers[index]) == at_once[index].get(),
            std::format("sequence {} differs when threads read in another order", numbers[index]));
  }
}

void check_tokenizer(const Subject& subject) {
  const Instance<DataSource> source(subject);
  const Tokenizer* tokenizer = source->tokenizer();
  if (tokenizer == nullptr) {
    throw Skip("it has no tokenizer");
  }
  const std::string text = "the end";
  const std::vector<int64_t> tokens = tokenizer->encode(text);
  for (const int64_t token : tokens) {
    require(token >= 0 && token < tokenizer->vocab_size(),
            std::format("the token {} is outside its vocabulary", token));
  }
  const std::string decoded = tokenizer->decode(tokens);
  require(decoded.ends_with(text), std::format("'{}' comes back as '{}'", text, decoded));
}

}  // namespace

Checks data_checks() {
  return {{"fills its sequences with valid values", check_sequences},
          {"each sequence depends only on its number", check_sequence_purity},
          {"decodes what it encodes", check_tokenizer}};
}

}  // namespace trainer::kit
