// Subsets, mixtures and named evaluation sets.
#include <algorithm>
#include <format>

#include "messages.h"
#include "text_source.h"

namespace trainer::testing {
namespace {

class Mixtures : public TextSource {
 public:
  Mixtures() {
    setup.sequence_length = 1;
    folder.write("digits.txt", "0123456789.");
    folder.write("letters.txt", "abc.");
  }

  /// The one token of each row.
  std::string tokens_of(const Dataset& dataset, int64_t first, int64_t count) const {
    std::string tokens;
    for (int64_t number = first; number < first + count; ++number) {
      tokens += static_cast<char>(row(dataset, number).tokens[0]);
    }
    return tokens;
  }

  static std::string mix(double digits, double letters) {
    return std::format(
        "mix = [{{train = 'digits.txt', weight = {}}}, {{train = 'letters.txt', weight = {}}}]\n",
        digits, letters);
  }
};

TEST_CASE_FIXTURE(Mixtures, "a subset keeps the rows that Model Zoo's does, in every epoch") {
  const std::string toml =
      "train = 'digits.txt'\neval_fraction = 0\nsubset = '0.1-0.35, 0.8-1.0'\n";
  CHECK(tokens_of(*training(toml + "shuffle = false"), 0, 8) == "12891289");
  std::string shuffled = tokens_of(*training(toml), 400, 4);
  std::ranges::sort(shuffled);
  CHECK(shuffled == "1289");
  for (const char* wrong : {"", "0.5", "0.5-0.2", "0-0.5,0.4-1", "0-2", "a-b", "0-1,", "0-nan"}) {
    check_mentions(refusal(std::format("subset = '{}'", wrong)), {"subset", "rise from 0 to 1"});
  }
  check_mentions(refusal("train = 'digits.txt'\nsubset = '0-0.01'"), {"none of the 8 sequences"});
}

TEST_CASE_FIXTURE(Mixtures, "subsets for training and for evaluation that adjoin share no row") {
  setup.sequence_length = 3;
  const std::string toml =
      "train = 'digits.txt'\nsubset = '0.5-1'\nshuffle = false\n"
      "eval_set = [{eval = 'digits.txt', subset = '0-0.5'}]";
  CHECK(tokens_of(*training(toml), 0, 2) == "36");
  CHECK(evaluation(toml)->rows() == 1);
}

TEST_CASE_FIXTURE(Mixtures, "members take turns by weight, each in its own order") {
  const auto dataset = training(mix(3, 1) + "shuffle = false\neval_fraction = 0");
  CHECK(dataset->rows() == 13);
  // Stored runs resume into this order.
  CHECK(tokens_of(*dataset, 0, 16) == "01a234b567c890a1");
}

TEST_CASE_FIXTURE(Mixtures, "R6 however far on, a member has its share and skips no row") {
  const auto dataset = training(mix(0.71, 0.29) + "shuffle = false\neval_fraction = 0");
  for (const int64_t first : {int64_t{720'700}, int64_t{1'000'000'000'000}}) {
    std::string digits = tokens_of(*dataset, first, 100);
    const auto letters = std::erase_if(digits, [](char token) { return token >= 'a'; });
    CHECK((letters >= 28 && letters <= 30));
    for (size_t place = 1; place < digits.size(); ++place) {
      CHECK(digits[place] - '0' == (digits[place - 1] - '0' + 1) % 10);
    }
  }
}

TEST_CASE_FIXTURE(Mixtures, "a state with no history continues by the options that it recorded") {
  const std::string rest = "shuffle = false\neval_fraction = 0";
  // As above: "01a234b5" under the old weights.
  DataPosition position{.next_row = 8, .fingerprint = training(mix(3, 1) + rest)->fingerprint()};
  position.options = {{"data.mix.0.train", Value::List{"/elsewhere/digits.txt"}},
                      {"data.mix.0.weight", 3.0},
                      {"data.mix.1.train", Value::List{"/elsewhere/letters.txt"}}};
  for (const auto& [weight, tokens] : {std::pair(3.0, "01a234b567c8"), {1.0, "01a234b56c7a"}}) {
    Configured configuration("[data]\n" + mix(weight, 1) + rest);
    const auto source = configuration->component(Kind::data).create<DataSource>();
    const auto dataset = source->open_training(setup);
    source->as<DataContinuation>()->continue_from(position);
    CHECK(tokens_of(*dataset, 0, 12) == tokens);
  }
}

TEST_CASE_FIXTURE(Mixtures, "each member holds out its own end, and sets are evaluated by name") {
  const auto held_out = evaluation(mix(3, 1) + "eval_fraction = 0.5");
  CHECK(tokens_of(*held_out, 0, *held_out->rows()) == "56789c");
  CHECK(held_out->parts().at(1).name == "letters");

  const auto sets = evaluation(
      "eval_set = [{eval = 'letters.txt'}, {eval = 'digits.txt', name = 'end', subset = '0.8-1'}]");
  CHECK(tokens_of(*sets, 0, *sets->rows()) == "abc89");
  CHECK(sets->parts().at(0).rows == 3);
  CHECK(sets->parts().at(1).name == "end");
}

TEST_CASE_FIXTURE(Mixtures, "entries that contradict the rest are refused") {
  check_mentions(refusal(mix(1, 1) + "train = 'a'"), {"train", "[[data.mix]] too"});
  check_mentions(refusal(mix(0, 0)), {"every weight"});
  check_mentions(refusal(mix(1, 1e-9) + "eval_fraction = 0"), {"letters", "never be read"});
  check_mentions(refusal("mix = [{weight = 2}]"), {"mix.0 needs `train`"});
  check_mentions(refusal("mix = [{train = 'absent'}]"), {"mix.0.train", "absent"});
  check_mentions(refusal("eval_set = [{eval = 'a', name = 'x.y'}]"), {"eval_set.0.name"});
  check_mentions(refusal("eval_set = [{eval = 'a'}]\neval_fraction = 0.1"), {"data.eval_set"});
}

}  // namespace
}  // namespace trainer::testing
