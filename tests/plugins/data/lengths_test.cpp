// The length of sequences that hold examples, and the counting of their tokens.
#include <algorithm>
#include <format>
#include <random>

#include "messages.h"
#include "text_source.h"

namespace trainer::testing {
namespace {

class Lengths : public TextSource {
 public:
  using Lines = std::vector<std::string>;

  /// Examples that need sequences of these lengths.
  void write(const std::string& name, const Numbers& lengths) const {
    std::string lines;
    for (const int64_t length : lengths) {
      lines +=
          std::format(R"({{"prompt": "a", "completion": "{}"}})", std::string(length - 1, 'b'));
      lines += '\n';
    }
    folder.write(name, lines);
  }

  /// Opens the data as a run does, for a model whose usual length is 4.
  ExampleSource::Fit fit(const std::string& toml, int64_t most, int64_t multiple = 1) {
    source.reset();
    configured = std::make_unique<Configured>("[data]\nshuffle = false\n" + toml);
    source = (*configured)->component(Kind::data).create<DataSource>();
    setup.sequence_length = 4;
    setup.context_length = most;
    const auto result = source->as<ExampleSource>()->fit_examples(
        {.setup = setup, .most_length = most, .multiple = multiple, .may_train_on_all = true});
    setup.sequence_length = result.sequence_length;
    return result;
  }

