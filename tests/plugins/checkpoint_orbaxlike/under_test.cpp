#include "../checkpointers/under_test.h"

#include "samples.h"

namespace trainer::testing {

std::string emergency_checkpointer() {
  return "emergency";
}

// Between them, these two reach every call that any variant makes.
std::vector<std::string> ways_of_writing() {
  return {toml_for({}), toml_for({.use_ocdbt = false, .use_zarr3 = false})};
}

}  // namespace trainer::testing
