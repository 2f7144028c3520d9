// The types of GGUF files. Most quantize some tensors more finely than the others, and these mixes
// are those of llama.cpp's own `llama-quantize`.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include <trainer/api/checkpointer.h>

#include "tensors.h"

namespace trainer::gguf {

struct FileType {
  static std::vector<std::string> quantized_names();
  /// Without a choice it is bf16 for a model that is stored so, fp32 for an adapter, and else fp16.
  static const FileType& chosen_for(const Conversion& conversion, bool is_adapter);

  /// Sets the type of each.
  void assign(std::vector<Tensor>& tensors, const Model& model) const;

  std::string_view name;
  /// Its `general.file_type`.
  int64_t number;
  /// That of most matrices.
  ggml_type usual;
};

}  // namespace trainer::gguf
