#include <trainer/api/component.h>

#include <array>
#include <cstddef>

namespace trainer {

std::string_view name_of(Kind kind) {
  static constexpr std::array<std::string_view, kinds_of_plugin> names{
      "backend", "optimizer", "scheduler", "checkpointer",
      "model",   "data",      "transform", "objective"};
  return names.at(static_cast<size_t>(kind));
}

}  // namespace trainer
