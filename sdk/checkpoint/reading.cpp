#include <trainer/sdk/checkpoint/reading.h>

#include <format>

#include <trainer/sdk/checkpoint/box.h>

namespace trainer::sdk {

void throw_read_failure(const FileError& error) {
  const std::error_code code = error.code();
  if (!code || code == std::errc::no_such_file_or_directory || code == std::errc::not_a_directory ||
      code == std::errc::io_error || code == std::errc::filename_too_long ||
      code == std::errc::too_many_symbolic_link_levels) {
    throw Damage(error.what());
  }
  throw Refusal(error.what());
}

void check_read(const ArrayRead& read, const StoredArray* array,
                const std::filesystem::path& checkpoint) {
  const auto& [path, slice, destination] = read;
  if (array == nullptr) {
    throw Error(std::format("{} has no array {}", checkpoint.string(), describe(path)));
  }
  if (!lies_within(slice, array->shape) || destination.size() != size_of(slice, array->dtype)) {
    throw Error(std::format("{} in {} is {} {}, so {} at {} cannot be read into {} bytes",
                            describe(path), checkpoint.string(), name_of(array->dtype),
                            describe(array->shape), describe(slice.extent), describe(slice.start),
                            destination.size()));
  }
}

}  // namespace trainer::sdk
