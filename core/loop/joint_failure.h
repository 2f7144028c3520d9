// The error that every worker throws alike, in the same step.
#pragma once

#include <string>
#include <utility>

#include <trainer/api/error.h>

namespace trainer {

class JointFailure : public Error {
 public:
  explicit JointFailure(const std::string& message, std::string tensor = "")
      : Error(message), tensor_(std::move(tensor)) {}

  /// Returns the name of the tensor at fault, or "" if none is known.
  const std::string& tensor() const { return tensor_; }

 private:
  std::string tensor_;
};

}  // namespace trainer
