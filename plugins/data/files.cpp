// The data source `files`: its options, and which text goes to training and which to evaluation.
#include <algorithm>
#include <filesystem>
#include <format>
#include <memory>
#include <string>
#include <vector>

#include <trainer/api/data.h>
#include <trainer/api/error.h>
#include <trainer/api/plugin.h>

#include "byte_tokenizer.h"
#include "corpus.h"
#include "datasets.h"
#include "file_list.h"

namespace trainer::data {
namespace {

class Files final : public DataSource {
 public:
  static void declare_options(Options& options) {
    // The host compares fingerprints, so data may move.
    options.declare("train", OptionType::path, "Text to train on: files, folders or globs")
        .list()
        .words({"synthetic"})
        .by_default_from("the program's own manual and headers")
        .on_resume(OnResume::harmless);
    options.declare("eval", OptionType::path, "Text to evaluate on: files, folders or globs")
        .list()
        .on_resume(OnResume::harmless);
    options.declare("eval_fraction", OptionType::real, "With no eval, the end of train to hold out")
        .by_default_from("a tenth, up to a million tokens")
        .at_least(0)
        .below(1)
        .on_resume(OnResume::guarded);
    options.declare("format", OptionType::choice, "What the files hold")
        .words({"auto", "text"})
        .by_default("auto")
        .on_resume(OnResume::guarded);
    options.declare("tokenizer", OptionType::choice, "How text becomes tokens")
        .words({"auto", "bytes"})
        .by_default("auto")
        .on_resume(OnResume::guarded);
    options.declare("shuffle", OptionType::boolean, "Cut and order the rows anew in every epoch")
        .by_default(true)
        .on_resume(OnResume::guarded);
  }

  explicit Files(Options& options)
      : options_(options),
        synthetic_(options.is("train", "synthetic")),
        format_stated_(!options.is("format", "auto")) {
    check_paths("train");
    check_paths("eval");
    if (synthetic_) {
      check_synthetic();
      return;
    }
    if (options.has("eval") && asks_to_hold_out()) {
      options.refuse("eval_fraction", "data.eval is set too; remove one, or set this to 0");
    }
    options.resolve("format", "text");
    options.resolve("tokenizer", "bytes");
  }

  std::unique_ptr<Dataset> open_training(const DataSetup& setup) override {
    if (synthetic_) {
      return synthetic_rows(setup);
    }
    const std::shared_ptr<const Corpus> corpus = training_corpus(setup);
    return training_rows({corpus, 0, training_size(corpus->size())}, setup,
                         options_.boolean("shuffle"));
  }

  std::unique_ptr<Dataset> open_evaluation(const DataSetup& setup) override {
    if (options_.has("eval")) {
      const std::shared_ptr<const Corpus> corpus = open("eval", options_.strings("eval"), setup);
      return evaluation_rows({corpus, 0, corpus->size()}, setup);
    }
    if (synthetic_ || (options_.has("eval_fraction") && !asks_to_hold_out())) {
      return nullptr;
    }
    const std::shared_ptr<const Corpus> corpus = training_corpus(setup);
    return evaluation_rows({corpus, training_size(corpus->size()), corpus->size()}, setup);
  }

  const Tokenizer* tokenizer() override { return synthetic_ ? nullptr : &tokenizer_; }

  std::string label() const override {
    return options_.has("train") ? label_of(options_.strings("train").front()) : "demo";
  }

 private:
  bool asks_to_hold_out() const {
    return options_.has("eval_fraction") && options_.real("eval_fraction") > 0;
  }

  void check_paths(const char* option) const {
    const std::vector<std::string> entries = options_.strings(option);
    if (options_.has(option) && entries.empty()) {
      options_.refuse(option, "the list is empty; name some text, or remove the option");
    }
    if (entries.size() > 1 && std::ranges::count(entries, "synthetic") > 0) {
      options_.refuse(option, "synthetic data stands alone; a file of that name is ./synthetic");
    }
  }

  void check_synthetic() const {
    const auto refuse_if = [this](bool asked, const char* option) {
      if (asked) {
        options_.refuse(option, "this has no effect on synthetic data; remove it");
      }
    };
    refuse_if(options_.has("eval"), "eval");
    refuse_if(asks_to_hold_out(), "eval_fraction");
    refuse_if(format_stated_, "format");
    refuse_if(!options_.is("tokenizer", "auto"), "tokenizer");
    refuse_if(!options_.boolean("shuffle"), "shuffle");
  }

  /// How many of the tokens of `train` are not held out.
  int64_t training_size(int64_t tokens) const {
    constexpr int64_t most_held_out_by_default = 1'000'000;
    const auto keep = [tokens](double held_out) {
      return static_cast<int64_t>(static_cast<double>(tokens) * (1 - held_out));
    };
    if (options_.has("eval")) {
      return tokens;
    }
    if (options_.has("eval_fraction")) {
      return keep(options_.real("eval_fraction"));
    }
    return std::max(keep(0.1), tokens - most_held_out_by_default);
  }

  /// Such files can pass for text, but whoever gives one rarely means that.
  void check_format(const std::filesystem::path& file) const {
    if (!format_stated_ && (file.extension() == ".jsonl" || file.extension() == ".bin")) {
      throw Refusal(std::format(
          "by its name, {} is not plain text, the one format that can be read; if it is, set "
          "data.format to \"text\"",
          file.string()));
    }
  }

  std::shared_ptr<const Corpus> open(const char* option, const std::vector<std::string>& entries,
                                     const DataSetup& setup) const {
    try {
      const std::vector<std::filesystem::path> files = list_files(entries);
      for (const std::filesystem::path& file : files) {
        check_format(file);
      }
      auto corpus = std::make_shared<const Corpus>(files, setup.vocab_size);
      if (corpus->size() == 0) {
        throw Refusal("there is no text in " + corpus->name());
      }
      return corpus;
    } catch (const Refusal& refusal) {
      throw Refusal(std::format("{}.{}: {}", options_.section(), option, refusal.what()));
    }
  }

  std::shared_ptr<const Corpus> training_corpus(const DataSetup& setup) {
    if (!training_corpus_) {
      const std::vector<std::string> demo{setup.demo_folder};
      training_corpus_ =
          open("train", options_.has("train") ? options_.strings("train") : demo, setup);
    }
    return training_corpus_;
  }

  const Options& options_;
  bool synthetic_;
  bool format_stated_;
  ByteTokenizer tokenizer_;
  std::shared_ptr<const Corpus> training_corpus_;
};

}  // namespace
}  // namespace trainer::data

TRAINER_PLUGIN(registry) {
  registry.add<trainer::data::Files>("files", "Text files as byte tokens, or synthetic tokens");
}
