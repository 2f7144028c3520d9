#include "pipeline/merges.h"

#include <algorithm>
#include <bit>
#include <format>
#include <functional>
#include <span>
#include <string>

#include <trainer/api/error.h>

namespace trainer::data::tokenizing {
namespace {

constexpr uint32_t no_neighbour = UINT32_MAX;
constexpr TokenId absorbed = UINT32_MAX;

uint64_t pack(uint32_t high, uint32_t low) {
  return (uint64_t{high} << 32) | low;
}

/// Kept by each thread, so that a word allocates nothing.
struct MergeSpace {
  struct Link {
    uint32_t previous;
    uint32_t next;
  };
  struct Candidate {
    /// The rank, then the position.
    uint64_t order;
    TokenId result;
  };

  std::vector<Link> links;
  std::vector<Candidate> heap;
};

}  // namespace

Merges::Merges(const StringList& merged, const Vocabulary& vocabulary)
    : rules_(std::bit_ceil(merged.size() + 1)), involved_(vocabulary.size()) {
  std::string joined;
  for (uint32_t rank = 0; rank < merged.size() / 2; ++rank) {
    const auto id_of = [&](std::string_view spelling) {
      const std::optional<TokenId> id = vocabulary.find(spelling);
      if (!id || spelling.empty()) {
        throw Refusal(std::format("merge {} needs the token \"{:.60}\", which model.vocab lacks",
                                  rank + 1, spelling));
      }
      return *id;
    };
    const TokenId left = id_of(merged[2 * rank]);
    const TokenId right = id_of(merged[2 * rank + 1]);
    joined.assign(merged[2 * rank]).append(merged[2 * rank + 1]);
    rules_[slot_of(pack(left, right))] = {pack(left, right), rank, id_of(joined)};
    involved_[left] = involved_[right] = true;
  }
}

size_t Merges::slot_of(uint64_t pair) const {
  const size_t mask = rules_.size() - 1;
  size_t index = (((pair ^ (pair >> 29)) * 0x9E3779B97F4A7C15) >> 32) & mask;
  while (rules_[index].pair != pair && rules_[index].pair != no_pair) {
    index = (index + 1) & mask;
  }
  return index;
}

const Merges::Rule* Merges::find(TokenId left, TokenId right) const {
  const Rule& rule = rules_[slot_of(pack(left, right))];
  return rule.pair == no_pair ? nullptr : &rule;
}

void Merges::apply(std::vector<TokenId>& tokens, size_t first) const {
  const std::span<TokenId> ids = std::span(tokens).subspan(first);
  if (ids.size() < 2) {
    return;
  }
  if (ids.size() >= no_neighbour) {
    throw Refusal("the text has a word of more than 4 GB; break it into lines");
  }
  constexpr size_t longest_kept = 4096;
  thread_local MergeSpace kept;
  MergeSpace passing;
  MergeSpace& space = ids.size() > longest_kept ? passing : kept;
  auto& links = space.links;
  auto& heap = space.heap;
  constexpr auto order = &MergeSpace::Candidate::order;

  const auto rule_at = [&](uint32_t at) {
    return at == no_neighbour || ids[at] == absorbed || links[at].next == no_neighbour
               ? nullptr
               : find(ids[at], ids[links[at].next]);
  };
  const auto propose = [&](uint32_t at) {
    if (const Rule* rule = rule_at(at)) {
      heap.push_back({pack(rule->rank, at), rule->result});
      std::ranges::push_heap(heap, std::greater{}, order);
    }
  };

  links.resize(ids.size());
  heap.clear();
  for (uint32_t at = 0; at < ids.size(); ++at) {
    links[at] = {at == 0 ? no_neighbour : at - 1, at + 1 == ids.size() ? no_neighbour : at + 1};
    propose(at);
  }
  while (!heap.empty()) {
    std::ranges::pop_heap(heap, std::greater{}, order);
    const MergeSpace::Candidate best = heap.back();
    heap.pop_back();
    const auto at = static_cast<uint32_t>(best.order);
    const Rule* rule = rule_at(at);
    if (rule == nullptr || rule->result != best.result) {
      continue;  // One of the two has joined another since.
    }
    const uint32_t right = links[at].next;
    ids[at] = best.result;
    ids[right] = absorbed;
    links[at].next = links[right].next;
    if (links[at].next != no_neighbour) {
      links[links[at].next].previous = at;
    }
    propose(links[at].previous);
    propose(at);
  }
  tokens.resize(tokens.size() - std::ranges::remove(ids, absorbed).size());
}

}  // namespace trainer::data::tokenizing
