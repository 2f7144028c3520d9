// Gathers whole parameters for an optimizer that cannot work on shards.
#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <vector>

#include <trainer/api/tensor/parameter.h>

namespace trainer {

/// The workers that share a parameter take turns, from parameter to parameter, at holding a
/// gathered copy of it and its optimizer state. So none of them holds the whole model.
class GatheredParameters {
 public:
  /// Takes the trainable parameters of all stages, once they are placed.
  explicit GatheredParameters(const std::vector<Parameter*>& trainable);

  /// Returns what this worker's optimizer updates: its gathered copies and unsplit parameters.
  const std::vector<Parameter*>& parameters() const { return parameters_; }
  /// Returns the size of the gathered copies' masters and gradients.
  size_t bytes() const;

  /// Gathers the copies, calls `update`, and scatters their new values to the shards.
  void around(const std::function<void()>& update);

 private:
  struct Split {
    Parameter* parameter;
    /// This is null if another worker holds the gathered copy.
    std::unique_ptr<Parameter> whole;
  };

  std::vector<Split> splits_;
  std::vector<Parameter*> parameters_;
};

}  // namespace trainer
