// How text becomes rows.
#include <algorithm>
#include <future>
#include <numeric>
#include <random>
#include <set>
#include <string>
#include <vector>

#include "messages.h"
#include "text_source.h"

namespace trainer::testing {
namespace {

constexpr std::string_view all_of_it = "train = 'a.txt'\nencoding = 'bytes'\neval_fraction = 0\n";

class Rows : public TextSource {
 public:
  static constexpr int64_t first_letter = ' ';
  static constexpr int64_t most_letters = 256 - first_letter;

  /// Writes a text in which each token tells its own place.
  void write_letters(int64_t count) const {
    std::string text(count, '\0');
    std::iota(text.begin(), text.end(), static_cast<unsigned char>(first_letter));
    folder.write("a.txt", text);
  }

  /// Where in that text the rows of an epoch start, once each is seen to be a whole piece of it.
  Numbers starts(const Dataset& dataset, int64_t epoch) const {
    const int64_t rows = dataset.rows().value();
    Numbers result;
    for (int64_t number = epoch * rows; number < (epoch + 1) * rows; ++number) {
      const OwnedRow owned = row(dataset, number);
      OwnedRow expected;
      for (int64_t i = 0; i < setup.sequence_length; ++i) {
        expected.tokens.push_back(owned.tokens[0] + i);
        expected.targets.push_back(owned.tokens[0] + i + 1);
        expected.weights.push_back(1);
        expected.positions.push_back(i);
        expected.segments.push_back(1);
      }
      REQUIRE(owned == expected);
      result.push_back(owned.tokens[0] - first_letter);
    }
    return result;
  }

