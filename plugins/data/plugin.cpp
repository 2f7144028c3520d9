// The data source `files`: which part of the files goes to training, and which to evaluation.
#include <algorithm>
#include <format>
#include <list>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <utility>

#include <trainer/api/data.h>
#include <trainer/api/log.h>
#include <trainer/api/plugin.h>
#include <trainer/api/random.h>
#include <trainer/sdk/io/text.h>

#include "opening.h"
#include "rows/mixture.h"
#include "shard_folder.h"
#include "source_files.h"
#include "tasks/questions.h"
#include "training_position.h"
#include "vocabulary/training.h"

namespace trainer::data {
namespace {

class Files final : public DataSource,
                    public TokenWriter,
                    public TokenizerTrainer,
                    public ExampleSource,
                    public TaskSource {
 public:
  static void declare_options(Options& options) {
    Sources::declare_options(options);
    declare_tokenizer_options(options);
    RecordEncoder::declare_options(options);
    options
        .declare("shuffle", OptionType::boolean,
                 "Split and shuffle the data anew in every epoch; modelzoo uses Model Zoo's order")
        .words({"modelzoo"})
        .by_default(true)
        .on_resume(OnResume::guarded)
        .not_for(OptionUse::evaluating);
    options
        .declare("packing", OptionType::boolean,
                 "Sequence packing: fill each sequence with several documents, which do not attend "
                 "to each other")
        .by_default(false)
        .on_resume(OnResume::guarded);
    options
        .declare("fill_length", OptionType::integer,
                 "The length in tokens to which texts are split and examples are packed")
        .by_default_from("data.sequence_length, as it was before a long example raised it")
        .at_least(1)
        .on_resume(OnResume::guarded);
    // The fingerprint guards a resume against any change of these that matters.
    options
        .declare("eval_counts_examples", OptionType::boolean,
                 "Limit the default validation split to a tenth of the examples")
        .by_default(true)
        .formerly(false)
        .on_resume(OnResume::harmless);
    options
        .declare("overlong", OptionType::choice,
                 "What to do with an example that is longer than data.sequence_length")
        .words({"refuse", "cut", "drop"})
        .by_default("refuse")
        .formerly("cut")
        .on_resume(OnResume::harmless);
    options
        .declare("require_end_token", OptionType::boolean,
                 "Refuse documents if the tokenizer has no end-of-text token")
        .by_default(true)
        .formerly(false)
        .on_resume(OnResume::harmless)
        .also_for(OptionUse::tokenizing);
    options
        .declare("fingerprint", OptionType::choice,
                 "How much of other programs' large token files is hashed to detect changes")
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
    reading_.records = &encoders_.emplace_back(options, *tokenizer_);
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
    if (asked == ExampleSource::id && tokenizer_) {
      return static_cast<ExampleSource*>(this);
    }
    if (asked == TaskSource::id && tokenizer_) {
      return static_cast<TaskSource*>(this);
    }
    if (asked == TokenizerTrainer::id && tokenizer_) {
      return static_cast<TokenizerTrainer*>(this);
    }
    if (asked == TokenizerFiles::id) {
      return static_cast<TokenizerFiles*>(tokenizer_.get());
    }
    return asked == TokenWriter::id && tokenizer_ ? static_cast<TokenWriter*>(this) : nullptr;
  }

  Fit fit_examples(const ExampleSource::Request& request) override {
    prepare(request.setup);
    Fit fit{.sequence_length = request.setup.sequence_length, .trains_on_examples = request.trains};
    if (request.trains) {
      for (const Source& source : sources_.training) {
        const SelectedFiles& selected = files_->of(source);
        const int64_t examples = make_room(selected.files, source, request, fit);
        fit.trains_on_examples = fit.trains_on_examples && examples > 0;
        if (sources_.evaluation.empty() && uses_validation(selected)) {
          make_room(selected.validation, source, request, fit);
        } else if (request.may_train_on_all && examples > 0) {
          hold_out_none_of_a_few(examples);
        }
      }
    }
    for (const Source& source : sources_.evaluation) {
      make_room(files_->of(source).files, source, request, fit);
    }
    lengthen(fit, request.setup.longest_question, request);
    // One long example must change neither the windows of a text nor the size of a packed batch.
    if (fit.sequence_length > request.setup.sequence_length && !options_.has("fill_length")) {
      options_.set("fill_length", request.setup.sequence_length, "the usual data.sequence_length");
    }
    fit.has_validation_set = has_validation_set();
    return fit;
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
        return std::make_unique<Epochs>(
            all.samples(0, training_size(all, selected), Use::training, limit_in(setup)),
            source.subset, setup.sequence_length, describe_left_out(selected.left_out));
      };
      members.push_back({source.name, source.blaming(open_rows), source.weight});
    }
    warn_of_idle_formats();
    if (setup.records != RecordKind::sequences) {
      options_.warn_of_no_effect("packing",
                                 "under this objective, which computes no padding anyway");
    }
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
    if (has_validation_set()) {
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

  bool offers(RecordKind records) const override {
    return records == RecordKind::sequences ||
           (tokenizer_ && (options_.has("train") || !options_.tables("mix").empty() ||
                           !sources_.evaluation.empty()));
  }

  std::string label() const override {
    if (!options_.tables("mix").empty()) {
      return "mix";
    }
    return options_.has("train") ? label_of(options_.strings("train").front()) : "demo";
  }

  TokenWriter::Totals write_tokens(const TokenWriter::Request& request) override {
    return write_shards(sources_.training.front().selection, reading_, request);
  }

  TokenizerTrainer::Totals train_tokenizer(const TokenizerTrainer::Request& request) override {
    return data::train_tokenizer(sources_.training.front().selection, options_, request);
  }

  std::vector<Question> read_questions(const std::string& path, bool are_examples) override {
    return data::read_questions({.entries = {path},
                                 .format = "auto",
                                 .encoding = encoding_in(options_),
                                 .use = are_examples ? Use::training : Use::evaluation,
                                 .options = &options_});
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

  bool has_validation_set() const {
    return !sources_.evaluation.empty() || options_.value("eval_fraction") != Value(0.0);
  }

  ExampleLimit limit_in(const DataSetup& setup) const {
    const Overlong otherwise = options_.is("overlong", "cut") ? Overlong::cut : Overlong::drop;
    return {setup.sequence_length, options_.is("overlong", "refuse") ? Overlong::refuse : otherwise,
            setup.context_length};
  }

  static void lengthen(Fit& fit, int64_t needed, const ExampleSource::Request& request) {
    if (needed > fit.sequence_length) {
      const int64_t rounded = (needed + request.multiple - 1) / request.multiple * request.multiple;
      fit.sequence_length = std::min(rounded, request.most_length);
    }
  }

  /// Lengthens the sequences for the examples of these files. Returns their number, or 0 if the
  /// files hold mostly text.
  int64_t make_room(const std::vector<DataFile>& files, const Source& source,
                    const ExampleSource::Request& request, Fit& fit) {
    // Other files are opened later, so that a fault in the options need not wait for them.
    if (std::ranges::none_of(files, [](const DataFile& file) {
          return file.format == Format::shard ||
                 (is_raw(file.format) && file.format != Format::text);
        })) {
      return 0;
    }
    return source.blaming([&] {
      const Collection& all = open(files, source, request.setup);
      const ExampleLengths lengths = all.measure_examples(request.most_length);
      const int64_t longest =
          options_.is("overlong", "drop") ? lengths.longest_within : lengths.longest;
      lengthen(fit, longest + request.setup.new_tokens, request);
      return 2 * lengths.tokens >= all.tokens() ? lengths.examples : 0;
    });
  }

  /// A tenth of so few is less than one, and the loss on one would say little.
  void hold_out_none_of_a_few(int64_t examples) {
    constexpr int64_t fewest_to_split = 10;
    if (examples < fewest_to_split && sources_.training.size() == 1 &&
        sources_.evaluation.empty() && !options_.has("eval_fraction")) {
      options_.set("eval_fraction", 0.0, "since there are few examples");
      log::warning(std::format(
          "with fewer than {} examples, all are trained on; for a validation set, set data.eval or "
          "data.eval_fraction",
          fewest_to_split));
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
      return std::make_unique<Epochs>(all.samples(0, all.size(), Use::evaluation, limit_in(setup)),
                                      source.subset, setup.sequence_length,
                                      describe_left_out(selected.left_out));
    }
    const bool is_split = uses_validation(selected);
    const Collection& all = open(is_split ? selected.validation : selected.files, source, setup);
    return std::make_unique<Epochs>(all.samples(is_split ? 0 : training_size(all, selected),
                                                all.size(), Use::evaluation, limit_in(setup)),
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
    // Beside one long example, a tenth of the tokens may be most of the others.
    const int64_t by_examples =
        options_.boolean("eval_counts_examples") ? all.start_of_last_examples(10).value_or(0) : 0;
    return std::max(
        {keep(0.1), by_examples, all.size() - std::max<int64_t>(1, static_cast<int64_t>(most))});
  }

  const Collection& open(const std::vector<DataFile>& files, const Source& source,
                         const DataSetup& setup) {
    std::unique_ptr<Collection>& collection = opened_[&files];
    if (!collection) {
      const int64_t fill =
          options_.has("fill_length") ? options_.integer("fill_length") : INT64_MAX;
      ReadingRules reading = reading_;
      reading.records =
          &encoders_.emplace_back(options_, *tokenizer_, source.options, setup.records);
      collection = open_collection(files, source.selection, reading,
                                   {.length = std::min(fill, setup.sequence_length),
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

  Options& options_;
  Sources sources_;
  /// No option, model or shard has named one.
  bool lacks_tokenizer_ = false;
  std::unique_ptr<TextTokenizer> tokenizer_;
  /// A collection needs its encoder again to say where an example came from.
  std::list<RecordEncoder> encoders_;
  ReadingRules reading_;
  std::unique_ptr<SourceFiles> files_;
  std::unique_ptr<Cache> cache_;
  std::map<const std::vector<DataFile>*, std::unique_ptr<Collection>> opened_;
  TrainingPosition position_;
};

}  // namespace
}  // namespace trainer::data

TRAINER_PLUGIN(registry) {
  registry.add<trainer::data::Files>(
      "files", "Text, JSON, CSV, Parquet, Arrow, token files, or synthetic tokens");
}
