// The data source `files`: which part of the files goes to training, and which to evaluation.
#include <algorithm>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <utility>

#include <trainer/api/data.h>
#include <trainer/api/plugin.h>
#include <trainer/api/random.h>

#include "opening.h"
#include "rows/mixture.h"
#include "shard_folder.h"
#include "source_files.h"
#include "training_position.h"

namespace trainer::data {
namespace {

class Files final : public DataSource, public TokenWriter {
 public:
  static void declare_options(Options& options) {
    Sources::declare_options(options);
    declare_tokenizer_options(options);
    RecordEncoder::declare_options(options);
    options
        .declare(
            "shuffle", OptionType::boolean,
            "Cut and order the rows anew in every epoch; modelzoo orders them as Model Zoo does")
        .words({"modelzoo"})
        .by_default(true)
        .on_resume(OnResume::guarded)
        .not_for(OptionUse::evaluating);
    options
        .declare("packing", OptionType::boolean,
                 "Fill rows with documents that do not see each other")
        .by_default(false)
        .on_resume(OnResume::guarded);
    options
        .declare("require_end_token", OptionType::boolean,
                 "Refuse documents that the tokenizer has no token to end")
        .by_default(true)
        .formerly(false)
        .on_resume(OnResume::harmless)
        .also_for(OptionUse::tokenizing);
    options
        .declare("fingerprint", OptionType::choice,
                 "How much of other programs' large token files is hashed, to notice a change")
        .words({"whole", "sample"})
        .by_default("whole")
        .formerly("sample")
        .on_resume(OnResume::harmless);
    Cache::declare_options(options);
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
    lacks_tokenizer_ = options.is("tokenizer", "auto");
    tokenizer_ = make_tokenizer(options);
    reading_.tokenizer = tokenizer_.get();
    reading_.records = &records_.emplace(options, *tokenizer_);
    reading_.requires_end_token = options.boolean("require_end_token");
    reading_.hashes_whole_files = options.is("fingerprint", "whole");
  }

  void* query(std::string_view asked) noexcept override {
    if (asked == Stateful::id) {
      return static_cast<Stateful*>(&position_);
    }
    if (asked == DataContinuation::id) {
      return static_cast<DataContinuation*>(&position_);
    }
    if (asked == TokenizerFiles::id) {
      return static_cast<TokenizerFiles*>(tokenizer_.get());
    }
    return asked == TokenWriter::id && tokenizer_ ? static_cast<TokenWriter*>(this) : nullptr;
  }

  std::unique_ptr<Dataset> open_training(const DataSetup& setup) override {
    if (sources_.training.empty()) {
      return synthetic_rows(setup);
    }
    prepare(setup);
    std::vector<Member> members;
    for (const Source& source : sources_.training) {
      const SelectedFiles& selected = files_->of(source);
      const auto open_rows = [&] {
        const Collection& all = open(selected.files, source, setup);
        return std::make_unique<Epochs>(all.samples(0, training_size(all, selected), Use::training),
                                        source.subset, setup.sequence_length,
                                        describe_left_out(selected.left_out));
      };
      members.push_back({source.name, source.blaming(open_rows), source.weight});
    }
    warn_of_idle_formats();
    const bool has_their_order = options_.is("shuffle", "modelzoo");
    auto history = position_.begin(sources_.training, members, !has_their_order);
    if (has_their_order) {
      return in_model_zoos_order(std::move(members), setup.seed);
    }
    return mixture_of(std::move(members), std::move(history),
                      options_.boolean("shuffle")
                          ? std::optional(random::derive(setup.seed, "shuffle"))
                          : std::nullopt);
  }

