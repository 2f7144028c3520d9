#include <doctest/doctest.h>

extern "C" [[gnu::visibility("default")]] int run_cases(int argc, char** argv) {
  return doctest::Context(argc, argv).run();
}
