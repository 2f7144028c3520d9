// Helpers with which every layer of the format reads untrusted bytes.
#pragma once

#include <cstddef>
#include <span>
#include <string>
#include <string_view>

#include <trainer/sdk/io/bytes.h>

namespace trainer::orbax {

using sdk::ByteReader;
using sdk::crc_size;
using sdk::damaged;
using sdk::put_fixed;
using sdk::put_numbers;
using sdk::put_text;
using sdk::put_varint;
using sdk::with_crc;
using sdk::without_crc;

/// Throws a Refusal for a file that may be sound but that this reader cannot read.
[[noreturn]] void unsupported(std::string_view where, std::string_view what);

/// Higher levels compress floats hardly any better.
constexpr int zstd_level = 1;

std::string compress_zstd(std::span<const std::byte> bytes);

/// The frames need not record their size. Memory is taken only as data comes out.
std::string decompress_zstd(std::string_view frames, size_t size_limit, std::string_view where);

}  // namespace trainer::orbax
