// The HDF5 C library, with owned handles.
#pragma once

#include <mutex>
#include <utility>

#include <hdf5.h>

#include <trainer/api/error.h>

namespace trainer::mdl::h5 {

/// What the library said of a call that failed. Only the caller knows the file, and who is at
/// fault.
class Failure : public Error {
 public:
  using Error::Error;
};

/// The library is not thread-safe, so hold this while it is used or a handle is open.
[[nodiscard]] std::unique_lock<std::mutex> lock();

[[noreturn]] void throw_failure();

template <class Result>
Result checked(Result result) {
  if (result < 0) {
    throw_failure();
  }
  return result;
}

class Handle {
 public:
  /// Throws a Failure for an invalid one.
  explicit Handle(hid_t id) : id_(checked(id)) {}
  Handle(Handle&& other) noexcept : id_(std::exchange(other.id_, H5I_INVALID_HID)) {}
  Handle& operator=(Handle&&) = delete;
  ~Handle() {
    if (id_ != H5I_INVALID_HID) {
      H5Idec_ref(id_);
    }
  }

  hid_t operator*() const { return id_; }
  /// Reports a failure, which the destructor cannot.
  void close() { checked(H5Idec_ref(std::exchange(id_, H5I_INVALID_HID))); }

 private:
  hid_t id_;
};

/// A string of any length in UTF-8, as h5py stores a `str`.
Handle text_type();

}  // namespace trainer::mdl::h5
