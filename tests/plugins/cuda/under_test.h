// The backend under test: the real one if TRAINER_TEST_BACKEND is cuda, else that on the host.
#pragma once

#include <cstdlib>
#include <string>
#include <string_view>

namespace trainer::testing {

inline bool is_on_gpu() {
  const char* const name = std::getenv("TRAINER_TEST_BACKEND");
  return name != nullptr && std::string_view(name) == "cuda";
}

inline std::string_view backend_name() {
  return is_on_gpu() ? "cuda" : "cuda-on-host";
}

inline std::string backend_options(std::string_view more = "") {
  return (is_on_gpu() ? "" : "guard_pages = true\n") + std::string(more);
}

}  // namespace trainer::testing
