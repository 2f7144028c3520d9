#include <trainer/sdk/system/modules.h>

#include "columnar/entry.h"
#include "readers/readers.h"

namespace trainer::data {

std::unique_ptr<RecordReader> open_columnar(const DataFile& file, const RecordShapes& shapes) {
  void* const entry =
      sdk::find_in_module("columnar", "trainer_open_columnar",
                          file.path.string() + " needs Apache Arrow, which cannot be loaded",
                          "install or build trainer with it, or convert the file to JSON Lines");
  std::unique_ptr<RecordReader> reader;
  reinterpret_cast<decltype(&trainer_open_columnar)>(entry)(
      file.path, file.format == Format::parquet, shapes, reader);
  return reader;
}

}  // namespace trainer::data
