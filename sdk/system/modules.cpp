#include <trainer/sdk/system/modules.h>

#include <dlfcn.h>

#include <filesystem>
#include <format>

#include <trainer/api/error.h>

namespace trainer::sdk {

void* find_in_module(std::string_view name, const char* function, std::string_view trouble,
                     std::string_view remedy) {
  Dl_info sdk_library{};
  ::dladdr(reinterpret_cast<const void*>(&find_in_module), &sdk_library);
  const std::filesystem::path file = std::filesystem::path(sdk_library.dli_fname)
                                         .replace_filename(std::format("libtrainer_{}.so", name));
  void* const module = ::dlopen(file.c_str(), RTLD_LAZY | RTLD_LOCAL);
  void* const entry = module != nullptr ? ::dlsym(module, function) : nullptr;
  if (entry == nullptr) {
    throw Refusal(std::format("{} ({}); {}", trouble, ::dlerror(), remedy));
  }
  return entry;
}

}  // namespace trainer::sdk
