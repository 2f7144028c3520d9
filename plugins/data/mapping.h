// Memory-mapped files whose unreadable pages give an error instead of SIGBUS.
#pragma once

#include <cstddef>
#include <memory>

#include <trainer/sdk/io/file.h>

namespace trainer::data {

/// Maps all of a file, which must not be empty. The mapping outlasts the descriptor and the name,
/// so a corpus may have more files than a process may have open.
std::shared_ptr<const char> map_guarded(const sdk::File& file, size_t size);

/// Returns false if `access` met a page that is no longer there, since its file was cut short or
/// its disk has failed. It is left in the middle then, so it must own nothing.
bool try_mapped_access(void (*access)(const void*), const void* context);

template <class Access>
bool try_mapped_access(const Access& access) {
  return try_mapped_access([](const void* context) { (*static_cast<const Access*>(context))(); },
                           &access);
}

}  // namespace trainer::data
