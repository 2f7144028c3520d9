// Writes the file, a slab of a tensor at a time, and quantizes on all cores.
#pragma once

#include <filesystem>
#include <span>

#include "header.h"
#include "tensors.h"

namespace trainer::gguf {

/// Adds the tensors to the header. Throws an Error for a number that their types cannot hold.
void write_file(Header& header, std::span<const Tensor> tensors, CheckpointReader& source,
                const std::filesystem::path& path);

/// All the elements of a piece.
std::vector<float> values_of(const Piece& piece, CheckpointReader& source);

}  // namespace trainer::gguf
