#include "world/explain.h"

#include <format>
#include <new>

#include <c10/util/Exception.h>

namespace trainer {

std::string explain(const std::exception& error) {
  constexpr std::string_view remedy =
      "lower data.micro_batch_size or data.sequence_length, or turn on the model's activation "
      "checkpointing";
  if (const auto* exhausted = dynamic_cast<const c10::OutOfMemoryError*>(&error)) {
    return std::format("the device is out of memory; {}\nLibTorch says: {}", remedy,
                       exhausted->what_without_backtrace());
  }
  if (const auto* libtorch_error = dynamic_cast<const c10::Error*>(&error)) {
    return libtorch_error->what_without_backtrace();
  }
  if (dynamic_cast<const std::bad_alloc*>(&error) != nullptr) {
    return std::format("out of memory; {}", remedy);
  }
  return error.what();
}

}  // namespace trainer