  CapturedLog log;
  std::unique_ptr<Configured> configured;
  std::unique_ptr<DataSource> source;
};

TEST_CASE_FIXTURE(Lengths, "T5 the length grows for the longest example, wherever that is") {
  write("short.jsonl", {2, 3});
  write("long.jsonl", {2, 9, 30});
  write("splits/train.jsonl", {2});
  write("splits/validation.jsonl", {11});
  write("splits/test.jsonl", {50});
  CHECK(fit("train = 'short.jsonl'", 100, 8).sequence_length == 4);
  CHECK(fit("train = 'long.jsonl'", 100).sequence_length == 30);
  CHECK(fit("train = 'short.jsonl'\neval = 'long.jsonl'", 100, 8).sequence_length == 32);
  CHECK(fit("train = 'splits'", 100).sequence_length == 11);
  CHECK(fit("train = 'long.jsonl'\noverlong = 'cut'", 20).sequence_length == 20);
  CHECK(fit("train = 'long.jsonl'\noverlong = 'drop'", 20).sequence_length == 9);
}

TEST_CASE_FIXTURE(Lengths, "T5 a refusal counts the long examples, and names the first") {
  write("d/a.jsonl", {2, 4});
  write("d/b.jsonl", {3, 5, 9, 2});
  check_mentions(refusal("train = 'd'"),
                 {"2 of 6 examples", "b.jsonl:2, which needs 5", "data.sequence_length to 9",
                  "data.overlong=drop", "data.overlong=cut"});
  check_mentions(refusal("train = 'd/a.jsonl'\neval = 'd/b.jsonl'"), {"data.eval", "2 of 4"});
  setup.context_length = 8;
  check_mentions(refusal("train = 'd'"), {"context is 8 tokens"});

  Configured configuration("data.train = 'd'");
  configuration->component(Kind::data)
      .create<DataSource>()
      ->as<TokenWriter>()
      ->write_tokens({.folder = folder.path() / "shards"});
  check_mentions(refusal("train = 'shards'"), {"2 of 6 examples", "example 4"});
}

TEST_CASE_FIXTURE(Lengths, "long examples are dropped or cut on request, which a resume notices") {
  write("a.jsonl", {2, 5, 4});
  const auto dropped = evaluation("eval = 'a.jsonl'\noverlong = 'drop'");
  const auto cut = evaluation("eval = 'a.jsonl'\noverlong = 'cut'");
  CHECK(picture_of(*dropped) == Lines{"aB$", "aBBB$"});
  CHECK(picture_of(*cut) == Lines{"aB$", "aBBBB", "aBBB$"});
  CHECK(dropped->fingerprint() != cut->fingerprint());
  check_mentions(dropped->summary(), {"2 examples", "6 tokens"});
  check_mentions(log.text(), {"1 of 3 examples are longer", "left out", "lose their ends"});
}

TEST_CASE_FIXTURE(Lengths, "one long example changes neither packing nor the windows of a text") {
  write("a.jsonl", {2, 2, 7, 2, 2});
  CHECK(fit("train = 'a.jsonl'\npacking = true", 100).trains_on_examples);
  CHECK(picture_of(*source->open_training(setup)) == Lines{"aB$|aB$", "aBBBBBB$", "aB$|aB$"});

  write("a.jsonl", {7});
  folder.write("a.txt", "cdefghijk");
  const auto mixed = fit("eval_fraction = 0\nmix = [{train = 'a.jsonl'}, {train = 'a.txt'}]", 100);
  CHECK(!mixed.trains_on_examples);
  CHECK(picture_of(*source->open_training(setup)) ==
        Lines{"aBBBBBB$", "cDEFG", "aBBBBBB$", "gHIJK"});
  fit("train = 'a.txt'\neval = 'a.jsonl'", 100);
  CHECK(source->open_training(setup)->is_uneven());
}

TEST_CASE_FIXTURE(Lengths, "T7 of fewer than ten examples none is held out") {
  write("a.jsonl", Numbers(9, 3));
  CHECK(!fit("train = 'a.jsonl'", 100).has_validation_set);
  CHECK(source->open_training(setup)->rows() == 9);
  CHECK(source->open_evaluation(setup) == nullptr);
  CHECK(fit("train = 'a.jsonl'\neval_fraction = 0.1", 100).has_validation_set);
  write("a.jsonl", Numbers(10, 3));
  CHECK(fit("train = 'a.jsonl'", 100).has_validation_set);
  CHECK(source->open_evaluation(setup)->rows() == 1);
}

TEST_CASE_FIXTURE(Lengths, "T7 a long example does not push the others into the validation set") {
  Numbers lengths(20, 2);
  lengths[3] = setup.sequence_length = 200;
  write("a.jsonl", lengths);
  CHECK(training("train = 'a.jsonl'")->rows() == 18);
  CHECK(evaluation("train = 'a.jsonl'")->rows() == 2);
  CHECK(evaluation("train = 'a.jsonl'\neval_counts_examples = false")->rows() == 9);
}

TEST_CASE_FIXTURE(Lengths, "tokens are counted as reading the sequences would") {
  std::mt19937 dice(3);
  setup.sequence_length = 8;
  Numbers lengths(23);
  std::ranges::generate(lengths, [&] { return static_cast<int64_t>(2 + (dice() % 7)); });
  write("a.jsonl", lengths);
  folder.write("a.txt", std::string(100, 'c'));
  for (const char* toml :
       {"train = 'a.jsonl'", "train = 'a.jsonl'\npacking = true\nsubset = '0.2-0.9'",
        "train = 'a.txt'", "train = 'a.txt'\nshuffle = 'modelzoo'", "train = 'synthetic'",
        "mix = [{train = 'a.jsonl', weight = 2.3}, {train = 'a.txt'}]"}) {
    INFO(toml);
    const auto dataset = training(toml);
    for (int trial = 0; trial < 12; ++trial) {
      const auto first = static_cast<int64_t>((trial % 2 == 0 ? 0 : 720'660) + (dice() % 60));
      const auto count = static_cast<int64_t>(dice() % 90);
      int64_t tokens = 0;
      for (int64_t number = first; number < first + count; ++number) {
        tokens += setup.sequence_length - std::ranges::count(row(*dataset, number).segments, 0);
      }
      CHECK(dataset->count_tokens(first, count) == tokens);
    }
    // This ends only if whole epochs and whole rounds of the mixture are counted at once.
    constexpr int64_t half = 1'000'000'000'001;
    CHECK(*dataset->count_tokens(5, 2 * half) ==
          *dataset->count_tokens(5, half) + *dataset->count_tokens(5 + half, half));
  }
}

}  // namespace
}  // namespace trainer::testing