  std::unique_ptr<Dataset> open_evaluation(const DataSetup& setup) override {
    prepare(setup);
    const bool holds_out = sources_.evaluation.empty();
    std::vector<Member> members;
    if (!holds_out || options_.value("eval_fraction") != Value(0.0)) {
      for (const Source& source : holds_out ? sources_.training : sources_.evaluation) {
        const SelectedFiles& selected = files_->of(source);
        members.push_back(
            {source.name, source.blaming([&] { return evaluated_rows(source, selected, setup); })});
      }
    }
    cache_->trim();
    if (members.empty()) {
      return nullptr;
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
    return write_shards(sources_.training.front().selection, reading_, request);
  }

 private:
  void prepare(const DataSetup& setup) {
    constexpr int64_t byte_values = 256;
    if (!files_) {
      files_ = std::make_unique<SourceFiles>(sources_, setup.demo_folder);
      cache_ = std::make_unique<Cache>(options_, setup.leaves_nothing);
      reading_.is_tokenizer_unknown =
          lacks_tokenizer_ && setup.is_model_trained && setup.vocab_size > byte_values;
    }
  }

  /// Whether a training source is evaluated on its own split, rather than on its end.
  bool uses_validation(const SelectedFiles& selected) const {
    return !selected.validation.empty() && !options_.has("eval_fraction");
  }

  std::unique_ptr<Epochs> evaluated_rows(const Source& source, const SelectedFiles& selected,
                                         const DataSetup& setup) {
    if (source.selection.use == Use::evaluation) {
      const Collection& all = open(selected.files, source, setup);
      return std::make_unique<Epochs>(all.samples(0, all.size(), Use::evaluation), source.subset,
                                      setup.sequence_length, describe_left_out(selected.left_out));
    }
    const bool is_split = uses_validation(selected);
    const Collection& all = open(is_split ? selected.validation : selected.files, source, setup);
    return std::make_unique<Epochs>(
        all.samples(is_split ? 0 : training_size(all, selected), all.size(), Use::evaluation),
        std::nullopt, setup.sequence_length, "");
  }

  /// How much of a training source is not held out.
  int64_t training_size(const Collection& all, const SelectedFiles& selected) const {
    constexpr double most_tokens_held_out_by_default = 1'000'000;
    const auto size = static_cast<double>(all.size());
    const auto keep = [size](double held_out) {
      return static_cast<int64_t>(size * (1 - held_out));
    };
    if (!sources_.evaluation.empty() || uses_validation(selected)) {
      return all.size();
    }
    if (options_.has("eval_fraction")) {
      return keep(options_.real("eval_fraction"));
    }
    const double most = most_tokens_held_out_by_default *
                        (size / static_cast<double>(std::max<int64_t>(all.tokens(), 1)));
    return std::max(keep(0.1), all.size() - std::max<int64_t>(1, static_cast<int64_t>(most)));
  }

  const Collection& open(const std::vector<DataFile>& files, const Source& source,
                         const DataSetup& setup) {
    std::unique_ptr<Collection>& collection = opened_[&files];
    if (!collection) {
      collection = open_collection(files, source.selection, reading_,
                                   {.length = setup.sequence_length,
                                    .vocab_size = setup.vocab_size,
                                    .packing = options_.boolean("packing"),
                                    .cache = cache_.get()});
    }
    return *collection;
  }

  void warn_of_idle_formats() {
    std::set<const Options*> idle{&options_};
    std::set<const Options*> used;
    for (const std::vector<Source>* sources : {&sources_.training, &sources_.evaluation}) {
      for (const Source& source : *sources) {
        const bool decides = std::ranges::any_of(files_->of(source).files, &DataFile::is_stated);
        (decides ? used : idle).insert(source.format_options);
      }
    }
    for (const Options* options : idle) {
      if (!used.contains(options) && !options->is("format", "auto")) {
        options->warn_of_no_effect("format", "on these files, whose format is known without it");
      }
    }
  }

  const Options& options_;
  Sources sources_;
  /// No option, model or shard has named one.
  bool lacks_tokenizer_ = false;
  std::unique_ptr<TextTokenizer> tokenizer_;
  std::optional<RecordEncoder> records_;
  ReadingRules reading_;
  std::unique_ptr<SourceFiles> files_;
  std::unique_ptr<Cache> cache_;
  std::map<const std::vector<DataFile>*, std::unique_ptr<Collection>> opened_;
  TrainingPosition position_;
};

}  // namespace
}  // namespace trainer::data

TRAINER_PLUGIN(registry) {
  registry.add<trainer::data::Files>("files", "Text, JSON Lines, token files, or synthetic tokens");
}
