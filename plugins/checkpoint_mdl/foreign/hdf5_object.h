// A read-only wrapper around the objects of libhdf5.
#pragma once

#include <filesystem>
#include <optional>
#include <string>

#include <trainer/sdk/io/libhdf5.h>

#include "foreign/tree_builder.h"

namespace trainer::mdl::foreign {

namespace h5 = sdk::h5;

class Links;

/// The root of a file, or a dataset in it. Any fault throws an h5::Failure.
class Hdf5Object {
 public:
  static Hdf5Object open_file(const std::filesystem::path& path);
  /// Opens a dataset of the root. Returns nothing if there is no such dataset.
  std::optional<Hdf5Object> dataset(const std::string& name) const;

  // These read the object's attributes.
  bool has(const std::string& name) const;
  std::string text(const std::string& name) const;
  double number(const std::string& name) const;
  /// False if there is no such attribute.
  bool flag(const std::string& name) const { return has(name) && number(name) != 0; }
  Shape counts(const std::string& name) const;

  // Whether a dataset exists only to carry attributes.
  bool is_empty() const;
  /// Nothing for a type that we lack. bfloat16 looks like int16.
  std::optional<DType> dtype() const;
  /// Throws a Refusal for a way of storing it that we cannot read.
  Tensor locate(DType dtype, const Links& links, const std::string& where) const;
  Value scalar(const Links& links, const std::string& where) const;

 private:
  Hdf5Object(h5::Handle handle, std::string file)
      : handle_(std::move(handle)), file_(std::move(file)) {}

  h5::Handle attribute(const std::string& name) const;

  h5::Handle handle_;
  std::string file_;
};

}  // namespace trainer::mdl::foreign
