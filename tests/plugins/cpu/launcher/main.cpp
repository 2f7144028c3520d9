#include <dlfcn.h>

#include <cstdio>

int main(int argc, char** argv) {
  void* const cases = dlopen(CPU_CASES, RTLD_LAZY | RTLD_LOCAL);
  void* const entry = cases != nullptr ? dlsym(cases, "run_cases") : nullptr;
  if (entry == nullptr) {
    (void)std::fprintf(stderr, "%s\n", dlerror());
    return 1;
  }
  return reinterpret_cast<int (*)(int, char**)>(entry)(argc, argv);
}
