// The order in which a run gets its sequences.
#pragma once

#include <algorithm>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include <trainer/api/data.h>

#include "rows/collection.h"
#include "rows/subset.h"

namespace trainer::data {

/// Repeats the samples, epoch after epoch.
class Epochs final : public Dataset {
 public:
  /// `remarks` end the summary. Throws a Refusal if the subset has none of the samples.
  Epochs(std::unique_ptr<Samples> samples, std::optional<Subset> subset, int64_t length,
         std::string remarks);

  std::optional<int64_t> rows() const override { return rows_; }
  void read(int64_t number, const Row& row) const override { read_shuffled(number, {}, row); }
  /// With a key, each epoch has its own order, and each but the first also its own shift.
  void read_shuffled(int64_t number, std::optional<uint64_t> key, const Row& row) const;
  DataRecord read_record(int64_t number) const override { return shuffled_record(number, {}); }
  DataRecord shuffled_record(int64_t number, std::optional<uint64_t> key) const {
    return samples_->read_record(sample_of(number, key));
  }
  std::optional<int64_t> count_tokens(int64_t first, int64_t count) const override {
    return count_shuffled(first, count, {});
  }
  std::optional<int64_t> count_shuffled(int64_t first, int64_t count,
                                        std::optional<uint64_t> key) const;
  std::optional<int64_t> common_length() const { return samples_->common_length(); }
  std::string fingerprint() const override;
  std::string summary() const override;
  bool is_uneven() const override { return samples_->is_uneven(); }

 private:
  int64_t sample_of(int64_t number, std::optional<uint64_t> key) const;

  std::unique_ptr<Samples> samples_;
  std::optional<Subset> subset_;
  int64_t length_;
  std::string remarks_;
  int64_t rows_;
};

/// Endless sequences of uniformly random tokens.
std::unique_ptr<Dataset> synthetic_rows(const DataSetup& setup);

/// One of the sequences of some Epochs.
struct MemberRow {
  const Epochs* rows;
  int64_t number;
  std::optional<uint64_t> key;
};

/// A data set that takes each of its sequences from one of several others.
class Composed : public Dataset {
 public:
  void read(int64_t number, const Row& row) const final {
    const MemberRow found = locate(number);
    found.rows->read_shuffled(found.number, found.key, row);
  }
  DataRecord read_record(int64_t number) const final {
    const MemberRow found = locate(number);
    return found.rows->shuffled_record(found.number, found.key);
  }

 private:
  virtual MemberRow locate(int64_t number) const = 0;
};

struct Member {
  std::string name;
  std::unique_ptr<Epochs> rows;
  /// Above 0.
  double weight = 1;
};

inline bool any_is_uneven(const std::vector<Member>& members) {
  return std::ranges::any_of(members, &Epochs::is_uneven, &Member::rows);
}

std::string fingerprint_of(const std::vector<Member>& members);
/// As in Model Zoo: until each member with over 5% of the weight has been read through.
double rows_of_an_epoch(const std::vector<Member>& members);

/// Shuffles the sequences of unshuffled members, and mixes them, as Model Zoo's map loader does.
std::unique_ptr<Dataset> in_model_zoos_order(std::vector<Member> members, uint64_t seed);

/// One pass over each member in turn, as named parts.
std::unique_ptr<Dataset> parts_of(std::vector<Member> members);

}  // namespace trainer::data
