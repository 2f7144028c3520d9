#include <dlfcn.h>

#include <filesystem>
#include <format>

#include <trainer/api/error.h>
#include <trainer/sdk/io/file.h>

#include "columnar/entry.h"
#include "readers/readers.h"

namespace trainer::data {

std::unique_ptr<RecordReader> open_columnar(const DataFile& file, const RecordShapes& shapes) {
  // The module lies beside the SDK's library, in the build folder and in an installation.
  Dl_info sdk_library{};
  ::dladdr(reinterpret_cast<const void*>(&sdk::last_system_error), &sdk_library);
  const std::filesystem::path module =
      std::filesystem::path(sdk_library.dli_fname).replace_filename("libtrainer_columnar.so");
  // It is never closed, since blocks and exceptions point into it.
  void* const library = ::dlopen(module.c_str(), RTLD_LAZY | RTLD_LOCAL);
  void* const entry = library != nullptr ? ::dlsym(library, "trainer_open_columnar") : nullptr;
  if (entry == nullptr) {
    throw Refusal(std::format(
        "{} needs Apache Arrow, which cannot be loaded ({}); install or build trainer with it, or "
        "convert the file to JSON Lines",
        file.path.string(), ::dlerror()));
  }
  std::unique_ptr<RecordReader> reader;
  reinterpret_cast<decltype(&trainer_open_columnar)>(entry)(
      file.path, file.format == Format::parquet, shapes, reader);
  return reader;
}

}  // namespace trainer::data
