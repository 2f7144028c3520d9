#include "skeleton.h"

#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#include <format>
#include <map>

#include <trainer/sdk/checkpoint/box.h>
#include <trainer/sdk/io/file.h>
#include <trainer/sdk/io/libhdf5.h>

#include "seal.h"
#include "tree_records.h"

namespace trainer::mdl {
namespace {

namespace h5 = sdk::h5;
using h5::checked;
using h5::Handle;
using Records = std::vector<std::pair<std::string, std::string>>;

constexpr double format_version = 0.5;

/// A sparse file in memory, whose holes take no room.
class SparseFile {
 public:
  SparseFile() : descriptor_(::memfd_create("mdl", MFD_CLOEXEC)) {
    if (descriptor_ < 0) {
      throw sdk::FileError("create", "a file in memory", sdk::last_system_error());
    }
  }
  SparseFile(const SparseFile&) = delete;
  SparseFile& operator=(const SparseFile&) = delete;
  ~SparseFile() { ::close(descriptor_); }

  std::string path() const { return std::format("/proc/self/fd/{}", descriptor_); }

 private:
  int descriptor_;
};

/// The limit applies to a file in memory too, and libhdf5 does not recover from a failed write.
void check_size_limit(const Contents& contents, const Records& records,
                      const std::filesystem::path& path) {
  constexpr size_t most_for_an_object = 8192;
  size_t most = 8 * most_for_an_object;
  for (const auto& [name, text] : records) {
    most += most_for_an_object + (2 * (name.size() + text.size()));
  }
  for (const StoredArray& array : contents.arrays) {
    most += sdk::size_of(array);
  }
  if (rlimit limit{}; ::getrlimit(RLIMIT_FSIZE, &limit) == 0 && limit.rlim_cur < most) {
    throw sdk::FileError("write", path, std::make_error_code(std::errc::file_too_large));
  }
}

Handle bool_type() {
  Handle type(H5Tenum_create(H5T_STD_I8LE));
  for (const int8_t value : {int8_t{0}, int8_t{1}}) {
    checked(H5Tenum_insert(*type, value == 0 ? "FALSE" : "TRUE", &value));
  }
  return type;
}

Handle float16_type() {
  Handle type(H5Tcopy(H5T_IEEE_F32LE));
  checked(H5Tset_fields(*type, 15, 10, 5, 0, 10));
  checked(H5Tset_size(*type, 2));
  checked(H5Tset_ebias(*type, 15));
  return type;
}

/// A float type that HDF5 lacks is stored as its bits.
Handle type_of(DType dtype) {
  const auto copy = [](hid_t type) { return Handle(H5Tcopy(type)); };
  switch (dtype) {
    case DType::boolean:
      return bool_type();
    case DType::int8:
      return copy(H5T_STD_I8LE);
    case DType::int16:
    case DType::bfloat16:
      return copy(H5T_STD_I16LE);
    case DType::int32:
      return copy(H5T_STD_I32LE);
    case DType::int64:
      return copy(H5T_STD_I64LE);
    case DType::uint8:
    case DType::float8_e4m3fn:
    case DType::float8_e5m2:
      return copy(H5T_STD_U8LE);
    case DType::uint16:
      return copy(H5T_STD_U16LE);
    case DType::uint32:
      return copy(H5T_STD_U32LE);
    case DType::uint64:
      return copy(H5T_STD_U64LE);
    case DType::float16:
      return float16_type();
    case DType::float32:
      return copy(H5T_IEEE_F32LE);
    case DType::float64:
      break;
  }
  return copy(H5T_IEEE_F64LE);
}

Handle create_file(const std::string& path) {
  const Handle access(H5Pcreate(H5P_FILE_ACCESS));
  // The default driver insists on resolving the path.
  checked(H5Pset_fapl_stdio(*access));
  // Before 1.8 each attribute costs as much as all before it; past 1.10 old h5py cannot read it.
  checked(H5Pset_libver_bounds(*access, H5F_LIBVER_V18, H5F_LIBVER_V110));
  return Handle(H5Fcreate(path.c_str(), H5F_ACC_TRUNC, H5P_DEFAULT, *access));
}

class Builder {
 public:
  explicit Builder(const std::string& path) : file_(create_file(path)) {
    checked(H5Pset_char_encoding(*attribute_names_, H5T_CSET_UTF8));
    checked(H5Pset_char_encoding(*links_, H5T_CSET_UTF8));
    checked(H5Pset_create_intermediate_group(*links_, 1));  // For a key with a slash.
    checked(H5Pset_alloc_time(*datasets_, H5D_ALLOC_TIME_EARLY));
    checked(H5Pset_fill_time(*datasets_, H5D_FILL_TIME_NEVER));
    checked(H5Pset_obj_track_times(*datasets_, false));
  }

