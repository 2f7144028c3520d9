#include <trainer/api/state.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <functional>
#include <new>
#include <numeric>

namespace trainer {
namespace {

struct DTypeFacts {
  std::string_view name;
  size_t size;
};

// In the order of DType.
constexpr std::array<DTypeFacts, 15> dtype_facts{{{"bool", 1},
                                                  {"int8", 1},
                                                  {"int16", 2},
                                                  {"int32", 4},
                                                  {"int64", 8},
                                                  {"uint8", 1},
                                                  {"uint16", 2},
                                                  {"uint32", 4},
                                                  {"uint64", 8},
                                                  {"float8_e4m3fn", 1},
                                                  {"float8_e5m2", 1},
                                                  {"float16", 2},
                                                  {"bfloat16", 2},
                                                  {"float32", 4},
                                                  {"float64", 8}}};

class HostMemory final : public DeviceMemory {
 public:
  bool is_host() const override { return true; }

  std::shared_ptr<std::byte> allocate_staging(size_t bytes) override {
    static constexpr std::align_val_t page{4096};
    return {static_cast<std::byte*>(::operator new(bytes, page)),
            [](std::byte* memory) { ::operator delete(memory, page); }};
  }

  void to_host(const void* source, std::span<std::byte> destination) override {
    std::copy_n(static_cast<const std::byte*>(source), destination.size(), destination.data());
  }

  void from_host(std::span<const std::byte> source, void* destination) override {
    std::ranges::copy(source, static_cast<std::byte*>(destination));
  }
};

}  // namespace

std::string_view name_of(DType dtype) {
  return dtype_facts.at(static_cast<size_t>(dtype)).name;
}

std::optional<DType> dtype_named(std::string_view name) {
  const auto* found = std::ranges::find(dtype_facts, name, &DTypeFacts::name);
  if (found == dtype_facts.end()) {
    return std::nullopt;
  }
  return static_cast<DType>(found - dtype_facts.begin());
}

size_t size_of(DType dtype) {
  return dtype_facts.at(static_cast<size_t>(dtype)).size;
}

int64_t element_count(const Shape& shape) {
  return std::accumulate(shape.begin(), shape.end(), int64_t{1}, std::multiplies<>());
}

std::string describe(const Shape& shape) {
  std::string text;
  for (const int64_t extent : shape) {
    text += (text.empty() ? "" : ", ") + std::to_string(extent);
  }
  return "[" + text + "]";
}

std::string describe(const StatePath& path) {
  std::string text;
  for (const std::string& key : path) {
    text += (text.empty() ? "" : "/") + key;
  }
  return text;
}

DeviceMemory& host_memory() {
  static HostMemory memory;
  return memory;
}

}  // namespace trainer
