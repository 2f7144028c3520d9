// The exceptions that the host shows to the user.
#pragma once

#include <stdexcept>

#include <trainer/api/export.h>

namespace trainer {

/// A failure to show to the user. The message says where, what, and the remedy.
class TRAINER_API Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// The request is wrong: an option, a path, a data file. During set-up it gives exit code 2.
class TRAINER_API Refusal : public Error {
 public:
  using Error::Error;
};

/// Stored bytes are missing or fail a check. A resume falls back to an older checkpoint.
class TRAINER_API Damage : public Error {
 public:
  using Error::Error;
};

}  // namespace trainer
