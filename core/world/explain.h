// Gives the message of any exception, without LibTorch's stack trace.
#pragma once

#include <exception>
#include <string>

namespace trainer {

std::string explain(const std::exception& error);

}  // namespace trainer
