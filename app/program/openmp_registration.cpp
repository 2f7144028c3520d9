// LLVM's OpenMP notes in /dev/shm that it has been loaded, and removes that file only in its
// destructor, which a killed process never reaches and this program skips. So it gets a file
// without a name, which ends with the process. A function of the executable takes the place of the
// C library's in all that it loads.
#include <dlfcn.h>
#include <sys/mman.h>
#include <unistd.h>

#include <string_view>

// NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name)
extern "C" [[gnu::visibility("default")]] int shm_open(const char* name, int flags, mode_t mode) {
  if (std::string_view(name).starts_with("/__KMP_REGISTERED_LIB_")) {
    // At its end OpenMP maps the file again, and reading an empty one would be a fault.
    if (const int descriptor = memfd_create("openmp", MFD_CLOEXEC); descriptor >= 0) {
      return ftruncate(descriptor, 1) == 0 ? descriptor : -1;
    }
  }
  // Before glibc 2.34, shm_open is in a library that need not have been loaded globally.
  static const auto real = reinterpret_cast<decltype(&shm_open)>(
      dlsym(dlopen("librt.so.1", RTLD_LAZY | RTLD_LOCAL), "shm_open"));
  return real(name, flags, mode);
}
