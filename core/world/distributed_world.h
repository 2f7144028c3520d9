// The World of a run with several workers, or with a launcher.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "world/elastic/notice.h"
#include "world/groups.h"
#include "world/role.h"
#include "world/store_client.h"
#include "world/world.h"

namespace trainer {

class DistributedWorld final : public World {
 public:
  /// Connects to the store, and serves it if that is this worker's part.
  DistributedWorld(const WorkerRole& role, double timeout_seconds);
  /// Makes the world of one generation of an elastic run. `role` has the worker's seat.
  DistributedWorld(const WorkerRole& role, double timeout_seconds,
                   const elastic::Formation& formation);
  DistributedWorld(const DistributedWorld&) = delete;
  DistributedWorld& operator=(const DistributedWorld&) = delete;
  /// Leaves the groups to close in the background, since that waits for other workers.
  ~DistributedWorld() override;

  int rank() const override { return role_.rank; }
  int workers() const override { return role_.workers; }
  int local_rank() const override { return role_.local_rank; }
  int local_workers() const override { return role_.local_workers; }
  bool is_elastic() const override { return role_.is_elastic(); }
  int seats() const override { return seats_; }
  bool has_failed() const override { return client_->failure().has_value(); }
  void wait_for_disk(const std::function<void()>& wait) override { client_->wait_for_disk(wait); }
  void wait_for_device(const std::function<void()>& wait) override {
    client_->wait_for_workers("device", wait);
  }
  size_t bytes_sent() const override { return groups_->bytes_sent(); }

  std::vector<std::string> exchange(std::string_view key, std::string message) override;
  std::vector<std::string> exchange_among(const std::vector<int>& ranks, std::string_view key,
                                          std::string message) override;
  std::unique_ptr<Group> connect(const std::string& name, const std::vector<int>& ranks,
                                 Collectives* collectives) override;

  const std::shared_ptr<StoreClient>& client() const { return client_; }
  /// Waits until every worker has done its work, and closes the groups.
  void finish();
  /// This must be the last call.
  void leave();

 private:
  void connect_to_store(double timeout_seconds, int64_t generation);
  bool serves_store() const;

  WorkerRole role_;
  int seats_;
  std::shared_ptr<StoreClient> client_;
  std::unique_ptr<Groups> groups_;
};

}  // namespace trainer
