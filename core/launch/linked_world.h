#pragma once

#include <memory>
#include <string>
#include <vector>

#include "launch/groups.h"
#include "launch/link.h"
#include "launch/role.h"
#include "launch/world.h"

namespace trainer {

/// Of a run with several workers.
class LinkedWorld final : public World {
 public:
  /// Gets to the store, and serves it if that is this worker's part.
  LinkedWorld(const WorkerRole& role, double timeout_seconds);

  int rank() const override { return role_.rank; }
  int workers() const override { return role_.workers; }
  int local_rank() const override { return role_.local_rank; }
  int local_workers() const override { return role_.local_workers; }
  size_t bytes_sent() const override { return groups_->bytes_sent(); }

  std::vector<std::string> exchange(std::string_view key, std::string message) override;
  std::vector<std::string> exchange_among(const std::vector<int>& ranks, std::string_view key,
                                          std::string message) override;
  std::unique_ptr<Group> connect(const std::string& name, const std::vector<int>& ranks,
                                 Collectives* collectives) override;

  const std::shared_ptr<Link>& link() const { return link_; }
  /// Waits until every worker has done its work, and closes the groups.
  void finish();
  /// The last call.
  void leave();

 private:
  bool serves_store() const;

  WorkerRole role_;
  std::shared_ptr<Link> link_;
  std::unique_ptr<Groups> groups_;
};

}  // namespace trainer
