// c10d asks the name server about its connection to torchrun's store, only for its log. That tells
// others of a run on loopback, and a lost answer holds the start up for five seconds. A
// function of the executable takes the place of the C library's in all that it loads.
#include <dlfcn.h>
#include <netdb.h>

// NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name)
extern "C" [[gnu::visibility("default")]] int getnameinfo(const sockaddr* address, socklen_t size,
                                                          char* host, socklen_t host_size,
                                                          char* service, socklen_t service_size,
                                                          int flags) {
  static const auto real =
      reinterpret_cast<decltype(&getnameinfo)>(dlsym(RTLD_NEXT, "getnameinfo"));
  // A caller that does not insist on a name has to expect a number anyway.
  const auto asked = static_cast<unsigned>(flags);
  return real(address, size, host, host_size, service, service_size,
              static_cast<int>((asked & NI_NAMEREQD) != 0 ? asked : asked | NI_NUMERICHOST));
}
