// The two ways in which an HDF5 file describes its tree. Call them only within `run_isolated`,
// which also turns the JSON library's exceptions into Damage.
#pragma once

#include "foreign/hdf5_object.h"
#include "foreign/links.h"
#include "foreign/tree_builder.h"

namespace trainer::mdl::foreign {

inline double version_of(const Hdf5Object& root) {
  return root.has("__version__") ? root.number("__version__") : 0.1;
}

/// Reads the tree of format 0.5.
void add_json_tree(const Hdf5Object& root, const Links& links, TreeBuilder& tree);
/// Reads the tree of formats 0.1 to 0.4.
void add_pickled_tree(const Hdf5Object& root, const Links& links, TreeBuilder& tree);

}  // namespace trainer::mdl::foreign
