#include "mesh/sharded_weights.h"

#include <algorithm>
#include <set>
#include <utility>

#include <ATen/ops/empty.h>

#include <trainer/api/packed_arrays.h>

#include "mesh/binding.h"

namespace trainer {
namespace {

constexpr int64_t alignment_bytes = 16;

// Only the memory is freed, so the tensors that autograd saved are valid after the next gather.
void take_memory(const c10::Storage& storage) {
  storage.set_data_ptr_noswap({nullptr, storage.device()});
}

void give_memory(const c10::Storage& storage) {
  storage.set_data_ptr_noswap(storage.allocator()->allocate(storage.nbytes()));
}

/// These parameters are rounded before every use, so they can be sent rounded. A router works in
/// fp32.
std::set<const Parameter*> only_in_matmuls(const ModelGraph& graph) {
  std::map<const Parameter*, bool> verdicts;
  for (const Block* block : graph.blocks()) {
    for (const Site* site : block->sites) {
      verdicts.try_emplace(&site->weight(), true).first->second &=
          site->kind() != SiteKind::embedding && site->weight().role() != Role::router &&
          site->can_fuse();
    }
  }
  std::set<const Parameter*> found;
  for (const auto& [parameter, only] : verdicts) {
    if (only) {
      found.insert(parameter);
    }
  }
  return found;
}

/// Calls `copy(run of whole, its place in pieces)`. `pieces` is [workers, the longest shard], and
/// only the last shard can be shorter.
template <class Copy>
void for_shards(const at::Tensor& whole, const at::Tensor& pieces, Copy copy) {
  const at::Tensor flat = whole.view({-1});
  const int64_t length = pieces.size(1);
  const int64_t full = flat.numel() / length;
  copy(flat.narrow(0, 0, full * length).view({full, length}), pieces.narrow(0, 0, full));
  if (const int64_t rest = flat.numel() % length; rest > 0) {
    copy(flat.narrow(0, full * length, rest), pieces[full].narrow(0, 0, rest));
  }
}

}  // namespace

ShardedWeights::ShardedWeights(const ModelGraph& graph, const Layout& layout, Group& shards,
                               at::ScalarType dtype, bool with_gradients)
    : shards_(&shards) {
  const std::set<const Parameter*> rounded = only_in_matmuls(graph);
  for (const Block* block : layout.blocks()) {
    Unit& unit = units_.emplace_back(layout.handles_of(*block));
    for (Parameter* handle : unit.handles) {
      device_ = members_of(*handle).front()->master().device();
      bind_gathered(*handle, with_gradients);
      for (Parameter* member : members_of(*handle)) {
        const bool trains = with_gradients && member->trainable();
        Piece piece{.parameter = member,
                    .shard = member->master(),
                    .shard_gradient = trains ? member->gradient() : at::Tensor(),
                    .sent_as = rounded.contains(member) && member->stored_type() == at::kFloat
                                   ? dtype
                                   : member->stored_type(),
                    .weight_offset = unit.weight_bytes,
                    .gradient_offset = unit.gradient_elements};
        if (layout.of(*member).split_by_fsdp) {
          Shape longest = packed(member->part().extent, member->packing());
          longest[0] = (longest[0] + shards.size() - 1) / shards.size();
          piece.length = element_count(longest);
        }
        member->show_gathered(true);
        piece.whole = member->master().variable_data();
        member->show_gathered(false);

        const auto bytes = static_cast<int64_t>(piece.length * c10::elementSize(piece.sent_as));
        unit.weight_bytes += (bytes + alignment_bytes - 1) / alignment_bytes * alignment_bytes;
        unit.gradient_elements += trains ? piece.length : 0;
        unit.pieces.push_back(std::move(piece));
      }
    }
  }
}

void ShardedWeights::bind_gathered(Parameter& handle, bool with_gradients) {
  const auto [entry, is_new] = loans_.try_emplace(&handle);
  if (!is_new) {
    return;
  }
  Loan& loan = entry->second;
  const auto hollow = [&](const Shape& sizes, at::ScalarType dtype) {
    at::Tensor tensor = at::empty(sizes, at::device(device_).dtype(dtype));
    take_memory(tensor.storage());
    return tensor;
  };
  const at::Tensor masters =
      hollow(packed(part_sizes(handle), handle.packing()), handle.stored_type());
  loan.masters = masters.storage();
  bind_parts(handle, &Parameter::bind_gathered, masters, [&](Parameter& holder) {
    at::Tensor gradient;
    if (with_gradients) {
      gradient = hollow(part_sizes(holder), holder.gradient_type());
      loan.gradients.push_back(gradient.storage());
    }
    return gradient;
  });
}

ShardedWeights::Transfer ShardedWeights::begin_gather(size_t block) const {
  const Unit& unit = units_[block];
  const at::Tensor mine = at::empty({unit.weight_bytes}, at::device(device_).dtype(at::kByte));
  for (const Piece& piece : unit.pieces) {
    if (piece.length > 0) {
      mine.slice(0, piece.weight_offset)
          .view(piece.sent_as)
          .narrow(0, 0, piece.shard.numel())
          .copy_(piece.shard.view({-1}));
    }
  }
  const at::Tensor all = mine.new_empty({shards_->size(), unit.weight_bytes});
  return {block, all, unit.weight_bytes > 0 ? shards_->begin_gather(mine, all) : [] {}};
}

at::Tensor ShardedWeights::finish_gather() {
  gathering_.value().wait();
  at::Tensor gathered = gathering_.value().result;
  gathering_.reset();
  return gathered;
}

void ShardedWeights::enter(size_t block, std::optional<size_t> next) {
  if (entered_ != block) {
    release();
    if (gathering_ && gathering_->block != block) {
      finish_gather();
    }
    if (!gathering_) {
      gathering_ = begin_gather(block);
    }
    const at::Tensor gathered = finish_gather();
    for (Parameter* handle : units_[block].handles) {
      give_memory(loans_.at(handle).masters);
      handle->show_gathered(true);
    }
    for (const Piece& piece : units_[block].pieces) {
      if (piece.length == 0) {
        piece.whole.copy_(piece.shard);
        continue;
      }
      for_shards(
          piece.whole,
          gathered.slice(1, piece.weight_offset).view(piece.sent_as).narrow(1, 0, piece.length),
          [](const at::Tensor& run, const at::Tensor& sent) { run.copy_(sent); });
    }
    entered_ = block;
  }
  if (next && !gathering_) {
    gathering_ = begin_gather(*next);
  }
}

void ShardedWeights::release() {
  if (!entered_) {
    return;
  }
  for (Parameter* handle : units_[*entered_].handles) {
    handle->show_gathered(false);
    take_memory(loans_.at(handle).masters);
  }
  entered_.reset();
}

void ShardedWeights::discard_gradients() {
  for (Parameter* handle : units_[entered_.value()].handles) {
    handle->discard_gradient();
    std::ranges::for_each(loans_.at(handle).gradients, take_memory);
  }
}

void ShardedWeights::reduce(std::function<void()> then) {
  finish_reduction();
  const size_t block = entered_.value();
  const Unit& unit = units_[block];
  const at::Tensor all =
      at::empty({shards_->size(), unit.gradient_elements}, at::device(device_).dtype(at::kFloat));
  // What pads the last shard is summed too, and never read.
  for (const Piece& piece : unit.pieces) {
    if (!piece.shard_gradient.defined()) {
      continue;
    }
    if (piece.length == 0) {
      piece.shard_gradient.add_(piece.parameter->gradient());
      continue;
    }
    for_shards(piece.parameter->gradient(), all.narrow(1, piece.gradient_offset, piece.length),
               [](const at::Tensor& run, const at::Tensor& sent) { sent.copy_(run); });
  }
  discard_gradients();
  const at::Tensor mine = all.new_empty({unit.gradient_elements});
  reducing_ = {block, mine, mine.numel() > 0 ? shards_->begin_scatter_sum(all, mine) : [] {},
               std::move(then)};
}

void ShardedWeights::finish_reduction() {
  if (!reducing_) {
    return;
  }
  const Transfer reduced = std::move(*reducing_);
  reducing_.reset();
  reduced.wait();
  for (const Piece& piece : units_[reduced.block].pieces) {
    if (piece.shard_gradient.defined() && piece.length > 0) {
      piece.shard_gradient.view({-1}).add_(
          reduced.result.narrow(0, piece.gradient_offset, piece.shard.numel()));
    }
  }
  reduced.then();
}

void ShardedWeights::leave() {
  release();
  if (gathering_) {
    finish_gather();
  }
  finish_reduction();
}

void ShardedWeights::abandon() {
  gathering_.reset();
  reducing_.reset();
  if (entered_) {
    discard_gradients();
  }
  release();
}

}  // namespace trainer
