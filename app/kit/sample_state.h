// A state with every type of array and scalar, whose elements depend on the step.
#pragma once

#include <cstdint>
#include <deque>
#include <string>

#include <trainer/api/checkpoint_reader.h>

namespace trainer::kit {

class SampleState {
 public:
  static constexpr const char* run_id = "0123456789abcdef";

  /// Unless `has_every_type`, there is one array.
  SampleState(int64_t step, bool has_every_type);
  SampleState(const SampleState&) = delete;
  SampleState& operator=(const SampleState&) = delete;

  size_t bytes() const;
  /// Sets every byte of the arrays.
  void fill(char byte);
  /// Says in words where a checkpoint differs from this state, or returns "" if nowhere.
  std::string difference_from(CheckpointReader& reader) const;

  StateTree tree;

 private:
  void add(const std::string& name, DType dtype, const Shape& shape, int64_t step);

  std::deque<std::string> memory_;
};

}  // namespace trainer::kit
