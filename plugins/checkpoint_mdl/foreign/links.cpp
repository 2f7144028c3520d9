#include "foreign/links.h"

#include <array>
#include <format>
#include <map>

#include <nlohmann/json.hpp>

#include <trainer/sdk/io/file.h>
#include <trainer/sdk/io/json.h>

namespace trainer::mdl::foreign {

namespace fs = std::filesystem;

std::string Links::resolve(const std::string& named, const std::string& where) const {
  if (!may_follow_) {
    throw Refusal(std::format(
        "{} is a link to {}; if you trust the checkpoint to name files for reading, set "
        "checkpoint.follow_links=true",
        where, named));
  }
  const fs::path folder = checkpoint_.parent_path();
  for (const fs::path& file :
       std::array<fs::path, 3>{named, folder / named, folder / fs::path(named).filename()}) {
    if (std::error_code ignored; is_regular_file(file, ignored)) {
      return file;
    }
  }
  throw Refusal(std::format("{} is a link to {}, which is no file; put it beside the checkpoint",
                            where, named));
}

Tensor Links::in_safetensors(const std::string& named, const std::string& key,
                             const std::string& where) const {
  using enum DType;
  static const std::map<std::string, DType> types{
      {"BOOL", boolean}, {"U8", uint8},    {"I8", int8},       {"I16", int16},   {"I32", int32},
      {"I64", int64},    {"F16", float16}, {"BF16", bfloat16}, {"F32", float32}, {"F64", float64}};
  const std::string path = resolve(named, where);
  const sdk::MappedFile file(path);
  sdk::ByteReader bytes(file.text(), path);
  const std::string_view header = bytes.take(bytes.fixed<uint64_t>());
  sdk::survey_json(header, path);
  const nlohmann::json entry = nlohmann::json::parse(header).at(key);
  const std::string type = entry.at("dtype");
  if (!types.contains(type)) {
    unsupported(where, "the type " + type);
  }
  const uint64_t offset = entry.at("data_offsets").at(0);
  return {types.at(type),
          entry.at("shape").get<Shape>(),
          {.file = path, .offset = sizeof(uint64_t) + header.size() + offset}};
}

}  // namespace trainer::mdl::foreign
