#include <stdexcept>
#include <utility>

#include "world/world.h"

namespace trainer {
namespace {

class SoloWorld final : public World {
 public:
  explicit SoloWorld(int rank) : rank_(rank) {}

  int rank() const override { return rank_; }
  int workers() const override { return 1; }
  int local_rank() const override { return 0; }
  int local_workers() const override { return 1; }
  size_t bytes_sent() const override { return 0; }

  std::vector<std::string> exchange(std::string_view /*key*/, std::string message) override {
    return {std::move(message)};
  }

  std::vector<std::string> exchange_among(const std::vector<int>& /*ranks*/, std::string_view key,
                                          std::string message) override {
    return exchange(key, std::move(message));
  }

  std::unique_ptr<Group> connect(const std::string& /*name*/, const std::vector<int>& /*ranks*/,
                                 Collectives* /*collectives*/) override {
    throw std::logic_error("one worker has nobody to connect to");
  }

 private:
  int rank_;
};

}  // namespace

World& solo_world() {
  static SoloWorld world(0);
  return world;
}

std::unique_ptr<World> rehearsal_as(int rank) {
  return std::make_unique<SoloWorld>(rank);
}

}  // namespace trainer
