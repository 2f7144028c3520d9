#include "settings/tokenizer_source.h"

#include <algorithm>
#include <format>
#include <optional>

#include <trainer/api/error.h>
#include <trainer/api/log.h>
#include <trainer/sdk/checkpoint/bucket_commits.h>
#include <trainer/sdk/checkpoint/bucket_tier.h>
#include <trainer/sdk/io/file.h>
#include <trainer/sdk/io/spelling.h>
#include <trainer/sdk/storage/download_cache.h>

#include "config/setting_filter.h"
#include "settings/hub_names.h"
#include "state/run_folder.h"

namespace trainer {
namespace {

namespace fs = std::filesystem;

bool says(const Settings& settings, std::string_view key, std::string_view word) {
  const Setting* setting = setting_of(settings, key);
  if (setting == nullptr) {
    return false;
  }
  const Value& value = setting->value;
  const Value& one =
      value.holds<Value::List>() && value.list().size() == 1 ? value.list()[0] : value;
  return one.holds<std::string>() && sdk::lower_case(one.string()) == word;
}

bool has_text(const Settings& settings) {
  return (setting_of(settings, "data.name") == nullptr || says(settings, "data.name", "files")) &&
         !says(settings, "data.train", "synthetic");
}

}  // namespace

bool tells_tokenizer(const Settings& settings) {
  return setting_of(settings, tokenizer_key) != nullptr && !says(settings, tokenizer_key, "auto");
}

Settings tokenizer_settings(const Settings& settings) {
  return settings_under(settings,
                        {tokenizer_key, "data.add_tokens", "data.chat.", "data.end_token"});
}

Settings without_tokenizer(Settings settings) {
  std::erase_if(settings, [](const Setting& one) { return !tokenizer_settings({one}).empty(); });
  return settings;
}

std::optional<fs::path> tokenizer_path(const Settings& settings) {
  const Setting* setting = setting_of(settings, tokenizer_key);
  const bool is_path = tells_tokenizer(settings) && setting->value.holds<std::string>() &&
                       !says(settings, tokenizer_key, "bytes");
  return is_path ? std::optional(path_in(*setting)) : std::nullopt;
}

bool is_tokenizer_gone(const Settings& settings) {
  const std::optional<fs::path> path = tokenizer_path(settings);
  std::error_code ignored;
  return path && !exists(*path, ignored);
}

Original compare_with_copy(const Settings& settings, const fs::path& run_dir) {
  const std::optional<fs::path> path = tokenizer_path(settings);
  std::error_code ignored;
  Original original = Original::same;
  for (const fs::path& copy :
       path ? sdk::list_folder(RunFolder::tokenizer_folder(run_dir)) : std::vector<fs::path>()) {
    const fs::path file =
        (is_regular_file(*path, ignored) ? path->parent_path() : *path) / copy.filename();
    const bool is_there = is_regular_file(file, ignored);
    if (exists(*path, ignored) && setting_of(settings, "data.add_tokens") != nullptr) {
      return Original::amended;
    }
    if (!exists(*path, ignored) ||
        (is_directory(*path, ignored) && !is_there && file.stem() == "tokenizer")) {
      return Original::gone;
    }
    if (!is_there || sdk::MappedFile(file).text() != sdk::MappedFile(copy).text()) {
      original = Original::changed;
    }
  }
  return original;
}

bool use_tokenizer_copy(Settings& settings, const fs::path& run_dir) {
  const fs::path copy = absolute(RunFolder::tokenizer_folder(run_dir)).lexically_normal();
  if (std::error_code ignored; !tokenizer_path(settings) || !is_directory(copy, ignored)) {
    return false;
  }
  settings.push_back({.key = tokenizer_key, .value = copy.string(), .origin = "the run's copy"});
  return true;
}

void use_tokenizer_in_bucket(Settings& settings, const std::string& checkpoints) {
  if (sdk::is_bucket_url(checkpoints) && tokenizer_path(settings)) {
    const sdk::BucketUrl url = sdk::BucketUrl(checkpoints) / sdk::tokenizer_in_bucket;
    if (sdk::is_stored(url.text())) {
      use_tokenizer_copy(settings, sdk::download(url).parent_path());
    }
  }
}

Settings settings_with_own_tokenizer(FoundCheckpoint& checkpoint) {
  Settings settings = checkpoint.settings();
  // The checkpoint's run is the one named, or a folder above it, or where the run was then.
  std::vector<fs::path> runs{checkpoint.run()};
  for (auto folder = weakly_canonical(checkpoint.path()); folder.has_relative_path();) {
    runs.push_back(folder = folder.parent_path());
  }
  if (const Setting* recorded = setting_of(settings, "run.dir")) {
    runs.push_back(path_in(*recorded));
  }
  const std::string id = checkpoint.text_at({"run", "id"});
  for (const fs::path& run : runs) {
    try {
      if (!id.empty() && !run.empty() && read_identity(run).id == id &&
          use_tokenizer_copy(settings, run)) {
        return settings;
      }
    } catch (const Refusal& refusal) {
      log::debug(refusal.what());
    }
  }
  use_tokenizer_in_bucket(settings, checkpoint.path().parent_path());
  return settings;
}

void resolve_tokenizer_name(Settings& settings, CheckpointFinder& finder) {
  if (!is_tokenizer_gone(settings)) {
    return;
  }
  resolve_hub_name(settings, tokenizer_key, finder, ModelHub::Need::tokenizer);
  if (const std::string advice = hub_advice(settings, tokenizer_key, finder); !advice.empty()) {
    const Setting& setting = *setting_of(settings, tokenizer_key);
    refuse(setting, std::format("there is nothing at {}{}", path_in(setting).string(), advice));
  }
}

void inherit_tokenizer(const Settings& theirs, Settings& mine) {
  if (!has_text(mine)) {
    return;
  }
  if (says(mine, tokenizer_key, "auto")) {
    std::erase_if(mine, [](const Setting& setting) { return setting.key == tokenizer_key; });
  }
  Settings inherited = tokenizer_settings(theirs);
  // A format is named or spelled out, and never both.
  const auto states_format = [](const Setting& setting) {
    return setting.key.starts_with("data.chat.") && setting.key != "data.chat.date" &&
           !setting.key.starts_with("data.chat.variables");
  };
  if (std::ranges::any_of(mine, states_format)) {
    const bool is_named = setting_of(mine, "data.chat.format") != nullptr;
    std::erase_if(inherited, [&](const Setting& setting) {
      return is_named ? states_format(setting) : setting.key == "data.chat.format";
    });
  }
  mine.insert(mine.begin(), inherited.begin(), inherited.end());
}

void require_told_tokenizer(const Settings& settings) {
  constexpr int64_t byte_values = 256;
  const Setting* size = setting_of(settings, "model.vocab_size");
  if (has_text(settings) && !tells_tokenizer(settings) && size != nullptr &&
      size->value.holds<int64_t>() && size->value.integer() > byte_values) {
    throw Refusal(std::format(
        "the model has {} tokens and comes with no tokenizer; set data.tokenizer to the folder of "
        "its tokenizer.json, or to \"bytes\" if it reads bytes",
        size->value.integer()));
  }
}

}  // namespace trainer
