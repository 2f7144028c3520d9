#include "foreign/hdf5_object.h"

#include <array>
#include <format>
#include <map>

#include <trainer/sdk/checkpoint/elements.h>

#include "foreign/links.h"

namespace trainer::mdl::foreign {
namespace {

using h5::checked;
using h5::Handle;

constexpr H5Z_filter_t lz4_filter = 32004;

size_t element_count_of(const Handle& attribute) {
  return checked(H5Sget_simple_extent_npoints(*Handle(H5Aget_space(*attribute))));
}

void require_one(const Handle& attribute, const std::string& name) {
  if (element_count_of(attribute) != 1) {
    throw h5::Failure(std::format("the attribute {} is not a single value", name));
  }
}

std::optional<DType> integer_type(const Handle& type) {
  const bool is_signed = H5Tget_sign(*type) != H5T_SGN_NONE;
  return dtype_named(std::format("{}int{}", is_signed ? "" : "u", 8 * H5Tget_size(*type)));
}

std::optional<DType> real_type(const Handle& type) {
  if (H5Tget_size(*type) == 2) {
    return H5Tget_ebias(*type) == 15 ? DType::float16 : DType::bfloat16;
  }
  if (H5Tequal(*type, H5T_IEEE_F32LE) > 0) {
    return DType::float32;
  }
  return H5Tequal(*type, H5T_IEEE_F64LE) > 0 ? std::optional(DType::float64) : std::nullopt;
}

bool has_lz4(const Handle& properties, const std::string& where) {
  const int filters = checked(H5Pget_nfilters(*properties));
  for (int index = 0; index < filters; ++index) {
    size_t values = 0;
    const H5Z_filter_t filter =
        H5Pget_filter2(*properties, index, nullptr, &values, nullptr, 0, nullptr, nullptr);
    if (filter != lz4_filter || index > 0) {
      unsupported(where, std::format("the HDF5 filter {}", filter));
    }
  }
  return filters > 0;
}

void locate_chunks(const Handle& dataset, const Handle& properties, Tensor& tensor,
                   const std::string& where) {
  struct Found {
    size_t axes = 0;
    bool is_filtered = false;
    /// Keyed by the position of their first elements, and so in C order.
    std::map<Shape, Storage::Chunk> chunks;
  } found{.axes = tensor.shape.size(), .is_filtered = has_lz4(properties, where)};
  const auto visit = [](const hsize_t* start, unsigned skipped_filters, haddr_t offset,
                        hsize_t size, void* context) noexcept {
    Found& all = *static_cast<Found*>(context);
    all.chunks[Shape(start, start + all.axes)] = {offset, size,
                                                  all.is_filtered && skipped_filters == 0};
    return 0;
  };
  checked(H5Dchunk_iter(*dataset, H5P_DEFAULT, visit, &found));

  std::vector<hsize_t> extents(found.axes);
  checked(H5Pget_chunk(*properties, static_cast<int>(found.axes), extents.data()));
  Storage& storage = tensor.storage;
  storage.kind = Storage::Kind::chunked;
  storage.cell.assign(extents.begin(), extents.end());
  for (const auto& [start, chunk] : found.chunks) {
    for (size_t axis = 0; axis < found.axes; ++axis) {
      if (start[axis] < 0 || start[axis] >= tensor.shape[axis]) {
        sdk::damaged(where, "a chunk lies outside it");
      }
    }
    storage.chunks.push_back(chunk);
  }
}

Storage raw_file_of(const Handle& properties, const Links& links, const std::string& where) {
  if (H5Pget_external_count(*properties) != 1) {
    unsupported(where, "a tensor that is spread over several files");
  }
  std::array<char, 4096> name{};
  off_t offset = 0;
  checked(H5Pget_external(*properties, 0, name.size() - 1, name.data(), &offset, nullptr));
  return {.file = links.resolve(name.data(), where), .offset = static_cast<uint64_t>(offset)};
}

}  // namespace

Hdf5Object Hdf5Object::open_file(const std::filesystem::path& path) {
  const Handle access(H5Pcreate(H5P_FILE_ACCESS));
  checked(H5Pset_file_locking(*access, false, true));  // Some network disks have none.
  return {Handle(H5Fopen(path.c_str(), H5F_ACC_RDONLY, *access)), path};
}

std::optional<Hdf5Object> Hdf5Object::dataset(const std::string& name) const {
  const Handle access(H5Pcreate(H5P_DATASET_ACCESS));
  // Cerebras makes none of HDF5's own links to other files, so none is ever followed.
  const auto refuse = [](const char*, const char*, const char*, const char*, unsigned*, hid_t,
                         void*) -> herr_t { return -1; };
  checked(H5Pset_elink_cb(*access, refuse, nullptr));
  if (H5Lexists(*handle_, name.c_str(), *access) <= 0) {
    return std::nullopt;
  }
  return Hdf5Object(Handle(H5Dopen2(*handle_, name.c_str(), *access)), file_);
}

bool Hdf5Object::has(const std::string& name) const {
  return checked(H5Aexists(*handle_, name.c_str())) > 0;
}

Handle Hdf5Object::attribute(const std::string& name) const {
  if (!has(name)) {
    throw h5::Failure(std::format("the attribute {} is missing", name));
  }
  return Handle(H5Aopen(*handle_, name.c_str(), H5P_DEFAULT));
}

std::string Hdf5Object::text(const std::string& name) const {
  const Handle found = attribute(name);
  require_one(found, name);
  const Handle type(H5Aget_type(*found));
  if (H5Tget_class(*type) != H5T_STRING) {
    throw h5::Failure(std::format("the attribute {} is not text", name));
  }
  if (H5Tis_variable_str(*type) <= 0) {
    std::string padded(H5Tget_size(*type), '\0');
    checked(H5Aread(*found, *type, padded.data()));
    return padded.substr(0, padded.find('\0'));
  }
  char* characters = nullptr;
  checked(H5Aread(*found, *type, static_cast<void*>(&characters)));
  std::string whole = characters != nullptr ? characters : "";
  H5free_memory(characters);
  return whole;
}

double Hdf5Object::number(const std::string& name) const {
  const Handle found = attribute(name);
  require_one(found, name);
  double value = 0;
  checked(H5Aread(*found, H5T_NATIVE_DOUBLE, &value));
  return value;
}

Shape Hdf5Object::counts(const std::string& name) const {
  const Handle found = attribute(name);
  Shape values(element_count_of(found));
  if (!values.empty()) {
    checked(H5Aread(*found, H5T_NATIVE_INT64, values.data()));
  }
  return values;
}

bool Hdf5Object::is_empty() const {
  return H5Sget_simple_extent_type(*Handle(H5Dget_space(*handle_))) == H5S_NULL;
}

std::optional<DType> Hdf5Object::dtype() const {
  const Handle type(H5Dget_type(*handle_));
  const H5T_class_t kind = H5Tget_class(*type);
  if (kind == H5T_ENUM && H5Tget_size(*type) == 1) {
    return DType::boolean;
  }
  if ((kind != H5T_INTEGER && kind != H5T_FLOAT) || H5Tget_order(*type) != H5T_ORDER_LE) {
    return std::nullopt;
  }
  return kind == H5T_INTEGER ? integer_type(type) : real_type(type);
}

Tensor Hdf5Object::locate(DType dtype, const Links& links, const std::string& where) const {
  if (is_empty() || H5Tget_size(*Handle(H5Dget_type(*handle_))) != size_of(dtype)) {
    sdk::damaged(where, std::format("its dataset holds no elements of {}", name_of(dtype)));
  }
  const Handle space(H5Dget_space(*handle_));
  std::vector<hsize_t> extents(checked(H5Sget_simple_extent_ndims(*space)));
  checked(H5Sget_simple_extent_dims(*space, extents.data(), nullptr));
  Tensor tensor{dtype, {extents.begin(), extents.end()}, {.file = links.name_for_storage(file_)}};

  const Handle properties(H5Dget_create_plist(*handle_));
  const H5D_layout_t layout = H5Pget_layout(*properties);
  if (layout == H5D_CHUNKED) {
    locate_chunks(handle_, properties, tensor, where);
  } else if (layout != H5D_CONTIGUOUS) {
    unsupported(where, "a compact or virtual HDF5 dataset");
  } else if (H5Pget_external_count(*properties) != 0) {
    tensor.storage = raw_file_of(properties, links, where);
  } else {
    tensor.storage.offset = H5Dget_offset(*handle_);
  }
  return tensor;
}

Value Hdf5Object::scalar(const Links& links, const std::string& where) const {
  const DType type = dtype().value_or(DType::float64);
  if (!locate(type, links, where).shape.empty()) {
    sdk::damaged(where, "it is no scalar");
  }
  const auto read = [&](hid_t as, auto value) {
    checked(H5Dread(*handle_, as, H5S_ALL, H5S_ALL, H5P_DEFAULT, &value));
    return value;
  };
  if (sdk::is_real(type)) {
    return read(H5T_NATIVE_DOUBLE, 0.0);
  }
  const int64_t integer = read(H5T_NATIVE_INT64, int64_t{0});
  return type == DType::boolean ? Value(integer != 0) : Value(integer);
}

}  // namespace trainer::mdl::foreign
