#include "files/hdf5_array.h"

#include <algorithm>
#include <format>
#include <list>

#include <trainer/api/error.h>

#ifdef TRAINER_HAS_HDF5
#include <trainer/sdk/io/bytes.h>
#include <trainer/sdk/io/file.h>
#include <trainer/sdk/io/libhdf5.h>
#endif

namespace trainer::data {

#ifdef TRAINER_HAS_HDF5

namespace {

namespace h5 = sdk::h5;

h5::Handle open_data_in(const std::string& name) {
  const h5::Handle access(H5Pcreate(H5P_FILE_ACCESS));
  h5::checked(H5Pset_file_locking(*access, false, true));  // Many network disks have no locks.
  const h5::Handle file(H5Fopen(name.c_str(), H5F_ACC_RDONLY, *access));
  const auto has = [&](const char* link) {
    return h5::checked(H5Lexists(*file, link, H5P_DEFAULT)) > 0;
  };
  if (!has("data") || has("labels") || has("img_path")) {
    throw Refusal(std::format(
        "{} is not Model Zoo's data for a language model, which is the one array /data", name));
  }
  const auto refuse_if = [&](bool leads_out) {
    if (leads_out) {
      throw Refusal(name + " takes its data from another file; name that one, or copy the data in");
    }
  };
  H5L_info_t link{};
  h5::checked(H5Lget_info(*file, "data", &link, H5P_DEFAULT));
  refuse_if(link.type != H5L_TYPE_HARD);
  h5::Handle data(H5Dopen2(*file, "data", H5P_DEFAULT));
  const h5::Handle storage(H5Dget_create_plist(*data));
  refuse_if(H5Pget_layout(*storage) == H5D_VIRTUAL || H5Pget_external_count(*storage) != 0);
  return data;
}

struct OpenArray {
  const Hdf5Array* owner;
  h5::Handle data;
};

/// The latest used first. A data set may have more files than a process may have open.
std::list<OpenArray>& open_arrays() {
  static std::list<OpenArray> arrays;
  return arrays;
}

hid_t handle_of(const Hdf5Array& array) {
  constexpr size_t most_open = 128;
  std::list<OpenArray>& open = open_arrays();
  if (const auto found = std::ranges::find(open, &array, &OpenArray::owner); found != open.end()) {
    open.splice(open.begin(), open, found);
  } else {
    open.push_front({&array, open_data_in(array.name())});
    if (open.size() > most_open) {
      open.pop_back();
    }
  }
  return *open.front().data;
}

}  // namespace

Hdf5Array::Hdf5Array(const std::filesystem::path& file) : name_(file.string()) {
  constexpr hsize_t largest_extent = hsize_t{1} << 44U;
  const auto lock = h5::lock();
  try {
    const h5::Handle data = open_data_in(name_);
    if (H5Tget_class(*h5::Handle(H5Dget_type(*data))) != H5T_INTEGER) {
      throw Refusal(name_ + " holds no integers in /data, so no token ids");
    }
    const h5::Handle space(H5Dget_space(*data));
    std::vector<hsize_t> extents(h5::checked(H5Sget_simple_extent_ndims(*space)));
    h5::checked(H5Sget_simple_extent_dims(*space, extents.data(), nullptr));
    if (std::ranges::any_of(extents, [](hsize_t extent) { return extent > largest_extent; })) {
      sdk::damaged(name_, "/data is impossibly large");
    }
    shape_.assign(extents.begin(), extents.end());
    file_size_ = sdk::File::open(file).size();
  } catch (const h5::Failure& failure) {
    sdk::damaged(name_, failure.what());
  }
}

Hdf5Array::~Hdf5Array() {
  const auto lock = h5::lock();
  open_arrays().remove_if([this](const OpenArray& open) { return open.owner == this; });
}

void Hdf5Array::read(int64_t first, std::span<int64_t> values) const {
  std::vector<hsize_t> start(shape_.size());
  std::vector<hsize_t> count(shape_.begin(), shape_.end());
  start[0] = first;
  count[0] = values.size();
  for (size_t axis = 1; axis < count.size(); ++axis) {
    count[0] /= count[axis];
  }
  const auto lock = h5::lock();
  try {
    const hid_t data = handle_of(*this);
    const h5::Handle stored(H5Dget_space(data));
    if (H5Sget_simple_extent_ndims(*stored) != std::ssize(shape_)) {
      sdk::damaged(name_, "it has changed since the run began");
    }
    h5::checked(
        H5Sselect_hyperslab(*stored, H5S_SELECT_SET, start.data(), nullptr, count.data(), nullptr));
    const h5::Handle memory(
        H5Screate_simple(static_cast<int>(count.size()), count.data(), nullptr));
    h5::checked(H5Dread(data, H5T_NATIVE_INT64, *memory, *stored, H5P_DEFAULT, values.data()));
    // The library gives zeros for what lies beyond the end of a file.
    if (std::error_code moved; std::filesystem::file_size(name_, moved) < file_size_ && !moved) {
      sdk::damaged(name_, "it was truncated while in use");
    }
  } catch (const h5::Failure& failure) {
    sdk::damaged(name_, failure.what());
  }
}

#else

Hdf5Array::Hdf5Array(const std::filesystem::path& file) {
  throw Refusal(
      std::format("{} is an HDF5 file, and this trainer was built without HDF5", file.string()));
}

Hdf5Array::~Hdf5Array() = default;

void Hdf5Array::read(int64_t /*first*/, std::span<int64_t> /*values*/) const {}

#endif

}  // namespace trainer::data
