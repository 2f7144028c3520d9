// Endless sums as bytes: "12+34=46 7+90=97 ...".
#include <string>

#include <trainer/api/data.h>
#include <trainer/api/plugin.h>
#include <trainer/api/random.h>

namespace {

using namespace trainer;

class Sums final : public Dataset {
 public:
  Sums(uint64_t key, uint64_t limit, std::optional<int64_t> rows)
      : key_(key), limit_(limit), rows_(rows) {}

  std::optional<int64_t> rows() const override { return rows_; }

  // A sequence depends only on its number, so any worker can read it and a resume repeats nothing.
  void read(int64_t number, const Row& row) const override {
    const uint64_t key = random::derive(key_, number);
    std::string text;
    while (text.size() <= row.tokens.size()) {
      const uint64_t left = random::derive(key, text.size()) % limit_;
      const uint64_t right = random::derive(key, text.size() + 1) % limit_;
      text += std::to_string(left) + '+' + std::to_string(right) + '=' +
              std::to_string(left + right) + ' ';
    }
    for (size_t place = 0; place < row.tokens.size(); ++place) {
      row.tokens[place] = static_cast<unsigned char>(text[place]);
      row.targets[place] = static_cast<unsigned char>(text[place + 1]);
      row.weights[place] = 1;
      row.positions[place] = static_cast<int64_t>(place);
      row.segments[place] = 1;
    }
  }

  std::string fingerprint() const override { return summary(); }
  std::string summary() const override { return "sums of numbers below " + std::to_string(limit_); }

 private:
  uint64_t key_;
  uint64_t limit_;
  std::optional<int64_t> rows_;
};

class MyPlugin final : public DataSource {
 public:
  static void declare_options(Options& options) {
    options.declare("limit", OptionType::integer, "The upper limit of the numbers to add")
        .by_default(100)
        .at_least(1)
        .on_resume(OnResume::guarded);
  }

  explicit MyPlugin(Options& options) : limit_(options.integer("limit")) {}

  std::unique_ptr<Dataset> open_training(const DataSetup& setup) override {
    return std::make_unique<Sums>(random::derive(setup.seed, "training"), limit_, std::nullopt);
  }
  std::unique_ptr<Dataset> open_evaluation(const DataSetup& setup) override {
    return std::make_unique<Sums>(random::derive(setup.seed, "evaluation"), limit_, 64);
  }
  // With a Tokenizer, `generate` and `data show` would give text.
  const Tokenizer* tokenizer() override { return nullptr; }
  std::string label() const override { return "my_plugin"; }

 private:
  uint64_t limit_;
};

}  // namespace

TRAINER_PLUGIN(registry) {
  registry.add<MyPlugin>("my_plugin", "Endless sums of two numbers");
}
