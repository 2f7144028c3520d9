// The compiler and ./dev lint parse these once, and not again for each batch of files.
#pragma once

#include <algorithm>
#include <chrono>
#include <cmath>
#include <filesystem>
#include <format>
#include <functional>
#include <map>
#include <mutex>
#include <optional>
#include <ranges>
#include <set>
#include <thread>
#include <variant>

#include "format_once.h"

#ifdef AT_PER_OPERATOR_HEADERS
#include <ATen/core/Tensor.h>
#endif

inline std::string instantiate_format_once() {
  return std::format("{}", 1);
}
