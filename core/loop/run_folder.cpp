#include "loop/run_folder.h"

#include <format>
#include <random>
#include <utility>

#include <nlohmann/json.hpp>

#include <trainer/api/error.h>
#include <trainer/sdk/io/file.h>

#include "loop/same_everywhere.h"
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

std::string random_run_id() {
  std::random_device bits;
  return std::format("{:08x}{:08x}{:08x}{:08x}", bits(), bits(), bits(), bits());
}

RunIdentity identity_of_rank_0(const RunIdentity& mine, World& world) {
  const auto json = nlohmann::json::parse(
      from_rank_0(world, "run identity", to_json({{"id", mine.id}, {"began", mine.began}})));
  return {.id = json.at("id"), .began = json.at("began")};
}

}  // namespace

RunIdentity begin_run(const std::string& id, World& world) {
  return identity_of_rank_0({.id = id.empty() ? random_run_id() : id, .began = unix_seconds()},
                            world);
}

RunFolder::RunFolder(std::filesystem::path path, World& world) : path_(std::move(path)) {
  if (world.rank() == 0) {
    lock_.emplace(path_);
    if (exists(identity_file(path_))) {
      identity_ = read_identity(identity_file(path_));
    } else if (exists(config_file(path_)) && !exists(metrics_file())) {
      throw Refusal(
          std::format("the run would overwrite {}, which no run wrote; choose another run.dir",
                      config_file(path_).string()));
    }
  }
  identity_ = identity_of_rank_0(identity_, world);
}

void RunFolder::record(const RunIdentity& identity, std::string_view config) {
  identity_ = identity;
  const Fields fields{
      {"version", identity_version}, {"id", identity.id}, {"began", identity.began}};
  sdk::write_file_atomically(identity_file(path_), to_json(fields) + '\n');
  sdk::write_file_atomically(config_file(path_), config);
}

}  // namespace trainer
