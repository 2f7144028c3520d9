#include "foreign/foreign.h"

#include <algorithm>
#include <format>

#include "foreign/hdf5_generations.h"
#include "foreign/isolated.h"
#include "foreign/torch_archive.h"
#include "seal.h"

namespace trainer::mdl::foreign {
namespace {

Contents survey_hdf5(const std::filesystem::path& path, const Links& links) {
  const Hdf5Object root = Hdf5Object::open_file(path);
  if (root.has(sealed_attribute)) {
    sdk::damaged(path.string(),
                 "its checksums are gone, so it was cut short, added to, or edited in place");
  }
  if (!root.has("__spec__")) {
    sdk::damaged(path.string(), "it is an HDF5 file, but describes no tree of a checkpoint");
  }
  const double version = version_of(root);
  if (version > 0.5) {
    unsupported(path.string(), std::format("version {} of the format", version));
  }
  TreeBuilder tree(path.string());
  (version == 0.5 ? add_json_tree : add_pickled_tree)(root, links, tree);
  return std::move(tree).finish(std::format("Cerebras {}", version));
}

/// libhdf5 may crash or loop on a damaged file, so it gets a process of its own.
Contents survey_hdf5_apart(const sdk::File& file, bool follows_links) {
  const std::string where = file.path();
  const auto lock = h5::lock();
  const std::string bytes = run_isolated(where, file.size(), [&] {
    try {
      std::string surveyed;
      put_contents(surveyed, survey_hdf5(file.path(), Links(file.path(), follows_links)));
      return surveyed;
    } catch (const h5::Failure& failure) {
      sdk::damaged(where, failure.what());
    }
  });
  sdk::ByteReader reader(bytes, where);
  return take_contents(reader);
}

}  // namespace

std::optional<Contents> survey(const sdk::File& file, bool follows_links) {
  const std::string magic = file.read_at(0, std::min<uint64_t>(file.size(), 8));
  if (magic == "\x89HDF\r\n\x1a\n") {
    return survey_hdf5_apart(file, follows_links);
  }
  if (magic.starts_with("PK\x03\x04")) {
    return survey_torch_archive(file);
  }
  if (magic.starts_with("\x80\x02\x8a\x0a")) {
    unsupported(file.path().string(), "the stream that torch.save wrote before PyTorch 1.6");
  }
  return std::nullopt;
}

}  // namespace trainer::mdl::foreign
