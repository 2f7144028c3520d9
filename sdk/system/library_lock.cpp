#include <trainer/sdk/system/library_lock.h>

#include <map>

namespace trainer::sdk {

std::mutex& mutex_of_library(const std::string& name) {
  static std::mutex guard;
  // Never destroyed, since a thread may hold one while the process ends.
  static auto* const mutexes = new std::map<std::string, std::mutex>;
  const std::scoped_lock lock(guard);
  return (*mutexes)[name];
}

}  // namespace trainer::sdk
