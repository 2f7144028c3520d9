#include "inspect/taps.h"

#include <utility>

#include <ATen/TensorIndexing.h>
#include <ATen/ops/_unique.h>
#include <c10/core/GradMode.h>

namespace trainer {
namespace {

/// What the tools compute must neither join the graph nor be cast.
void without_side_effects(const std::function<void()>& look) {
  const c10::NoGradGuard no_graph;
  const c10::impl::ExcludeDispatchKeyGuard no_autocast(c10::autocast_dispatch_keyset);
  look();
}

/// Gives each repeat of a token a copy of the row that it shares.
at::Tensor with_repeats(const at::Tensor& rows, const std::shared_ptr<const RowCut>& joined) {
  const bool is_shared = joined && joined->row_of_token.defined() && rows.dim() > 1 &&
                         rows.size(0) == joined->first_tokens.size(0);
  return is_shared ? rows.index_select(0, joined->row_of_token) : rows;
}

}  // namespace

bool Sighting::is_by_token() const {
  return joined && tensor.dim() > 1 && tensor.size(0) == joined->origins.size(1);
}

at::Tensor Sighting::padded() const {
  if (!is_by_token()) {
    return tensor;
  }
  const at::Tensor is_real = joined->origins[0].ge(0);
  const auto [numbers, rows] =
      at::_unique(joined->origins[0].index({is_real}), /*sorted=*/true, /*return_inverse=*/true);
  std::vector<int64_t> sizes = tensor.sizes().vec();
  sizes[0] = numbers.numel();
  sizes[1] = joined->sequence_length;
  return tensor.new_zeros(sizes).index_put_({rows, joined->origins[2].index({is_real})},
                                            tensor.index({is_real}).squeeze(1));
}

Taps::Taps(const Assembly& assembly, std::function<void(const Sighting&)> see)
    : assembly_(&assembly), see_(std::move(see)) {
  assembly.network().watch([this](const Shown& shown, const Batch& batch) { take(shown, batch); });
}

void Taps::take(const Shown& shown, const Batch& batch) {
  if (!shown.tensor.defined()) {
    return;
  }
  const auto [entry, is_new] = seen_.try_emplace(batch.key, Seen{.micro_batch = std::ssize(seen_)});
  const Sighting like{.counts = shown.is_part || assembly_->mesh().index(Axis::tensor) == 0,
                      .micro_batch = entry->second.micro_batch,
                      .sequences = (batch.cut ? batch.cut->row_keys : batch.tokens).size(0),
                      .joined = batch.cut && batch.cut->is_joined() ? batch.cut : nullptr};
  if (is_new) {
    see_inputs(batch, like);
  }
  const auto see_as = [this, like, first = shown.first_column, columns = shown.columns](
                          const std::string& name, const at::Tensor& tensor) {
    without_side_effects([&] {
      Sighting sighting = like;
      sighting.name = name;
      const at::Tensor whole = with_repeats(tensor.tensor_data(), like.joined);
      sighting.tensor = columns > 0 ? whole.narrow(-1, first, columns) : whole;
      see_(sighting);
    });
  };
  if (entry->second.forward.insert(shown.name).second) {
    see_as(shown.name + ".fwd", shown.tensor);
  }
  // A block that is recomputed has a graph only the second time.
  if (shown.tensor.requires_grad() && entry->second.backward.insert(shown.name).second) {
    shown.tensor.register_hook([see_as, name = shown.name + ".bwd"](const at::Tensor& gradient) {
      if (gradient.defined()) {
        see_as(name, gradient);
      }
    });
  }
}

void Taps::see_inputs(const Batch& batch, const Sighting& like) const {
  const Mesh& mesh = assembly_->mesh();
  at::Tensor segments = like.joined ? like.joined->origins[1].unsqueeze(1) : batch.segments;
  if (!segments.defined() && !batch.cut) {
    segments = batch.tokens.new_ones(batch.tokens.sizes());
  }
  for (const auto& [name, tensor] :
       {std::pair("tokens", batch.tokens), std::pair("targets", batch.targets),
        std::pair("weights", batch.weights), std::pair("positions", batch.positions),
        std::pair("segments", segments)}) {
    if (tensor.defined()) {
      const bool counts = mesh.index(Axis::tensor) == 0 && mesh.index(Axis::pipeline) == 0;
      without_side_effects([&] {
        see_({std::string("input.") + name, with_repeats(tensor, like.joined), counts,
              like.micro_batch, like.sequences, like.joined});
      });
    }
  }
}

void Taps::see_gradients() const {
  const Network& network = assembly_->network();
  for (Parameter* parameter : network.trainable_parameters()) {
    see_({parameter->name() + ".grad", parameter->gradient(),
          network.layout().of(*parameter).is_representative});
  }
}

}  // namespace trainer
