#include "checked_store.h"

#include <trainer/sdk/io/checksum.h>

#include "json.h"

namespace trainer::orbax {

Checksums parse_checksums(std::string_view text, std::string_view where) {
  return read_json(text, where, [](const Json& json) { return json.get<Checksums>(); });
}

std::optional<Blob> CheckedReader::find(const std::string& key) const {
  return checksums_.contains(key) ? at(key) : store_->find(key);
}

Blob CheckedReader::at(const std::string& key) const {
  Blob blob = store_->at(key);
  if (const auto found = checksums_.find(key); found != checksums_.end()) {
    blob.crc = found->second;
  }
  return blob;
}

void CheckedWriter::put(std::string key, std::string value) {
  if (!variant_.use_ocdbt) {
    checksums_[key] = sdk::crc32c(value);
  }
  store_->put(std::move(key), std::move(value));
}

void CheckedWriter::begin_value(std::string key) {
  open_crc_ = variant_.use_zarr3 ? nullptr : &checksums_[key];
  store_->begin_value(std::move(key));
}

void CheckedWriter::append(std::span<const std::byte> bytes) {
  if (open_crc_ != nullptr) {
    *open_crc_ = sdk::crc32c(bytes, *open_crc_);
  }
  store_->append(bytes);
}

std::string CheckedWriter::gather_checksums(sdk::Team& team) const {
  if (variant_.use_ocdbt && variant_.use_zarr3) {
    return "";
  }
  std::string mine;
  for (const auto& [key, crc] : checksums_) {
    put_text(mine, key);
    put_fixed(mine, crc);
  }
  Checksums all;
  team.gather("checksums", mine, [&](int /*rank*/, ByteReader note) {
    while (!note.rest().empty()) {
      const std::string key(note.text());
      all[key] = note.fixed<uint32_t>();
    }
  });
  return team.leads() ? Json(all).dump(-1, ' ', true) : "";
}

}  // namespace trainer::orbax