 private:
  CapturedLog expected_warnings_;
};

Numbers sorted(Numbers numbers) {
  std::ranges::sort(numbers);
  return numbers;
}

TEST_CASE_FIXTURE(Rows, "without shuffling every epoch has the same rows in the text's order") {
  write_letters(15);
  const auto dataset = training(std::string(all_of_it) + "shuffle = false");
  for (const int64_t epoch : {0, 1, 1000}) {
    CHECK(starts(*dataset, epoch) == Numbers{0, 4, 8});
  }
}

TEST_CASE_FIXTURE(Rows, "the shuffle is a bijection for any number of rows") {
  setup.sequence_length = 1;
  for (int64_t count = 1; count < most_letters; ++count) {
    write_letters(count + 1);
    setup.seed = count;
    Numbers each_once(count);
    std::iota(each_once.begin(), each_once.end(), 0);
    const auto dataset = training(all_of_it);
    CHECK(sorted(starts(*dataset, 0)) == each_once);
    CHECK(sorted(starts(*dataset, 5)) == each_once);
  }
}

TEST_CASE_FIXTURE(Rows, "the shuffle takes any row to any place about equally often") {
  constexpr int64_t rows = 10;
  constexpr int64_t epochs = 2000;
  setup.sequence_length = 1;
  write_letters(rows + 1);
  const auto dataset = training(all_of_it);
  Numbers counts(rows * rows);
  for (int64_t number = 0; number < rows * epochs; ++number) {
    ++counts.at(((number % rows) * rows) + row(*dataset, number).tokens[0] - first_letter);
  }
  // Each count has a mean of 200 and a standard deviation of 13.
  CHECK(std::ranges::min(counts) > 145);
  CHECK(std::ranges::max(counts) < 255);
}

TEST_CASE_FIXTURE(Rows,
                  "epochs cut the text at different places, and stay out of the held-out end") {
  std::mt19937 random(1);
  for (int trial = 0; trial < 20; ++trial) {
    const int64_t length = setup.sequence_length = 2 + (random() % 5);
    const int64_t size = (3 * length) + (random() % 40);
    write_letters(2 * size);
    const auto dataset = training("train = 'a.txt'\nencoding = 'bytes'\neval_fraction = 0.5");
    CHECK(dataset->rows() == (size - 1) / length);
    CHECK(sorted(starts(*dataset, 0)).front() == 0);
    std::set<int64_t> ever;
    for (int64_t epoch = 0; epoch < 80; ++epoch) {
      const Numbers cuts = sorted(starts(*dataset, epoch));
      CHECK(cuts.front() < length);
      CHECK(cuts.back() + length < size);
      for (size_t i = 1; i < cuts.size(); ++i) {
        const int64_t distance = cuts[i] - cuts[i - 1];
        CHECK((distance == length || (i + 1 == cuts.size() && distance > 0 && distance < length)));
      }
      ever.insert(cuts.begin(), cuts.end());
    }
    CHECK(std::ssize(ever) == size - length);
  }
}

TEST_CASE_FIXTURE(Rows, "the order depends on the seed and the epoch, and never changes") {
  write_letters(33);
  const auto dataset = training(all_of_it);
  // Stored runs resume into this order.
  CHECK(starts(*dataset, 0) == Numbers{0, 20, 16, 8, 28, 4, 24, 12});
  CHECK(starts(*dataset, 1) == Numbers{6, 28, 14, 18, 2, 10, 26, 22});
  setup.seed = 2;
  CHECK(starts(*training(all_of_it), 0) != starts(*dataset, 0));
}

TEST_CASE_FIXTURE(Rows, "R6 a row depends on its number alone, not on what was read or by whom") {
  write_letters(most_letters);
  for (const std::string_view toml : {all_of_it, std::string_view("train = 'synthetic'")}) {
    constexpr int64_t first = 1'000'000'000'000;
    const auto shared = training(toml);
    const auto read_many = [&] {
      std::vector<OwnedRow> rows;
      rows.reserve(200);
      for (int64_t number = first; number < first + 200; ++number) {
        rows.push_back(row(*shared, number));
      }
      return rows;
    };
    auto other_thread = std::async(std::launch::async, read_many);
    const std::vector<OwnedRow> rows = read_many();
    CHECK(other_thread.get() == rows);
    for (const int64_t index : {199, 3, 77}) {
      CHECK(row(*training(toml), first + index) == rows[index]);
    }
  }
}

TEST_CASE_FIXTURE(Rows, "evaluation counts every target once, whatever the lengths") {
  const std::string text = "The quick brown fox.";
  for (size_t size = 2; size <= text.size(); ++size) {
    // In two files, so that rows straddle their seam.
    folder.write("texts/a.txt", text.substr(0, size / 3));
    folder.write("texts/b.txt", text.substr(size / 3, size - (size / 3)));
    for (setup.sequence_length = 1; setup.sequence_length < 23; ++setup.sequence_length) {
      const auto dataset = evaluation("eval = 'texts'");
      CHECK(text_of(*dataset) == text.substr(0, size));
      CHECK(row(*dataset, dataset->rows().value() - 1).weights[0] == 1);
    }
  }
}

TEST_CASE_FIXTURE(Rows, "the last evaluation row is padded with valid ids that count for nothing") {
  folder.write("a.txt", "abcdefg");
  CHECK(row(*evaluation("eval = 'a.txt'"), 1) == OwnedRow{.tokens = {'e', 'f', 0, 0},
                                                          .targets = {'f', 'g', 0, 0},
                                                          .weights = {1, 1, 0, 0},
                                                          .positions = {0, 1, 2, 3},
                                                          .segments = {1, 1, 0, 0}});
}

TEST_CASE_FIXTURE(Rows, "synthetic rows are endless, and use the whole vocabulary") {
  setup = {.sequence_length = 2000, .vocab_size = 50};
  const Loaded<DataSource> source("files", "train = 'Synthetic'");
  CHECK(source->tokenizer() == nullptr);
  CHECK(source->open_evaluation(setup) == nullptr);
  const auto dataset = source->open_training(setup);
  CHECK_FALSE(dataset->rows());

  const OwnedRow first = row(*dataset, 0);
  const std::set<int64_t> ids(first.tokens.begin(), first.tokens.end());
  CHECK(ids.size() == 50);
  CHECK(*ids.begin() == 0);
  CHECK(*ids.rbegin() == 49);
  CHECK(std::equal(first.tokens.begin() + 1, first.tokens.end(), first.targets.begin()));
  CHECK(std::ranges::count(first.weights, 1.0F) == 2000);
  CHECK(row(*dataset, 1) != first);
  setup.seed = 1;
  CHECK(row(*source->open_training(setup), 0) != first);
}

}  // namespace
}  // namespace trainer::testing
