// The data source `files`: which part of the files goes to training, and which to evaluation.
#include <algorithm>
#include <format>
#include <map>
#include <memory>
#include <utility>

#include <trainer/api/data.h>
#include <trainer/api/error.h>
#include <trainer/api/plugin.h>
#include <trainer/api/random.h>

#include "files/file_list.h"
#include "opening.h"
#include "rows/datasets.h"
#include "sources.h"
#include "text_tokenizer.h"

namespace trainer::data {
namespace {

/// Whatever is wrong with data is the fault of the option that names it.
template <class Action>
auto blaming(const Source& source, const Action& action) {
  try {
    return action();
  } catch (const Error& error) {
    throw Refusal(std::format("{}: {}", source.option, error.what()));
  }
}

class Files final : public DataSource, public TokenWriter {
 public:
  static void declare_options(Options& options) {
    Sources::declare_options(options);
    declare_tokenizer_options(options);
    options
        .declare(
            "shuffle", OptionType::boolean,
            "Cut and order the rows anew in every epoch; modelzoo orders them as Model Zoo does")
        .words({"modelzoo"})
        .by_default(true)
        .on_resume(OnResume::guarded);
    options
        .declare("packing", OptionType::boolean,
                 "Fill rows with documents that do not see each other")
        .by_default(false)
        .on_resume(OnResume::guarded);
    options.declare("cache_dir", OptionType::path, "Where the tokens of large texts are kept")
        .by_default_from("trainer/data in the user's cache folder")
        .per_host()
        .on_resume(OnResume::harmless);
  }

  explicit Files(Options& options) : options_(options), sources_(options) {
    if (sources_.training.empty()) {
      return;
    }
    for (const Source& source : sources_.training) {
      if (const auto tokenizer =
              options.is("tokenizer", "auto") ? tokenizer_beside(source.selection) : std::nullopt) {
        options.resolve("tokenizer", tokenizer->string());
      }
    }
    tokenizer_ = make_tokenizer(options);
  }

  void* query(std::string_view asked) noexcept override {
    return asked == TokenWriter::id && tokenizer_ ? static_cast<TokenWriter*>(this) : nullptr;
  }

  std::unique_ptr<Dataset> open_training(const DataSetup& setup) override {
    if (sources_.training.empty()) {
      return synthetic_rows(setup);
    }
    const bool is_mixture = sources_.training.size() > 1;
    std::vector<Member> members;
    for (const Source& source : sources_.training) {
      std::optional<uint64_t> key;
      if (options_.value("shuffle") == Value(true)) {
        key = random::derive(setup.seed, "shuffle");
        key = is_mixture ? random::derive(*key, members.size()) : key;
      }
      members.push_back({source.name,
                         blaming(source,
                                 [&] {
                                   const Collection& all = open(source, setup);
                                   return epochs_of(
                                       all.samples(0, training_size(all), Use::training),
                                       source.subset, key, setup.sequence_length);
                                 }),
                         source.weight});
    }
    if (options_.is("shuffle", "modelzoo")) {
      return in_model_zoos_order(std::move(members), setup.seed);
    }
    return is_mixture ? mixture_of(std::move(members)) : std::move(members.front().rows);
  }

  std::unique_ptr<Dataset> open_evaluation(const DataSetup& setup) override {
    const bool holds_out = sources_.evaluation.empty();
    if (sources_.training.empty() || (holds_out && options_.value("eval_fraction") == Value(0.0))) {
      return nullptr;
    }
    std::vector<Member> members;
    for (const Source& source : holds_out ? sources_.training : sources_.evaluation) {
      members.push_back({source.name, blaming(source, [&] {
                           const Collection& all = open(source, setup);
                           return epochs_of(all.samples(holds_out ? training_size(all) : 0,
                                                        all.size(), Use::evaluation),
                                            holds_out ? std::nullopt : source.subset, std::nullopt,
                                            setup.sequence_length);
                         })});
    }
    return members.front().name.empty() ? std::move(members.front().rows)
                                        : parts_of(std::move(members));
  }

  const Tokenizer* tokenizer() override { return tokenizer_.get(); }

  std::string label() const override {
    if (!options_.tables("mix").empty()) {
      return "mix";
    }
    return options_.has("train") ? label_of(options_.strings("train").front()) : "demo";
  }

  Totals write_tokens(const Request& request) override {
    return write_shards(sources_.training.front().selection, *tokenizer_, request);
  }

 private:
  /// How much of a training source is not held out.
  int64_t training_size(const Collection& all) const {
    constexpr double most_tokens_held_out_by_default = 1'000'000;
    const auto size = static_cast<double>(all.size());
    const auto keep = [size](double held_out) {
      return static_cast<int64_t>(size * (1 - held_out));
    };
    if (!sources_.evaluation.empty()) {
      return all.size();
    }
    if (options_.has("eval_fraction")) {
      return keep(options_.real("eval_fraction"));
    }
    const double most = most_tokens_held_out_by_default *
                        (size / static_cast<double>(std::max<int64_t>(all.tokens(), 1)));
    return std::max(keep(0.1), all.size() - std::max<int64_t>(1, static_cast<int64_t>(most)));
  }

  const Collection& open(const Source& source, const DataSetup& setup) {
    std::unique_ptr<Collection>& collection = opened_[&source];
    if (!collection) {
      Selection selection = source.selection;
      if (selection.entries.empty()) {
        selection.entries = {setup.demo_folder.string()};
      }
      collection = open_collection(
          selection, *tokenizer_,
          {.length = setup.sequence_length,
           .vocab_size = setup.vocab_size,
           .packing = options_.boolean("packing"),
           .cache_folder = options_.has("cache_dir") ? options_.string("cache_dir") : ""});
    }
    return *collection;
  }

  const Options& options_;
  Sources sources_;
  std::unique_ptr<TextTokenizer> tokenizer_;
  std::map<const Source*, std::unique_ptr<Collection>> opened_;
};

}  // namespace
}  // namespace trainer::data

TRAINER_PLUGIN(registry) {
  registry.add<trainer::data::Files>("files", "Text, JSON Lines, token files, or synthetic tokens");
}
