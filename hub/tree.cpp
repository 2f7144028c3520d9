#include <format>

#include <nlohmann/json.hpp>

#include <trainer/hub/name.h>
#include <trainer/hub/tree.h>
#include <trainer/sdk/io/json.h>

namespace trainer::hub {
namespace {

using Json = nlohmann::json;

std::string text_at(const Json& object, std::string_view key) {
  return sdk::member_or<std::string>(object, key, "");
}

Json cached_form(const Json& entry) {
  Json cached{{"size", entry.at("size").get<uint64_t>()}, {"blob_id", text_at(entry, "oid")}};
  if (const Json& large = sdk::member(entry, "lfs"); large.is_object()) {
    cached["lfs_sha256"] = text_at(large, "oid");
    cached["lfs_size"] = sdk::member(large, "size");
  }
  if (const std::string hash = text_at(entry, "xetHash"); is_hexadecimal(hash, 64)) {
    cached["xet_hash"] = hash;
  }
  return cached;
}

}  // namespace

Tree parse_tree(std::string_view text, std::string_view where) {
  return sdk::interpret_json<Json>(text, where, [&](const Json& document) {
    if (document.at("format_version") != 1) {
      sdk::damaged(where, "it is of an unknown version");
    }
    Tree tree;
    for (const auto& [path, file] : document.at("files").items()) {
      if (!stays_inside(path)) {
        sdk::damaged(where, std::format("it names a file outside the repository, {:.200}", path));
      }
      const std::string etag =
          text_at(file, file.contains("lfs_sha256") ? "lfs_sha256" : "blob_id");
      const bool is_hash = is_hexadecimal(etag, 40) || is_hexadecimal(etag, 64);
      tree[path] = {is_hash ? etag : "", file.at("size").get<uint64_t>()};
    }
    return tree;
  });
}

size_t TreeText::add_page(std::string_view page, std::string_view where) {
  return sdk::interpret_json<Json>(page, where, [&](const Json& entries) {
    if (!entries.is_array()) {
      sdk::damaged(where, "it is no list of files");
    }
    for (const Json& entry : entries) {
      if (text_at(entry, "type") == "file") {
        files_ += std::format("{}{}:{}", files_.empty() ? "" : ",",
                              Json(text_at(entry, "path")).dump(), cached_form(entry).dump());
      }
    }
    return entries.size();
  });
}

std::string commit_in(std::string_view description, std::string_view where) {
  std::string commit = sdk::interpret_json<Json>(
      description, where, [](const Json& document) { return text_at(document, "sha"); });
  if (!is_commit(commit)) {
    sdk::damaged(where, "it names no commit");
  }
  return commit;
}

}  // namespace trainer::hub
