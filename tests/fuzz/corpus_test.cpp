#include <trainer/api/error.h>
#include <trainer/sdk/io/file.h>

#include "messages.h"
#include "targets.h"

namespace trainer::testing {
namespace {

TEST_CASE("each fuzz target reads its sound inputs, and refuses those that once harmed it") {
  const CapturedLog log;
  for (const auto& [name, target] : fuzz::targets()) {
    const auto files = sdk::list_folder(fixture("fuzz") / name);
    CHECK_FALSE(files.empty());
    for (const std::filesystem::path& file : files) {
      INFO(file.string());
      const std::string input = sdk::read_file(file, SIZE_MAX);
      if (file.filename().string().starts_with("sound-")) {
        CHECK_NOTHROW(target(input));
      } else {
        CHECK_THROWS_AS(target(input), Error);
      }
    }
  }
}

}  // namespace
}  // namespace trainer::testing
