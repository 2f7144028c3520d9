#include "network/parameter_memory.h"

#include <algorithm>
#include <array>
#include <format>
#include <stdexcept>
#include <utility>

#include <ATen/Parallel.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/zeros.h>

#include <trainer/api/random.h>
#include <trainer/sdk/checkpoint/box.h>

namespace trainer {

void initialise_parameter(Parameter& parameter, uint64_t seed) {
  constexpr int64_t elements_per_task = 1 << 14;
  const uint64_t key = random::derive(random::derive(seed, "weights"), parameter.name());
  const at::Tensor& master = parameter.master();
  if (master.is_meta()) {
    return;  // Such a tensor has only a shape.
  }
  const at::Tensor on_host = master.is_cpu() && master.scalar_type() == at::kFloat
                                 ? master
                                 : at::empty(master.sizes(), at::kFloat);
  float* const values = on_host.mutable_data_ptr<float>();
  sdk::for_each_run(parameter.slice(), Slice::whole(parameter.shape()), [&](const sdk::Run& run) {
    const auto fill = [&](int64_t first, int64_t end) {
      parameter.initializer()(key, static_cast<int64_t>(run.destination) + first,
                              std::span(values + run.source + first, end - first));
    };
    at::parallel_for(0, static_cast<int64_t>(run.length), elements_per_task, fill);
  });
  master.copy_(on_host);
  parameter.mark_written();
}

const at::Tensor& DeclaredSlots::like(Parameter& parameter, std::string name,
                                      at::ScalarType dtype) {
  declare({{std::move(name), parameter.name()}, parameter.shape(), dtype, &parameter});
  return by_parameter_[parameter.name()].emplace_back(&slots_.back())->tensor;
}

std::vector<const DeclaredSlots::Slot*> DeclaredSlots::slots_like(
    const Parameter& parameter) const {
  const auto found = by_parameter_.find(parameter.name());
  return found != by_parameter_.end() ? found->second : std::vector<const Slot*>();
}

const at::Tensor& DeclaredSlots::beside(Parameter& parameter, std::string name, Shape shape,
                                        at::ScalarType dtype) {
  return declare({{std::move(name), parameter.name()}, std::move(shape), dtype, nullptr});
}

const at::Tensor& DeclaredSlots::replicated(StatePath path, Shape shape, at::ScalarType dtype) {
  path.insert(path.begin(), owner_.begin(), owner_.end());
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
