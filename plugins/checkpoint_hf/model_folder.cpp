#include "model_folder.h"

#include <algorithm>
#include <format>
#include <string_view>

#include <trainer/sdk/checkpoint/reading.h>
#include <trainer/sdk/io/model_links.h>
#include <trainer/sdk/io/text.h>

namespace trainer::hf {

sdk::File ModelFolder::open(const std::string& name) const {
  constexpr std::string_view pointer = "version https://git-lfs";
  if (sdk::leads_out_of_model(path_ / name, path_)) {
    throw Refusal(std::format(
        "{} leads out of its folder, to {}; if that is meant, put a copy or a hard link there",
        path_of(name), canonical(path_ / name).string()));
  }
  try {
    sdk::File file = sdk::File::open(path_ / name);
    if (file.read_at(0, std::min<uint64_t>(file.size(), pointer.size())) == pointer) {
      throw Refusal(std::format("{} is only a pointer of Git LFS; run `git lfs pull` in its folder",
                                path_of(name)));
    }
    return file;
  } catch (const sdk::FileError& error) {
    sdk::throw_read_failure(error);
  }
}

std::string ModelFolder::bytes(const std::string& name) const {
  constexpr size_t largest = 100'000'000;
  try {
    return sdk::read_file(open(name).path(), largest);
  } catch (const sdk::FileError& error) {
    sdk::throw_read_failure(error);
  }
}

std::string ModelFolder::text(const std::string& name) const {
  const std::string saved = bytes(name);
  return sdk::normalize_text(saved, path_of(name)).value_or(saved);
}

Json ModelFolder::object(const std::string& name) const {
  if (!has(name)) {
    return Json::object();
  }
  const std::string where = path_of(name);
  Json document = sdk::interpret_json<Json>(text(name), where, [](Json parsed) { return parsed; });
  if (!document.is_object()) {
    sdk::damaged(where, "it holds no JSON object");
  }
  return document;
}

std::string text_of(const Json& document) {
  return document.dump(2) + '\n';
}

}  // namespace trainer::hf
