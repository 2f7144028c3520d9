#include <stdexcept>
#include <utility>

#include "launch/world.h"

namespace trainer {
namespace {

class SoloWorld final : public World {
 public:
  int rank() const override { return 0; }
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
};

}  // namespace

World& solo_world() {
  static SoloWorld world;
  return world;
}

}  // namespace trainer
