// Collective calls for the workers that save a checkpoint, which fail on all of them or on none.
#pragma once

#include <exception>
#include <filesystem>
#include <functional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <trainer/api/coordinator.h>
#include <trainer/sdk/io/bytes.h>

namespace trainer::sdk {

/// The workers that write one folder of checkpoints, as one of them sees it. All make the same
/// calls in the same order, one thread at a time.
class Team {
 public:
  /// A team of one worker.
  Team() = default;
  /// Without a coordinator it is a team of one. `key` distinguishes this team's exchanges from all
  /// others. `members` are some of the coordinator's ranks, in rising order; empty for all.
  Team(Coordinator* coordinator, std::string key, std::filesystem::path scratch,
       std::vector<int> members = {});

  /// This worker's rank within the team.
  int rank() const { return rank_; }
  int workers() const { return static_cast<int>(members_.size()); }
  bool leads() const { return rank_ == 0; }
  /// A folder that all see, for files that do not outlive a save. One worker alone has none.
  const std::filesystem::path& scratch() const { return scratch_; }

  /// Carries scratch files between hosts that each have a scratch folder of their own.
  struct Courier {
    std::function<void(const std::filesystem::path&)> send;
    std::function<void(const std::filesystem::path&)> fetch;
  };
  void use_courier(Courier courier) { courier_ = std::move(courier); }
  /// A worker sends each scratch file that it has written, and the team then meets. Another fetches
  /// the file before it reads it.
  void send(const std::filesystem::path& file) const;
  void fetch(const std::filesystem::path& file) const;

  /// Runs `work`, and returns once every worker has. If it throws on one, the others leave it at
  /// their next collective call, and all throw the same Refusal, FileError or Error, which names
  /// the rank.
  void together(const std::function<void()>& work);

  // The remaining functions are collective calls, for use within `together`.

  void meet();
  /// Runs `work`, which may outlast the deadline of one call, and returns once every worker has.
  void while_all_wait(const std::function<void()>& work);
  /// Returns each worker's message, by rank.
  std::vector<std::string> exchange(std::string_view message);
  /// Returns rank 0's message.
  std::string broadcast(std::string_view message);
  /// Throws unless all workers pass the same text, such as "saves step 5".
  void require_same(std::string_view deed);
  /// Gives rank 0 each worker's note, by rank. Notes go through files named after `topic`, since
  /// an exchange would give all of them to everyone.
  void gather(std::string_view topic, std::string_view note,
              const std::function<void(int, ByteReader)>& receive);

 private:
  std::vector<std::string> exchange(char kind, std::string_view text);

  Coordinator* coordinator_ = nullptr;
  std::vector<int> members_{0};
  int rank_ = 0;
  std::string key_;
  std::filesystem::path scratch_;
  Courier courier_;
  /// Whether the exception in flight is one that all workers have.
  bool failure_is_shared_ = false;
  /// What the coordinator threw. Another collective call would only wait for another deadline.
  std::exception_ptr lost_;
};

}  // namespace trainer::sdk
