// One entry into each parser that we wrote. Bad input must end in an Error, and in nothing else.
#pragma once

#include <functional>
#include <map>
#include <string>
#include <string_view>

namespace trainer::fuzz {

/// An input is some files, each after a line `=== NAME` that follows a line break. Those of
/// `pickle` and `store` are the bare bytes.
using Target = std::function<void(std::string_view input)>;

/// By the name of their folder under tests/fixtures/fuzz.
const std::map<std::string, Target>& targets();

}  // namespace trainer::fuzz
