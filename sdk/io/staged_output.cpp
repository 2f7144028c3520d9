#include <trainer/sdk/io/staged_output.h>

#include <unistd.h>

#include <format>
#include <utility>

#include <trainer/sdk/io/file.h>

namespace trainer::sdk {

StagedOutput::StagedOutput(std::filesystem::path destination, std::string_view name)
    : destination_(std::move(destination)) {
  const std::string own_name = destination_.filename();
  const std::filesystem::path folder =
      destination_.parent_path() / std::format(".{}.partial", name.empty() ? own_name : name);
  path_ = folder / "unfinished";
  // A kill just after the commit leaves the folder too, and the retry is refused.
  if (!is_present(destination_) || is_present(folder)) {
    lock_.emplace(folder, "output");
    remove_tree(path_);
  }
  if (is_present(destination_)) {
    clear();
    throw Refusal(
        std::format("{} exists already; choose another destination", destination_.string()));
  }
}

void StagedOutput::commit() {
  throw_if_interrupted();
  publish(path_, destination_);
}

void StagedOutput::clear() noexcept {
  if (lock_) {
    remove_if_possible(path_);
    lock_.reset();
    ::rmdir(path_.parent_path().c_str());
  }
}

}  // namespace trainer::sdk
