#include "loop/run_folder.h"

#include <format>
#include <random>

#include <nlohmann/json.hpp>

#include <trainer/api/error.h>
#include <trainer/sdk/io/file.h>

#include "observe/events.h"

namespace trainer {
namespace {

constexpr int64_t identity_version = 1;
constexpr size_t identity_size_limit = 1U << 16U;

RunIdentity read_identity(const std::filesystem::path& file) {
  const auto damaged = [&](const std::exception& error) {
    return Refusal(std::format(
        "cannot read {}: {}. Delete that file; the run's checkpoints also hold what it says",
        file.string(), error.what()));
  };
  try {
    const auto json = nlohmann::json::parse(sdk::read_file(file, identity_size_limit));
    if (const int64_t version = json.at("version"); version > identity_version) {
      throw Refusal(std::format("{} has version {}, and this trainer reads up to {}; upgrade it",
                                file.string(), version, identity_version));
    }
    return {.id = json.at("id"), .began = json.at("began")};
  } catch (const nlohmann::json::exception& error) {
    throw damaged(error);
  } catch (const sdk::FileError& error) {
    throw damaged(error);
  }
}

}  // namespace

std::string random_run_id() {
  std::random_device bits;
  return std::format("{:08x}{:08x}{:08x}{:08x}", bits(), bits(), bits(), bits());
}

RunFolder::RunFolder(const std::filesystem::path& path) : path_(path), lock_(path) {
  if (exists(identity_file(path_))) {
    identity_ = read_identity(identity_file(path_));
  } else if (exists(config_file(path_)) && !exists(metrics_file())) {
    throw Refusal(
        std::format("the run would overwrite {}, which no run wrote; choose another run.dir",
                    config_file(path_).string()));
  }
}

void RunFolder::record(const RunIdentity& identity, std::string_view config) {
  identity_ = identity;
  const Fields fields{
      {"version", identity_version}, {"id", identity.id}, {"began", identity.began}};
  sdk::write_file_atomically(identity_file(path_), to_json(fields) + '\n');
  sdk::write_file_atomically(config_file(path_), config);
}

}  // namespace trainer
