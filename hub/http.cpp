#include <dlfcn.h>

#include <filesystem>
#include <format>

#include <trainer/api/error.h>
#include <trainer/hub/http.h>
#include <trainer/sdk/io/model_links.h>

namespace trainer::hub {
namespace {

/// The module lies beside the SDK's library.
decltype(&trainer_http_perform) load_module() {
  Dl_info sdk_library{};
  ::dladdr(reinterpret_cast<const void*>(&sdk::hub_cache_folder), &sdk_library);
  const auto file =
      std::filesystem::path(sdk_library.dli_fname).replace_filename("libtrainer_http.so");
  void* module = ::dlopen(file.c_str(), RTLD_NOW | RTLD_LOCAL);
  void* entry = module != nullptr ? ::dlsym(module, "trainer_http_perform") : nullptr;
  if (entry == nullptr) {
    throw Error(std::format("nothing can be downloaded: {}; install trainer again", ::dlerror()));
  }
  return reinterpret_cast<decltype(&trainer_http_perform)>(entry);
}

}  // namespace

Response perform(const Request& request) {
  static const auto entry = load_module();
  Response response;
  entry(request, response);
  return response;
}

}  // namespace trainer::hub
