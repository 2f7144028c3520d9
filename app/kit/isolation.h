// Runs a plugin's code where a crash or a hang ends only one check.
#pragma once

#include <filesystem>
#include <functional>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

namespace trainer::kit {

enum class Result { passed, skipped, failed };

struct Outcome {
  Result result = Result::passed;
  std::string reason;
};

/// What a check throws if it does not apply. Any other exception fails it.
class Skip : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// Runs the check in a copy of this process, which must have neither threads nor a device yet.
Outcome run_isolated(const std::function<void()>& check);

/// A check calls this to say what it is doing, so that a failure or a crash is put down to that.
void doing(std::string_view what);

/// Runs this program, and gives its exit code. Throws an Error if a signal ends it.
int run_program(const std::vector<std::string>& arguments, const std::filesystem::path& output);

}  // namespace trainer::kit
