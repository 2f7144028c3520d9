#include "rows/modelzoo.h"

#include <algorithm>
#include <format>
#include <map>
#include <utility>

#include <nlohmann/json.hpp>

#include <trainer/api/error.h>
#include <trainer/sdk/io/checksum.h>
#include <trainer/sdk/io/text.h>

#include "files/corpus.h"
#include "files/hdf5_array.h"
#include "rows/windows.h"

namespace trainer::data {
namespace {

namespace fs = std::filesystem;

/// The rows of a sample, in their usual order. Only packed samples have the last two.
enum Feature { input_ids, loss_mask, labels, attention_span, position_ids };

/// What data_params.json says, in any of its releases.
struct Preparation {
  std::optional<int64_t> end_of_text;
  bool has_inverted_mask = false;
  /// 0 if it lists none.
  int64_t features = 0;
  /// Where each Feature lies in a sample.
  std::array<int64_t, 5> places{0, 1, 2, 3, 4};
};

void read_features(const nlohmann::json& features, const fs::path& file, Preparation& preparation) {
  constexpr std::array<std::string_view, 5> known{"input_ids", "attention_mask", "labels",
                                                  "attention_span", "position_ids"};
  for (int64_t place = 0; place < std::ssize(features); ++place) {
    const std::string name = features[place];
    const auto feature = std::ranges::find(known, name) - known.begin();
    if (feature >= std::min(std::ssize(known), std::ssize(features)) ||
        place >= std::ssize(known)) {
      throw Refusal(std::format("{} lists the feature '{}', so this is no data for a decoder",
                                file.string(), name));
    }
    if (std::count(features.begin(), features.end(), name) > 1) {
      throw Refusal(std::format("{} lists the feature '{}' twice", file.string(), name));
    }
    preparation.places.at(feature) = place;
  }
  preparation.features = std::ssize(features);
}

Preparation preparation_in(const fs::path& folder) {
  constexpr size_t size_limit = 16U << 20U;
  const fs::path file = folder / "data_params.json";
  Preparation preparation;
  if (!sdk::is_present(file)) {
    return preparation;
  }
  try {
    const std::string bytes = sdk::read_file(file, size_limit);
    const auto all =
        nlohmann::json::parse(sdk::normalize_text(bytes, file.string()).value_or(bytes));
    for (const auto& [key, section] : all.items()) {
      if (key == "features" && section.is_array()) {
        read_features(section, file, preparation);
      }
      if (section.contains("eos_id") && section["eos_id"].is_number_integer()) {
        preparation.end_of_text = section["eos_id"];
      }
      if (section.contains("inverted_mask") && section["inverted_mask"] == true) {
        preparation.has_inverted_mask = true;
      }
    }
  } catch (const nlohmann::json::exception& error) {
    throw Refusal(std::format("cannot read {}: {}", file.string(), error.what()));
  }
  return preparation;
}

struct PreparedFile {
  std::shared_ptr<const Hdf5Array> array;
  Preparation preparation;
};

class CorpusFile final : public TokenFile {
 public:
  CorpusFile(const PreparedFile& file, Separator separator)
      : array_(file.array),
        separator_(file.preparation.end_of_text ? Separator{file.preparation.end_of_text}
                                                : separator) {}

  const std::string& name() const override { return array_->name(); }
  int64_t size() const override { return array_->shape()[0]; }
  void read(int64_t first, std::span<int64_t> tokens) const override {
    array_->read(first, tokens);
  }
  bool knows_documents() const override { return separator_.id.has_value(); }
  std::vector<int64_t> starts_in(int64_t /*first*/,
                                 std::span<const int64_t> tokens) const override {
    return separator_.starts_in(tokens);
  }

 private:
  std::shared_ptr<const Hdf5Array> array_;
  Separator separator_;
};

/// The samples of all files, in one count.
class SampleFiles {
 public:
  SampleFiles(std::vector<PreparedFile> files, int64_t vocab_size)
      : files_(std::move(files)), vocab_size_(vocab_size) {
    for (const PreparedFile& file : files_) {
      firsts_.push_back(size() + file.array->shape()[0]);
    }
  }

  int64_t size() const { return firsts_.back(); }
  int64_t length() const { return files_.front().array->shape()[2]; }

  void read(int64_t index, const Row& row) const {
    const auto number = std::ranges::upper_bound(firsts_, index) - firsts_.begin() - 1;
    const auto& [array, preparation] = files_[number];
    const int64_t sample = index - firsts_[number];
    const int64_t features = array->shape()[1];
    std::vector<int64_t> values(features * length());
    array->read(sample, values);
    const auto value = [&](Feature feature, int64_t place) {
      return values.at((preparation.places.at(feature) * length()) + place);
    };
    const auto counts = [&](int64_t place) {
      return (value(loss_mask, place) != 0) != preparation.has_inverted_mask;
    };
    const auto id = [&](Feature feature, int64_t place) {
      const int64_t token = value(feature, place);
      if (token < 0 || token >= vocab_size_) {
        refuse_id(token, vocab_size_, array->name(),
                  std::format("position {} of sample {}", place, sample));
      }
      return token;
    };
    // Padding is not marked, but nothing after the last target matters.
    int64_t used = length();
    while (used > 0 && !counts(used - 1)) {
      --used;
    }
    for (int64_t place = 0, begin = 0; place < used; ++place) {
      row.tokens[place] = id(input_ids, place);
      row.targets[place] = counts(place) ? id(labels, place) : 0;
      row.weights[place] = counts(place) ? 1.0F : 0.0F;
      if (place + 1 == used || (features > attention_span && value(attention_span, place) == 0)) {
        mark_document(row, std::exchange(begin, place + 1), place + 1);
      }
    }
    pad(row, used);
  }

