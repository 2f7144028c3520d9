#include <trainer/sdk/checkpoint/probes.h>

#include <sys/resource.h>

#include <algorithm>
#include <format>
#include <random>
#include <string>
#include <vector>

#include <trainer/api/error.h>
#include <trainer/sdk/checkpoint/tier.h>
#include <trainer/sdk/io/file.h>

namespace trainer::sdk {
namespace {

namespace fs = std::filesystem;

/// Unlike asking for the name, listing makes a network file system refresh what it has cached.
bool is_listed(const fs::path& path) {
  return std::ranges::binary_search(list_folder(path.parent_path()), path);
}

}  // namespace

void check_file_size_limit(const fs::path& folder, size_t bytes) {
  rlimit file_size{};
  if (::getrlimit(RLIMIT_FSIZE, &file_size) == 0 && file_size.rlim_cur <= bytes) {
    throw Refusal(std::format(
        "a checkpoint in {} needs a file of more than {} bytes, but this process may write only "
        "{}; raise the limit on file size (ulimit -f)",
        folder.string(), bytes, file_size.rlim_cur));
  }
}

// Permission bits are not enough, because of root, quotas and read-only mounts.
void check_room(const std::filesystem::path& folder, size_t freed, size_t bytes,
                std::string_view option) {
  std::error_code code;
  const std::filesystem::space_info space = std::filesystem::space(folder, code);
  // Some network file systems do not say.
  if (const size_t room = space.available + freed; !code && space.capacity > 0 && room <= bytes) {
    throw Refusal(
        std::format("{} has room for {} bytes, but one checkpoint needs more than {}; free some "
                    "space there, or name another folder with {}",
                    folder.string(), room, bytes, option));
  }
}

void probe_writing(const fs::path& folder, Team& team) {
  std::string name;
  if (team.leads()) {
    // Random, since another host may have a folder of its own with a killed run's probe in it.
    std::random_device entropy;
    name = std::format("probe-{:08x}{:08x}", entropy(), entropy());
    remove_tree(team.scratch());
    create_folders(team.scratch());
    write_file(team.scratch() / name, "probe");
  }
  name = team.broadcast(name);
  if (team.leads()) {
    return;
  }
  if (!is_listed(team.scratch()) || !is_present(team.scratch() / name)) {
    throw Refusal(std::format(
        "{} is not the folder that rank 0 saves to; put the checkpoints on a shared file system "
        "that every host mounts, and name it with checkpoint.dir or run.dir",
        folder.string()));
  }
  write_file(team.scratch() / std::format("{}.{}", name, team.rank()), "probe");
}

void probe_commit(const fs::path& folder, const fs::path& scratch, const CheckpointFormat& format) {
  float number = 0;
  const StateTree state{.arrays = {{.path = {"model", "probe"},
                                    .shape = {1},
                                    .slice = {{0}, {1}},
                                    .data = &number,
                                    .memory = &host_memory()}},
                        .scalars = {{{"step"}, 0}, {{"run", "id"}, "probe"}}};
  const fs::path unfinished = scratch / "trial.unfinished";
  Team alone;
  alone.together([&] {
    Share share = share_of(state, alone);
    share.caching = Caching::keep;
    format.write(share, unfinished, alone);
  });
  try {
    publish(unfinished, scratch / "trial");
  } catch (const FileError& error) {
    // The usual remedy for the code would mislead: gcsfuse answers "too many open files".
    const bool is_folder = is_directory(unfinished);
    throw Refusal(std::format(
        "no checkpoint can be committed in {}, since syncing and renaming a {} fails there ({}). "
        "Name a folder on another file system with checkpoint.dir{}",
        folder.string(), is_folder ? "folder" : "file", error.code().message(),
        is_folder ? ", or choose a format that saves one file, such as --ckpt=mdl" : ""));
  }
}

}  // namespace trainer::sdk
