// The file gets only the axis that takes all workers, so that it runs on any number of them. The
// mesh changes no result, and a note gives the flags for MaxText's own.
#include <array>
#include <cmath>
#include <format>
#include <map>
#include <string>
#include <string_view>
#include <utility>

#include "sections.h"
#include "values.h"

namespace trainer::orbax::maxtext_config {
namespace {

/// Each of MaxText's axes, with our axis that splits the same work.
constexpr std::array<std::pair<std::string_view, std::string_view>, 14> mesh_axes{{
    {"data", "data"},
    {"diloco", "data"},
    {"pipeline", "pipeline"},
    {"fsdp", "fsdp"},
    {"fsdp_transpose", "fsdp"},
    {"expert", "fsdp"},
    {"sequence", "context"},
    {"context", "context"},
    {"context_autoregressive", "context"},
    {"context_usp_ulysses", "context"},
    {"tensor", "tensor"},
    {"tensor_transpose", "tensor"},
    {"tensor_sequence", "tensor"},
    {"autoregressive", "tensor"},
}};

/// The axes within a slice (ici), or across slices (dcn).
struct Network {
  std::string prefix;
  /// The sizes by our axis. They are floats, since a product of fourteen integers may overflow.
  std::map<std::string_view, double> sizes;
  double product = 1;
  /// Our axis for the one whose size is -1; empty if there is none.
  std::string_view open_axis;
};

Network take_network(Translation& keys, const std::string& prefix, std::string_view usually_open) {
  Network network{.prefix = prefix};
  for (const auto& [theirs, ours] : mesh_axes) {
    const std::string key = std::format("{}_{}_parallelism", prefix, theirs);
    double& size = network.sizes.try_emplace(ours, 1).first->second;
    if (keys.integer(key, theirs == usually_open ? -1 : 1) != -1) {
      const auto stated = static_cast<double>(take_count(keys, key, 1));
      size *= stated;
      network.product *= stated;
    } else if (!std::exchange(network.open_axis, ours).empty()) {
      keys.refuse(
          key,
          std::format("only one {0} axis may be -1, and by default that is {0}_{1}_parallelism",
                      prefix, usually_open));
    }
  }
  return network;
}

void fill_network(Translation& keys, Network& network, double target, std::string_view unit) {
  const bool is_open = !network.open_axis.empty();
  if (is_open ? std::fmod(target, network.product) != 0 : target != network.product) {
    keys.refuse(network.prefix + "_*_parallelism",
                std::format("the stated sizes multiply to {}, which does not fit {} {}; check "
                            "them, num_slices and --devices",
                            network.product, target, unit));
  } else if (is_open) {
    network.sizes[network.open_axis] *= target / network.product;
  }
}

}  // namespace

void translate_mesh(Translation& keys, std::optional<int64_t> devices) {
  Network ici = take_network(keys, "ici", "fsdp");
  Network dcn = take_network(keys, "dcn", "data");
  const auto total = static_cast<double>(devices.value_or(1));
  // MaxText asks the hardware. We take the fewest slices that the stated sizes allow.
  double slices = ici.open_axis.empty() && std::fmod(total, ici.product) == 0 ? total / ici.product
                                                                              : dcn.product;
  if (keys.integer("num_slices", -1) != -1) {
    slices = static_cast<double>(take_count(keys, "num_slices", 1));
  }
  if (devices) {
    fill_network(keys, ici, total / slices, "devices in a slice");
    fill_network(keys, dcn, slices, "slices");
  }

  const bool is_sharded = ici.open_axis == "fsdp" || ici.sizes["fsdp"] * dcn.sizes["fsdp"] > 1;
  const std::string open_axis = is_sharded ? "fsdp" : "data";
  keys.set("mesh." + open_axis, -1, "ici_*_parallelism, dcn_*_parallelism");
  keys.set("mesh.balance_context", keys.boolean("context_parallel_load_balance", true),
           "context_parallel_load_balance");
  keys.set("mesh.sharding_tolerance", take_fraction(keys, "sharding_tolerance", 0.02),
           "sharding_tolerance");

  std::string flags;
  for (const auto& [axis, size] : ici.sizes) {
    if (const double whole = size * dcn.sizes[axis]; axis != open_axis && whole > 1) {
      flags += std::format(" --mesh.{}={}", axis, whole);
    }
  }
  if (devices && *devices > 1) {
    keys.note(
        std::format("This file runs on any number of workers that divides the batch, with the same "
                    "results but for rounding. For MaxText's mesh, train with --workers={}{}; on "
                    "several hosts, --workers times --nodes must be {}.",
                    *devices, flags, *devices));
  }
  if (keys.boolean("elastic_enabled", false)) {
    keys.note(
        "Elastic training needs replicas: train with --mesh.data=N --elastic.enabled=true, and "
        "with --elastic.batch=scale for a batch that shrinks as MaxText's does.");
  }
}

}  // namespace trainer::orbax::maxtext_config
