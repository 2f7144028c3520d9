// The `model` section of Model Zoo's configuration, which a checkpoint has under `__metadata__`.
#pragma once

#include <string>

#include <trainer/api/checkpoint_reader.h>

namespace trainer::mdl::modelzoo {

class Params {
 public:
  /// `trouble` begins each refusal.
  Params(const StateScalars& scalars, std::string trouble);

  /// Whether the checkpoint has any.
  bool are_told() const { return !values_.empty(); }
  /// Empty if it is absent, or None.
  Value operator[](const std::string& key) const;

  /// Our options for what no shape tells. Throws a Refusal if the model computes anything that our
  /// decoder does not.
  OptionValues arithmetic(bool is_llama, int64_t head_dim) const;

 private:
  void require(const std::string& key, const Value& needed) const;

  OptionValues values_;
  std::string trouble_;
};

/// The `__metadata__` of a decoder with these options of ours.
StateScalars metadata_for(const OptionValues& options);

}  // namespace trainer::mdl::modelzoo
