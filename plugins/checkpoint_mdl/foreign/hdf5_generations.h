// The two ways in which an HDF5 file describes its tree. Use them only within `run_isolated`, which
// also makes Damage of what they let the JSON library throw.
#pragma once

#include "foreign/hdf5_object.h"
#include "foreign/links.h"
#include "foreign/tree_builder.h"

namespace trainer::mdl::foreign {

inline double version_of(const Hdf5Object& root) {
  return root.has("__version__") ? root.number("__version__") : 0.1;
}

/// Format 0.5.
void add_json_tree(const Hdf5Object& root, const Links& links, TreeBuilder& tree);
/// Formats 0.1 to 0.4.
void add_pickled_tree(const Hdf5Object& root, const Links& links, TreeBuilder& tree);

}  // namespace trainer::mdl::foreign
