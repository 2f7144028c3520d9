#include "hub_cache.h"

#include <algorithm>
#include <cctype>
#include <format>
#include <ranges>
#include <utility>

#include <trainer/sdk/io/file.h>
#include <trainer/sdk/io/model_links.h>

namespace trainer::hf {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view repository_prefix = "models--";

/// Whether it consists of words between slashes, none of which can lead out of a folder.
bool is_plain(std::string_view text) {
  const auto is_word = [](const auto& word) {
    return !word.empty() && word.front() != '.' && std::ranges::all_of(word, [](unsigned char one) {
      return std::isalnum(one) != 0 || one == '-' || one == '_' || one == '.';
    });
  };
  return !text.empty() && std::ranges::all_of(std::views::split(text, '/'), is_word);
}

bool is_commit(std::string_view text) {
  constexpr size_t digits = 40;
  return text.size() == digits && text.find_first_not_of("0123456789abcdef") == std::string::npos;
}

struct HubName {
  std::string model;
  std::string revision;

  static std::optional<HubName> parse(std::string_view text) {
    const size_t at = text.find('@');
    HubName name{std::string(text.substr(0, at)),
                 std::string(at == std::string::npos ? "main" : text.substr(at + 1))};
    const bool is_valid =
        is_plain(name.model) && std::ranges::count(name.model, '/') < 2 && is_plain(name.revision);
    return is_valid ? std::optional(std::move(name)) : std::nullopt;
  }

  std::string repository() const {
    std::string flat = model;
    if (const size_t slash = flat.find('/'); slash != std::string::npos) {
      flat.replace(slash, 1, "--");
    }
    return std::string(repository_prefix) + flat;
  }
};

}  // namespace

std::optional<fs::path> HubCache::find(std::string_view name) const {
  constexpr size_t longest_reference = 256;
  const std::optional<HubName> parsed = HubName::parse(name);
  if (!parsed) {
    return std::nullopt;
  }
  const fs::path repository = sdk::hub_cache_folder() / parsed->repository();
  std::string commit = parsed->revision;
  std::error_code ignored;
  if (const fs::path reference = repository / "refs" / commit;
      fs::is_regular_file(reference, ignored)) {
    commit = sdk::read_file(reference, longest_reference);
    commit.erase(commit.find_last_not_of(" \r\n") + 1);
  }
  const fs::path snapshot = repository / "snapshots" / commit;
  return is_commit(commit) && fs::is_directory(snapshot, ignored) ? std::optional(snapshot)
                                                                  : std::nullopt;
}

bool HubCache::once_found(std::string_view name, const fs::path& folder) const {
  const std::optional<HubName> parsed = HubName::parse(name);
  return parsed && folder.parent_path().parent_path().filename() == parsed->repository() &&
         (!is_commit(parsed->revision) || folder.filename() == parsed->revision);
}

std::string HubCache::how_to_fetch(std::string_view name) const {
  const std::optional<HubName> parsed = HubName::parse(name);
  if (!parsed || parsed->model.find('/') == std::string::npos) {
    return "";
  }
  return std::format(
      "Nor is {} in the Hugging Face cache, {}. If it is a model on the hub, download it first: hf "
      "download {}{}",
      name, sdk::hub_cache_folder().string(), parsed->model,
      parsed->revision == "main" ? "" : " --revision " + parsed->revision);
}

std::optional<HubCache::Published> HubCache::published_as(const fs::path& folder) {
  const std::string commit = folder.filename();
  if (!sdk::is_hub_snapshot(folder) || !is_commit(commit)) {
    return std::nullopt;
  }
  std::string name = folder.parent_path().parent_path().filename();
  name.erase(0, repository_prefix.size());
  if (const size_t slash = name.find("--"); slash != std::string::npos) {
    name.replace(slash, 2, "/");
  }
  return Published{name, commit};
}

}  // namespace trainer::hf
