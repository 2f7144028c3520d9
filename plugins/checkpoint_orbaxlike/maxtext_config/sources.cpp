#include "sources.h"

#include <algorithm>
#include <cctype>
#include <cstdlib>
#include <filesystem>
#include <format>
#include <optional>
#include <system_error>

#include <trainer/api/error.h>
#include <trainer/sdk/io/spelling.h>

namespace trainer::orbax::maxtext_config {
namespace {

namespace fs = std::filesystem;

struct ConfigFile {
  fs::path path;
  sdk::ForeignKeys keys;
};

bool is_config_file(const fs::path& path) {
  std::error_code ignored;
  return fs::is_regular_file(path, ignored);
}

/// MaxText falls back on the `configs` folder of its package. We look for that above the file, and
/// in a checkout that is the working directory.
std::optional<fs::path> find_in_configs(const fs::path& file, const fs::path& name) {
  std::vector<fs::path> folders;
  for (fs::path folder = fs::absolute(file).lexically_normal(); folder.has_relative_path();) {
    folder = folder.parent_path();
    folders.push_back(folder);
  }
  folders.insert(folders.end(), {"src/MaxText/configs", "src/maxtext/configs", "MaxText/configs"});
  for (const fs::path& folder : folders) {
    std::error_code ignored;
    if (is_config_file(folder / "base.yml") && fs::is_directory(folder / "models", ignored) &&
        is_config_file(folder / name)) {
      return folder / name;
    }
  }
  return std::nullopt;
}

std::optional<fs::path> find_config(const fs::path& file, const fs::path& name) {
  const fs::path beside = file.parent_path() / name;
  return is_config_file(beside) ? beside : find_in_configs(file, name);
}

/// Empty if the key has no value.
std::string file_name_in(const sdk::ForeignKeys& keys, const std::string& key) {
  const auto found = keys.find(key);
  if (found == keys.end() || found->second.value.empty()) {
    return "";
  }
  if (!found->second.value.holds<std::string>()) {
    throw Refusal(
        std::format("{} ({}): it must be the name of one file", key, found->second.origin));
  }
  return found->second.value.string();
}

/// Reads the file, then its `base_config`, then that file's `base_config`, and so on.
std::vector<ConfigFile> read_chain(const fs::path& file) {
  std::vector<ConfigFile> chain{{file, sdk::read_yaml(file)}};
  while (true) {
    const ConfigFile& last = chain.back();
    const std::string name = file_name_in(last.keys, "base_config");
    const std::optional<fs::path> base = name.empty() ? std::nullopt : find_config(last.path, name);
    // The translation knows the defaults that are in base.yml.
    if (!base && (name.empty() || name == "base.yml")) {
      return chain;
    }
    const std::string where =
        std::format("base_config = \"{}\" ({})", name, last.keys.at("base_config").origin);
    if (!base) {
      throw Refusal(where +
                    ": there is no such file beside this one, or in a folder above it with "
                    "MaxText's base.yml; copy it there, or give its whole path");
    }
    if (std::ranges::any_of(
            chain, [&](const ConfigFile& one) { return fs::equivalent(one.path, *base); })) {
      throw Refusal(where + ": the files are based on each other in a loop; remove this line");
    }
    chain.push_back({*base, sdk::read_yaml(*base)});
  }
}

sdk::ForeignKeys read_model(const std::vector<ConfigFile>& chain, const sdk::ForeignKeys& keys) {
  const std::string name = file_name_in(keys, "model_name");
  if (name.empty() || name == "default") {
    return {};
  }
  const fs::path relative = std::format("models/{}.yml", name);
  for (const ConfigFile& file : chain) {
    if (const std::optional<fs::path> found = find_config(file.path, relative)) {
      return sdk::read_yaml(*found);
    }
  }
  throw Refusal(std::format(
      "model_name = \"{}\" ({}): there is no {}; check the name, and copy that file from MaxText's "
      "configs folder, or import in MaxText's checkout",
      name, keys.at("model_name").origin, (chain.front().path.parent_path() / relative).string()));
}

void take_environment(Sources& sources) {
  sdk::ForeignKeys given;
  for (const auto& entry : sources.keys) {
    std::string variable = "M_" + entry.first;
    std::ranges::transform(variable, variable.begin(),
                           [](unsigned char letter) { return std::toupper(letter); });
    // NOLINTNEXTLINE(concurrency-mt-unsafe): nothing sets any.
    if (const char* const value = std::getenv(variable.c_str())) {
      sdk::override_key(given, std::format("{}={}", entry.first, value));
      given[entry.first].origin = variable;
      sources.notes.push_back(
          std::format("The environment's {} sets {}, as in MaxText.", variable, entry.first));
    }
  }
  sdk::overlay(sources.keys, given);
}

void interpret_texts(sdk::ForeignKeys& keys) {
  for (auto& [key, foreign] : keys) {
    if (!foreign.value.holds<std::string>()) {
      continue;
    }
    if (foreign.value.string().find("${") != std::string::npos) {
      throw Refusal(
          std::format("{} ({}): OmegaConf's ${{...}} is not expanded here; write the value out",
                      key, foreign.origin));
    }
    if (key != "remat_policy" && sdk::lower_case(foreign.value.string()) == "none") {
      foreign.value = {};
    }
  }
}

}  // namespace

Sources read_sources(const ImportRequest& request) {
  const auto apply_overrides = [&](sdk::ForeignKeys& keys) {
    for (const std::string& assignment : request.overrides) {
      sdk::override_key(keys, assignment);
    }
  };
  const std::vector<ConfigFile> chain = read_chain(request.file);
  Sources sources;
  for (size_t index = chain.size(); index-- > 0;) {
    sdk::overlay(sources.keys, chain[index].keys);
  }
  if (chain.back().path.filename() != "base.yml") {
    sources.notes.emplace_back(
        "No base.yml was read, so the keys that are not stated have MaxText's defaults of December "
        "2025.");
  }

  sdk::ForeignKeys overridden = sources.keys;
  apply_overrides(overridden);
  sdk::overlay(sources.keys, read_model(chain, overridden));
  // Only its name shows that a model's own file is for Llama 3.1.
  if (chain.size() == 1 && sources.keys.contains("decoder_block")) {
    sources.keys.try_emplace("model_name",
                             sdk::ForeignValue{request.file.stem().string(), "the file's name"});
  }
  take_environment(sources);
  apply_overrides(sources.keys);
  interpret_texts(sources.keys);
  return sources;
}

}  // namespace trainer::orbax::maxtext_config
