#include "mesh/stage_link.h"

#include <algorithm>
#include <vector>

#include <ATen/ops/empty.h>
#include <ATen/ops/zeros.h>

#include <trainer/api/error.h>

namespace trainer {
namespace {

// A header holds the number of tensors, then each one's number of axes, type and sizes.
constexpr int64_t header_words = 128;
constexpr int64_t undefined = -1;

at::Tensor header_of(const Tensors& tensors) {
  std::vector<int64_t> words{std::ssize(tensors)};
  for (const at::Tensor& tensor : tensors) {
    words.push_back(tensor.defined() ? tensor.dim() : undefined);
    if (tensor.defined()) {
      words.push_back(static_cast<int64_t>(tensor.scalar_type()));
      words.insert(words.end(), tensor.sizes().begin(), tensor.sizes().end());
    }
  }
  if (std::ssize(words) > header_words) {
    throw Error("a block returns too many tensors for mesh.pipeline; join some of them");
  }
  at::Tensor header = at::zeros({header_words}, at::kLong);
  std::ranges::copy(words, header.mutable_data_ptr<int64_t>());
  return header;
}

Tensors allocate_as(const at::Tensor& header, c10::Device device) {
  const int64_t* word = header.const_data_ptr<int64_t>();
  Tensors tensors(*word++);
  for (at::Tensor& tensor : tensors) {
    if (const int64_t axes = *word++; axes != undefined) {
      const auto dtype = static_cast<at::ScalarType>(*word++);
      tensor = at::empty(at::IntArrayRef(word, axes), at::device(device).dtype(dtype));
      word += axes;
    }
  }
  return tensors;
}

bool has_bytes(const at::Tensor& tensor) {
  return tensor.defined() && tensor.numel() > 0;
}

at::Tensor bytes_of(const at::Tensor& tensor) {
  return tensor.tensor_data().contiguous().view({-1}).view(at::kByte);
}

Group::Wait all_of(std::vector<Group::Wait> waits) {
  return [waits = std::move(waits)] {
    for (const Group::Wait& wait : waits) {
      wait();
    }
  };
}

}  // namespace

StageLink::StageLink(Mesh& mesh, int neighbour, c10::Device device)
    : headers_(&mesh.hosts_along({Axis::pipeline})),
      values_(&mesh.along({Axis::pipeline})),
      stage_(mesh.index(Axis::pipeline) + neighbour),
      device_(device) {}

Group::Wait StageLink::begin_send(const Tensors& tensors) const {
  std::vector<Group::Wait> waits{headers_->begin_send(header_of(tensors), stage_)};
  for (const at::Tensor& tensor : tensors) {
    if (has_bytes(tensor)) {
      waits.push_back(values_->begin_send(bytes_of(tensor), stage_));
    }
  }
  return all_of(std::move(waits));
}

Tensors StageLink::receive() const {
  const at::Tensor header = at::empty({header_words}, at::kLong);
  headers_->begin_receive(header, stage_)();
  Tensors tensors = allocate_as(header, device_);
  std::vector<Group::Wait> waits;
  for (const at::Tensor& tensor : tensors) {
    if (has_bytes(tensor)) {
      waits.push_back(values_->begin_receive(bytes_of(tensor), stage_));
    }
  }
  all_of(std::move(waits))();
  return tensors;
}

}  // namespace trainer
