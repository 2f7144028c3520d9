#include "libhdf5.h"

#include <string>

namespace trainer::mdl::h5 {

std::unique_lock<std::mutex> lock() {
  static std::mutex mutex;
  std::unique_lock held(mutex);
  H5dont_atexit();  // A save may still be using it then.
  H5Eset_auto2(H5E_DEFAULT, nullptr, nullptr);
  H5PLset_loading_state(0);  // No file gets to choose a library to load.
  return held;
}

void throw_failure() {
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

Handle text_type() {
  Handle type(H5Tcopy(H5T_C_S1));
  checked(H5Tset_size(*type, H5T_VARIABLE));
  checked(H5Tset_cset(*type, H5T_CSET_UTF8));
  return type;
}

}  // namespace trainer::mdl::h5
