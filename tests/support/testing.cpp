#include "testing.h"

#include <cerrno>
#include <cstdlib>
#include <fstream>
#include <stdexcept>
#include <system_error>

#include <trainer/api/error.h>

#include "config/assignment.h"
#include "config/settings.h"
#include "loader/catalog.h"

namespace trainer::testing {

namespace fs = std::filesystem;

fs::path fixture(std::string_view relative) {
  return fs::path(TRAINER_FIXTURES) / relative;
}

ScratchFolder::ScratchFolder() {
  std::string name = fs::temp_directory_path() / "trainer-test-XXXXXX";
  if (mkdtemp(name.data()) == nullptr) {
    throw std::system_error(errno, std::generic_category(), "cannot create " + name);
  }
  path_ = fs::canonical(name);
}

ScratchFolder::~ScratchFolder() {
  std::error_code ignored;
  fs::remove_all(path_, ignored);
}

fs::path ScratchFolder::write(const fs::path& relative, std::string_view bytes) const {
  fs::path file = path_ / relative;
  fs::create_directories(file.parent_path());
  std::ofstream stream(file, std::ios::binary);
  if (!(stream << bytes << std::flush)) {
    throw std::runtime_error("cannot write " + file.string());
  }
  return file;
}

std::string refusal_of(const std::function<void()>& action) {
  try {
    action();
  } catch (const Refusal& refusal) {
    return refusal.what();
  }
  throw std::runtime_error("expected a Refusal, but nothing was thrown");
}

fs::path plugin_folder() {
  return TRAINER_PLUGIN_DIRECTORY;
}

std::unique_ptr<Component> create_component(Kind kind, std::string_view name, std::string_view toml,
                                            Options& options) {
  static Catalog catalog({TRAINER_TEST_PLUGINS}, plugin_folder());
  const ComponentFactory& factory = catalog.load(kind, name);
  factory.declare(options);
  for (const Setting& setting : parse_settings(toml, "test.toml", fs::current_path())) {
    if (options.find(setting.key) == nullptr) {
      throw Refusal(factory.name + " has no option " + setting.key);
    }
    assign(options, setting.key, setting);
  }
  return factory.create(options);
}

}  // namespace trainer::testing
