#include "network/parameter_memory.h"

#include <algorithm>
#include <array>
#include <format>
#include <stdexcept>
#include <utility>

#include <ATen/Parallel.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/zeros.h>

#include <trainer/api/error.h>
#include <trainer/api/random.h>
#include <trainer/sdk/checkpoint/box.h>

namespace trainer {

void initialise_parameter(Parameter& parameter, const at::Tensor& master, uint64_t seed) {
  // Whole rows are drawn a slab at a time, so that a weight in fewer bits never exists in fp32.
  constexpr int64_t slab_elements = 1 << 22;
  constexpr int64_t elements_per_task = 1 << 14;
  const uint64_t key = random::derive(random::derive(seed, "weights"), parameter.name());
  if (master.is_meta() || master.numel() == 0) {
    return;  // Such a tensor has only a shape.
  }
  const Packing packing = parameter.packing();
  const int64_t columns = parameter.shape().empty() ? 1 : parameter.slice().extent.back();
  int64_t done = 0;
  sdk::for_each_slab(parameter.slice(), std::max(slab_elements, columns), [&](const Slice& slab) {
    at::Tensor on_host = at::empty({element_count(slab.extent)}, at::kFloat);
    const std::span values(on_host.mutable_data_ptr<float>(), on_host.numel());
    sdk::for_each_run(slab, Slice::whole(parameter.shape()), [&](const sdk::Run& run) {
      const auto fill = [&](int64_t first, int64_t end) {
        parameter.initializer()(key, static_cast<int64_t>(run.destination) + first,
                                values.subspan(run.source + first, end - first));
      };
      at::parallel_for(0, static_cast<int64_t>(run.length), elements_per_task, fill);
    });
    if (packing != Packing::none) {
      const int64_t rows = std::ssize(values) / columns;
      const at::Tensor bytes = at::empty({rows, packed_bytes(packing, columns)}, at::kByte);
      at::parallel_for(0, rows, 1, [&](int64_t first, int64_t end) {
        pack_rows(packing, values.subspan(first * columns, (end - first) * columns), columns,
                  static_cast<std::byte*>(bytes.data_ptr()) + (first * bytes.size(1)));
      });
      on_host = bytes.flatten();
    }
    master.view({-1})
        .narrow(0, std::exchange(done, done + on_host.numel()), on_host.numel())
        .copy_(on_host);
  });
  parameter.mark_written();
}

void require_whole_blocks(const Parameter& parameter, int tensor_parts, std::string_view option) {
  const int64_t columns = parameter.shape().back();
  if (tensor_parts > 1 && parameter.split_axis() == std::ssize(parameter.shape()) - 1 &&
      columns % (tensor_parts * packed_block) != 0) {
    throw Refusal(
        std::format("{} packs its matrix rows in blocks of {}, but mesh.tensor = {} would cut the "
                    "{} inputs of {} within a block; use mesh.fsdp instead",
                    option, packed_block, tensor_parts, columns, parameter.name()));
  }
}

const at::Tensor& DeclaredSlots::packed_like(Parameter& parameter, const std::string& name,
                                             Packing packing) {
  return declare({{name, PackedName{parameter.name(), packing, parameter.shape().back()}.key()},
                  packed(parameter.shape(), packing),
                  at::kByte,
                  &parameter,
                  {},
                  packing});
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
    if (slot.is_here() && !slot.tensor.defined()) {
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