  void add_text(const std::string& name, const std::string& text) {
    const char* characters = text.c_str();
    add_attribute(*file_, name.c_str(), *text_, static_cast<const void*>(&characters));
  }

  /// Returns the offset of the array's elements, if it has any.
  haddr_t add_dataset(const StoredArray& array) {
    const std::vector<hsize_t> extents(array.shape.begin(), array.shape.end());
    const Handle space(extents.empty() ? H5Screate(H5S_SCALAR)
                                       : H5Screate_simple(static_cast<int>(extents.size()),
                                                          extents.data(), nullptr));
    const std::string key = key_of(with_other_root(array.path));
    try {
      const Handle dataset(H5Dcreate2(*file_, key.c_str(), *type_of(array.dtype), *space, *links_,
                                      *datasets_, H5P_DEFAULT));
      add_flag(*dataset, "__NUMPY__");
      return H5Dget_offset(*dataset);
    } catch (const h5::Failure& failure) {
      throw Error(std::format("a .mdl file cannot store {}: {}; rename it", describe(array.path),
                              failure.what()));
    }
  }

  void finish() {
    add_attribute(*file_, "__version__", H5T_IEEE_F64LE, &format_version);
    add_text("__cstorch_version__", release);
    add_attribute(*file_, sealed_attribute, H5T_STD_U64LE, &Seal::version);
    add_flag(*file_, "__SUCCESS__");
    file_.close();
  }

 private:
  void add_attribute(hid_t object, const char* name, hid_t type, const void* value) {
    const Handle attribute(
        H5Acreate2(object, name, type, *scalar_, *attribute_names_, H5P_DEFAULT));
    checked(H5Awrite(*attribute, type, value));
  }

  void add_flag(hid_t object, const char* name) {
    constexpr int8_t set = 1;
    add_attribute(object, name, *bool_, &set);
  }

  Handle file_;
  Handle attribute_names_{H5Pcreate(H5P_ATTRIBUTE_CREATE)};
  Handle links_{H5Pcreate(H5P_LINK_CREATE)};
  Handle datasets_{H5Pcreate(H5P_DATASET_CREATE)};
  Handle scalar_{H5Screate(H5S_SCALAR)};
  Handle text_ = h5::text_type();
  Handle bool_ = bool_type();
};

/// Returns the indices of the arrays that have elements, by their offsets.
std::map<uint64_t, size_t> build(const Contents& contents, const Records& records,
                                 const std::string& path) {
  const auto lock = h5::lock();
  Builder builder(path);
  for (const auto& [name, text] : records) {
    builder.add_text(name, text);
  }
  std::map<uint64_t, size_t> places;
  for (size_t index = 0; index < contents.arrays.size(); ++index) {
    const haddr_t offset = builder.add_dataset(contents.arrays[index]);
    if (sdk::size_of(contents.arrays[index]) > 0) {
      places[offset] = index;
    }
  }
  builder.finish();
  return places;
}

}  // namespace

std::vector<Stretch> skeleton_of(const Contents& contents, const std::filesystem::path& path) {
  const Records records = tree_records(contents);
  check_size_limit(contents, records, path);
  const SparseFile memory;
  const std::map<uint64_t, size_t> places = build(contents, records, memory.path());

  const sdk::MappedFile file(memory.path());
  std::vector<Stretch> stretches;
  uint64_t position = 0;
  for (const auto& [offset, index] : places) {
    stretches.push_back({std::string(file.text().substr(position, offset - position)), index});
    position = offset + sdk::size_of(contents.arrays[index]);
  }
  stretches.push_back({.metadata = std::string(file.text().substr(position))});
  return stretches;
}

}  // namespace trainer::mdl