 private:
  std::vector<PreparedFile> files_;
  /// The first sample of each file, and then their total.
  std::vector<int64_t> firsts_{0};
  int64_t vocab_size_;
};

class SampleRows final : public Samples {
 public:
  SampleRows(std::shared_ptr<const SampleFiles> files, std::string name, int64_t begin, int64_t end,
             const RowRules& rules)
      : files_(std::move(files)), name_(std::move(name)), begin_(begin), end_(end) {
    probe();
    if (size() > most_probed && rules.digest_of_files) {
      digest_ += rules.digest_of_files();
    }
  }

  int64_t size() const override { return end_ - begin_; }
  void read(int64_t index, uint64_t /*shift*/, const Row& row) const override {
    files_->read(begin_ + index, row);
  }
  std::string fingerprint() const override {
    return std::format("{}:samples {}-{}", digest_, begin_, end_);
  }
  std::string contents() const override { return "the samples of " + name_; }

 private:
  static constexpr int64_t most_probed = 256;

  /// Checks and hashes some evenly spaced ones. Stored runs depend on which.
  void probe() {
    const int64_t count = std::min(size(), most_probed);
    const auto length = static_cast<size_t>(files_->length());
    std::vector<int64_t> numbers(4 * length);
    std::vector<float> weights(length);
    const auto table = [&](size_t index) {
      return std::span(numbers).subspan(index * length, length);
    };
    sdk::Hasher hasher;
    bool has_target = false;
    for (int64_t index = 0; index < count; ++index) {
      read(index * size() / count, 0, {table(0), table(1), weights, table(2), table(3)});
      hasher.update(std::as_bytes(std::span(numbers))).update(std::as_bytes(std::span(weights)));
      has_target = has_target || std::ranges::max(weights) > 0;
    }
    if (!has_target) {
      throw Refusal(std::format(
          "there is no target in {}: the loss masks of all {} samples that were read are empty",
          (begin_ > 0 ? "the validation split at the end of " : "") + name_, count));
    }
    digest_ = hasher.hex_digest();
  }

  std::shared_ptr<const SampleFiles> files_;
  std::string name_;
  int64_t begin_;
  int64_t end_;
  std::string digest_;
};

class PreparedSamples final : public Collection {
 public:
  PreparedSamples(SampleFiles files, std::string name, RowRules rules)
      : files_(std::make_shared<SampleFiles>(std::move(files))),
        name_(std::move(name)),
        rules_(std::move(rules)) {}

  int64_t size() const override { return files_->size(); }
  int64_t tokens() const override { return size() * files_->length(); }

  std::unique_ptr<Samples> samples(int64_t begin, int64_t end, Use /*use*/,
                                   const ExampleLimit& /*limit*/) const override {
    if (begin == end) {
      throw Refusal(std::format(
          "{} has too few samples ({}); give more, or set data.eval_fraction to 0", name_, size()));
    }
    return std::make_unique<SampleRows>(files_, name_, begin, end, rules_);
  }

 private:
  std::shared_ptr<const SampleFiles> files_;
  std::string name_;
  RowRules rules_;
};

void check_form(const PreparedFile& file, const Hdf5Array& first, const RowRules& rules) {
  const Hdf5Array& array = *file.array;
  const std::vector<int64_t>& shape = array.shape();
  const bool has_samples = shape.size() == 3 && (shape[1] == 3 || shape[1] == 5) && shape[2] > 0;
  if (shape.size() != 1 && !has_samples) {
    throw Refusal(std::format(
        "/data in {} is neither a corpus, with one axis, nor a decoder's samples, of 3 or 5 rows",
        array.name()));
  }
  if (!std::equal(shape.begin() + 1, shape.end(), first.shape().begin() + 1, first.shape().end())) {
    throw Refusal(std::format("{} and {} differ in their form; give each an entry of [[data.mix]]",
                              first.name(), array.name()));
  }
  if (const int64_t listed = file.preparation.features;
      has_samples && listed > 0 && listed != shape[1]) {
    throw Refusal(
        std::format("the samples in {} have {} rows, and data_params.json lists {} features",
                    array.name(), shape[1], listed));
  }
  if (has_samples && shape[2] > rules.length) {
    throw Refusal(std::format("the samples in {} have {} tokens; set data.sequence_length to that",
                              array.name(), shape[2]));
  }
  if (has_samples && shape[1] == 3 && rules.packing) {
    throw Refusal(
        std::format("the samples in {} were prepared without use_vsl, and cannot be packed; remove "
                    "data.packing",
                    array.name()));
  }
}

}  // namespace

std::unique_ptr<Collection> open_modelzoo(const std::vector<fs::path>& files, std::string name,
                                          Separator separator, const RowRules& rules) {
  std::map<fs::path, Preparation> by_folder;
  std::vector<PreparedFile> opened;
  for (const fs::path& file : files) {
    const fs::path folder = file.parent_path();
    if (!by_folder.contains(folder)) {
      by_folder[folder] = preparation_in(folder);
    }
    opened.push_back({std::make_shared<Hdf5Array>(file), by_folder[folder]});
    check_form(opened.back(), *opened.front().array, rules);
  }
  if (opened.front().array->shape().size() > 1) {
    return std::make_unique<PreparedSamples>(SampleFiles(std::move(opened), rules.vocab_size),
                                             std::move(name), rules);
  }
  TokenFiles corpus;
  for (const PreparedFile& file : opened) {
    corpus.push_back(std::make_shared<CorpusFile>(file, separator));
  }
  return windows_of(std::move(corpus), std::move(name), rules);
}

}  // namespace trainer::data
