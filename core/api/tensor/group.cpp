#include <trainer/api/tensor/group.h>

#include <stdexcept>

namespace trainer {
namespace {

void wait_for_nothing() {}

class SoloGroup final : public Group {
 public:
  int rank() const override { return 0; }
  int size() const override { return 1; }

  Wait begin_sum(const at::Tensor& /*values*/) override { return wait_for_nothing; }

  Wait begin_gather(const at::Tensor& mine, const at::Tensor& all) override {
    all.view_as(mine).copy_(mine);
    return wait_for_nothing;
  }

  Wait begin_scatter_sum(const at::Tensor& all, const at::Tensor& mine) override {
    return begin_gather(all, mine);
  }

  Wait begin_send(const at::Tensor& /*values*/, int /*to*/) override {
    throw std::logic_error("a worker cannot send to itself");
  }

  Wait begin_receive(const at::Tensor& /*values*/, int /*from*/) override {
    throw std::logic_error("a worker cannot receive from itself");
  }
};

}  // namespace

Group::Wait Group::begin_all_to_all(const Parts& outgoing, const Parts& incoming) {
  if (size() > 1) {
    throw std::logic_error("this group has no all-to-all");
  }
  return begin_gather(outgoing.all, incoming.all);
}

Group& solo_group() {
  static SoloGroup group;
  return group;
}

}  // namespace trainer
