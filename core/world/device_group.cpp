#include "world/channel_groups.h"

namespace trainer {
namespace {

// Each Wait holds on to the tensors until the device's stream has been told to wait for them.
class DeviceGroup final : public Group {
 public:
  explicit DeviceGroup(Channel& channel) : channel_(&channel), backend_(&channel.backend()) {}

  int rank() const override { return backend_->getRank(); }
  int size() const override { return backend_->getSize(); }

  Wait begin_sum(const at::Tensor& values) override {
    std::vector summed{values};
    return channel_->begin([&](Works& works) { works = {backend_->allreduce(summed)}; },
                           [values] {});
  }

  Wait begin_gather(const at::Tensor& mine, const at::Tensor& all) override {
    at::Tensor source = mine;
    at::Tensor target = all;
    return channel_->begin(
        [&](Works& works) { works = {backend_->_allgather_base(target, source)}; }, [mine, all] {});
  }

  Wait begin_scatter_sum(const at::Tensor& all, const at::Tensor& mine) override {
    at::Tensor source = all;
    at::Tensor target = mine;
    return channel_->begin(
        [&](Works& works) { works = {backend_->_reduce_scatter_base(target, source)}; },
        [mine, all] {});
  }

  Wait begin_all_to_all(const Parts& outgoing, const Parts& incoming) override {
    Parts source = outgoing;
    Parts target = incoming;
    return channel_->begin(
        [&](Works& works) {
          works = {backend_->alltoall_base(target.all, source.all, target.lengths, source.lengths)};
        },
        [outgoing, incoming] {});
  }

  Wait begin_send(const at::Tensor& values, int to) override {
    return channel_->begin([&](Works& works) { channel_->send(values, to, 0, works); },
                           [values] {});
  }

  Wait begin_receive(const at::Tensor& values, int from) override {
    return channel_->begin([&](Works& works) { channel_->receive(values, from, 0, works); },
                           [values] {});
  }

 private:
  using Works = Channel::Works;

  Channel* channel_;
  c10d::Backend* backend_;
};

}  // namespace

std::unique_ptr<Group> device_group(Channel& channel) {
  return std::make_unique<DeviceGroup>(channel);
}

}  // namespace trainer
