#include "inspect/tensor_dump.h"

#include <format>

#include <ATen/ops/cat.h>

#include <trainer/api/log.h>
#include <trainer/sdk/io/file.h>

#include "assembly/assembly.h"
#include "network/parameter_memory.h"
#include "observe/npz_file.h"
#include "world/explain.h"

namespace trainer {

void TensorDump::add(const std::string& name, const at::Tensor& tensor) {
  constexpr size_t most_bytes = size_t{1} << 30U;
  const at::Tensor copy =
      (tensor.dim() == 0 ? tensor.unsqueeze(0) : tensor)
          .to(at::kCPU, tensor.is_floating_point() ? at::kFloat : at::kLong, /*non_blocking=*/false,
              /*copy=*/true, at::MemoryFormat::Contiguous);
  if (bytes_ + copy.nbytes() > most_bytes) {
    flush();
  }
  bytes_ += copy.nbytes();
  pieces_[name].push_back(copy);
}

void TensorDump::flush() {
  if (pieces_.empty()) {
    return;
  }
  try {
    sdk::create_folders(stem_.parent_path());
    std::vector<NpzArray> arrays;
    for (auto& [name, pieces] : pieces_) {
      pieces = {pieces.size() == 1 ? pieces.front() : at::cat(pieces)};
      const at::Tensor& joined = pieces.front();
      arrays.push_back({name,
                        stored_dtype(joined.scalar_type()),
                        joined.sizes().vec(),
                        {static_cast<const std::byte*>(joined.const_data_ptr()), joined.nbytes()}});
    }
    write_npz(stem_.string() + (files_ == 0 ? ".npz" : std::format("_{}.npz", files_)), arrays);
  } catch (const std::exception& error) {
    log::warning(std::format("training continues, but a dump is lost: {}", explain(error)));
  }
  ++files_;
  pieces_.clear();
  bytes_ = 0;
}

}  // namespace trainer
