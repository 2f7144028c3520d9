#pragma once

#include <exception>
#include <string>

namespace trainer {

/// The message of any exception, without LibTorch's stack trace.
std::string explain(const std::exception& error);

}  // namespace trainer
