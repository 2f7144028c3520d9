#include "loop/parameter_memory.h"

#include <algorithm>
#include <array>
#include <format>
#include <stdexcept>
#include <utility>

#include <ATen/Parallel.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/zeros.h>

#include <trainer/api/random.h>

namespace trainer {
namespace {

/// Where the slice's element `index`, in C order, lies in the whole.
int64_t place_in(const Shape& shape, const Slice& slice, int64_t index) {
  int64_t place = 0;
  int64_t stride = 1;
  for (size_t axis = shape.size(); axis-- > 0;) {
    place += (slice.start[axis] + (index % slice.extent[axis])) * stride;
    index /= slice.extent[axis];
    stride *= shape[axis];
  }
  return place;
}

/// How many of the slice's elements at a time are neighbours in the whole too.
int64_t run_length(const Shape& shape, const Slice& slice) {
  int64_t length = 1;
  for (size_t axis = shape.size(); axis-- > 0;) {
    length *= slice.extent[axis];
    if (slice.extent[axis] != shape[axis]) {
      break;
    }
  }
  return length;
}

}  // namespace

void initialise_parameter(Parameter& parameter, uint64_t seed) {
  constexpr int64_t elements_per_task = 1 << 14;
  const uint64_t key = random::derive(random::derive(seed, "weights"), parameter.name());
  const at::Tensor& master = parameter.master();
  const at::Tensor on_host = master.is_cpu() ? master : at::empty(master.sizes(), at::kFloat);
  float* const values = on_host.mutable_data_ptr<float>();
  const int64_t run = run_length(parameter.shape(), parameter.slice());
  at::parallel_for(0, on_host.numel(), elements_per_task, [&](int64_t first, int64_t end) {
    while (first < end) {
      const int64_t stop = std::min(end, ((first / run) + 1) * run);
      parameter.initializer()(key, place_in(parameter.shape(), parameter.slice(), first),
                              std::span(values + first, values + stop));
      first = stop;
    }
  });
  master.copy_(on_host);
  parameter.mark_written();
}

const at::Tensor& DeclaredSlots::like(Parameter& parameter, std::string name,
                                      at::ScalarType dtype) {
  return declare({{std::move(name), parameter.name()}, parameter.shape(), dtype, &parameter});
}

const at::Tensor& DeclaredSlots::replicated(StatePath path, Shape shape, at::ScalarType dtype) {
  return declare({std::move(path), std::move(shape), dtype, nullptr});
}

const at::Tensor& DeclaredSlots::declare(Slot slot) {
  slot.path.insert(slot.path.begin(), root_.begin(), root_.end());
  if (!paths_.insert(slot.path).second) {
    throw std::invalid_argument(std::format("state {} is declared twice", describe(slot.path)));
  }
  return slots_.emplace_back(std::move(slot)).tensor;
}

void DeclaredSlots::allocate(c10::Device device) {
  for (Slot& slot : slots_) {
    if (slot.is_here()) {
      slot.tensor = at::zeros(slot.slice().extent, at::device(device).dtype(slot.dtype));
    }
  }
}

DType stored_dtype(at::ScalarType dtype) {
  constexpr std::array<std::pair<at::ScalarType, DType>, 15> equivalents{{
      {at::kBool, DType::boolean},
      {at::kChar, DType::int8},
      {at::kShort, DType::int16},
      {at::kInt, DType::int32},
      {at::kLong, DType::int64},
      {at::kByte, DType::uint8},
      {at::kUInt16, DType::uint16},
      {at::kUInt32, DType::uint32},
      {at::kUInt64, DType::uint64},
      {at::kFloat8_e4m3fn, DType::float8_e4m3fn},
      {at::kFloat8_e5m2, DType::float8_e5m2},
      {at::kHalf, DType::float16},
      {at::kBFloat16, DType::bfloat16},
      {at::kFloat, DType::float32},
      {at::kDouble, DType::float64},
  }};
  for (const auto& [tensor_dtype, stored] : equivalents) {
    if (tensor_dtype == dtype) {
      return stored;
    }
  }
  throw std::invalid_argument(
      std::format("state of type {} cannot be stored", c10::toString(dtype)));
}

}  // namespace trainer
