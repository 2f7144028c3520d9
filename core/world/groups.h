// Connects groups of workers through c10d's backends.
#pragma once

#include <atomic>
#include <cstddef>
#include <memory>
#include <string>
#include <vector>

#include "world/store_client.h"

namespace trainer {

class Channel;
class Collectives;
class Group;

/// Makes a worker's groups. It keeps their connections open to the end, so that the others learn
/// why a worker has failed before they see it gone.
class Groups {
 public:
  /// The groups listen at `address`. If that is loopback and other hosts have come, the groups
  /// listen where those hosts have reached this one.
  Groups(std::shared_ptr<StoreClient> client, int rank, std::string address);

  /// See World::connect. The group needs this object alive.
  std::unique_ptr<Group> connect(const std::string& name, const std::vector<int>& ranks,
                                 Collectives* collectives);
  /// Call it once every worker is done with every group.
  void shut_down();

  size_t bytes_sent() const { return bytes_sent_; }

 private:
  std::shared_ptr<StoreClient> client_;
  int rank_;
  std::string address_;
  std::vector<std::shared_ptr<Channel>> channels_;
  std::atomic<size_t> bytes_sent_{0};
};

}  // namespace trainer
