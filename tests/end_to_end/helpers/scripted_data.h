#pragma once

#include <csignal>
#include <fstream>
#include <memory>
#include <optional>
#include <string>

#include <trainer/api/data.h>
#include <trainer/api/options.h>
#include <trainer/api/random.h>

namespace trainer::probes {

/// One row for each entry of `targets`, over and over. A row's tokens depend on that entry alone.
class ScriptedRows final : public Dataset {
 public:
  ScriptedRows(const Options& options, bool held_out) : options_(options), held_out_(held_out) {}

  std::optional<int64_t> rows() const override {
    return std::ssize(options_.value("targets").list());
  }

  void read(int64_t number, const Row& row) const override {
    if (held_out_ && options_.boolean("terminate_in_evaluation")) {
      (void)std::raise(SIGTERM);
    }
    if (!held_out_ && options_.has("read_log")) {
      std::ofstream(options_.string("read_log"), std::ios::app) << number << '\n';
    }
    const int64_t targets = options_.value("targets").list().at(number % *rows()).integer();
    const auto token = [&](int64_t place) {
      return static_cast<int64_t>(random::derive(targets, place) % options_.integer("ids"));
    };
    const bool is_packed = options_.boolean("pack_odd_rows") && targets % 2 == 1;
    for (int64_t place = 0; place < std::ssize(row.tokens); ++place) {
      row.tokens[place] = token(place);
      row.targets[place] = token(place + 1);
      row.weights[place] = place < targets ? 1.0F : 0.0F;
      row.segments[place] = place < targets ? 1 + (is_packed ? place / 5 : 0) : 0;
      row.positions[place] = place;
    }
  }

  std::string fingerprint() const override { return options_.value("targets").to_toml(); }
  std::string summary() const override { return "scripted rows"; }

 private:
  const Options& options_;
  bool held_out_;
};

class ScriptedData final : public DataSource {
 public:
  static void declare_options(Options& options) {
    options.declare("targets", OptionType::integer, "How many each row has").list();
    options.declare("ids", OptionType::integer, "How many tokens there are").by_default(256);
    options
        .declare("pack_odd_rows", OptionType::boolean, "Several documents if the targets are odd")
        .by_default(false);
    options.declare("read_log", OptionType::path, "Gets the number of each training row read")
        .on_resume(OnResume::harmless);
    options.declare("terminate_in_evaluation", OptionType::boolean, "Raise SIGTERM there")
        .by_default(false)
        .on_resume(OnResume::harmless);
  }

  explicit ScriptedData(Options& options) : options_(options) {}

  std::unique_ptr<Dataset> open_training(const DataSetup& /*setup*/) override {
    return std::make_unique<ScriptedRows>(options_, false);
  }
  std::unique_ptr<Dataset> open_evaluation(const DataSetup& /*setup*/) override {
    return std::make_unique<ScriptedRows>(options_, true);
  }
  const Tokenizer* tokenizer() override { return nullptr; }
  std::string label() const override { return "scripted"; }

 private:
  const Options& options_;
};

}  // namespace trainer::probes
