#pragma once

#include <string>
#include <utility>

#include <trainer/api/error.h>

namespace trainer {

/// What every worker throws alike, in the same step.
class JointFailure : public Error {
 public:
  explicit JointFailure(const std::string& message, std::string tensor = "")
      : Error(message), tensor_(std::move(tensor)) {}

  /// Empty if none is known to be at fault.
  const std::string& tensor() const { return tensor_; }

 private:
  std::string tensor_;
};

}  // namespace trainer
