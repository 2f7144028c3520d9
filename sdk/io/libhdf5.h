// The HDF5 C library, with owned handles, for the plugins that link it. The SDK itself does not.
#pragma once

#include <mutex>
#include <string>
#include <utility>

#include <hdf5.h>

#include <trainer/api/error.h>
#include <trainer/sdk/system/library_lock.h>

namespace trainer::sdk::h5 {

/// What the library said of a call that failed. Only the caller knows the file, and who is at
/// fault.
class Failure : public Error {
 public:
  using Error::Error;
};

/// The library is not thread-safe, so hold this while it is used or a handle is open.
[[nodiscard]] inline std::unique_lock<std::mutex> lock() {
  std::unique_lock held(mutex_of_library("hdf5"));
  H5dont_atexit();  // A save may still be using it then.
  H5Eset_auto2(H5E_DEFAULT, nullptr, nullptr);
  H5PLset_loading_state(0);  // No file gets to choose a library to load.
  return held;
}

[[noreturn]] inline void throw_failure() {
  std::string cause;
  H5Ewalk2(
      H5E_DEFAULT, H5E_WALK_UPWARD,
      [](unsigned depth, const H5E_error2_t* error, void* text) -> herr_t {
        if (depth == 0 && error->desc != nullptr) {
          *static_cast<std::string*>(text) = error->desc;
        }
        return 0;
      },
      &cause);
  throw Failure("HDF5 says \"" + cause + '"');
}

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
inline Handle text_type() {
  Handle type(H5Tcopy(H5T_C_S1));
  checked(H5Tset_size(*type, H5T_VARIABLE));
  checked(H5Tset_cset(*type, H5T_CSET_UTF8));
  return type;
}

}  // namespace trainer::sdk::h5
