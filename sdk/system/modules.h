// Loads the parts of the program that bring large libraries, when a command first needs one.
#pragma once

#include <string_view>

namespace trainer::sdk {

/// The address of a function in `libtrainer_NAME.so`, which lies beside the SDK's library and stays
/// loaded. Throws a Refusal: `trouble`, the cause in brackets, and `remedy`.
void* find_in_module(std::string_view name, const char* function, std::string_view trouble,
                     std::string_view remedy);

}  // namespace trainer::sdk
