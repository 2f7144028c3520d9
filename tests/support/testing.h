// What every test includes, after any header of LibTorch's.
#pragma once

#include <filesystem>
#include <functional>
#include <memory>
#include <string>
#include <string_view>

#include <trainer/api/component.h>
#include <trainer/api/options.h>

// LibTorch's logging header defines fatal macros with these names.
#undef CHECK
#undef CHECK_EQ
#undef CHECK_NE
#undef CHECK_LE
#undef CHECK_LT
#undef CHECK_GE
#undef CHECK_GT
#include <doctest/doctest.h>

namespace trainer::testing {

/// A file or folder under tests/fixtures.
std::filesystem::path fixture(std::string_view relative);

/// A fresh folder that goes away with this object.
class ScratchFolder {
 public:
  ScratchFolder();
  ScratchFolder(const ScratchFolder&) = delete;
  ScratchFolder& operator=(const ScratchFolder&) = delete;
  ~ScratchFolder();

  const std::filesystem::path& path() const { return path_; }
  /// Creates the file, and the folders on the way to it.
  std::filesystem::path write(const std::filesystem::path& relative, std::string_view bytes) const;

 private:
  std::filesystem::path path_;
};

/// The message of the Refusal that `action` throws. The test fails if it throws none.
std::string refusal_of(const std::function<void()>& action);

/// Where the build puts the product's plugins.
std::filesystem::path plugin_folder();

std::unique_ptr<Component> create_component(Kind kind, std::string_view name, std::string_view toml,
                                            Options& options);

/// A component of a built plugin, loaded as the program loads it. `toml` holds its section's keys.
template <class T>
class Loaded {
 public:
  explicit Loaded(std::string_view name, std::string_view toml = "")
      : options_(std::string(name_of(T::kind))),
        component_(create_component(T::kind, name, toml, options_)) {}

  T& operator*() const { return static_cast<T&>(*component_); }
  T* operator->() const { return &**this; }
  Options& options() { return options_; }

 private:
  Options options_;
  std::unique_ptr<Component> component_;
};

}  // namespace trainer::testing
