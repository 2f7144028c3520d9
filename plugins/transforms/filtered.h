// The base of transforms that may have several entries, each for what its filter matches.
#pragma once

#include <algorithm>
#include <string>
#include <utility>

#include <trainer/api/tensor/transform.h>

#include "filter.h"

namespace trainer::transforms {

class Filtered : public Transform {
 protected:
  explicit Filtered(const Options& options, std::string key = "filter")
      : filter_(options, std::move(key)) {}

  const Filter& filter() const { return filter_; }

  /// Whether this is the first of the entries whose filter matches `subject`.
  template <class Entries, class Subject>
  bool owns(const Entries& namesakes, const Subject& subject) const {
    const auto first = std::ranges::find_if(namesakes, [&](const Transform* entry) {
      return static_cast<const Filtered*>(entry)->filter_.matches(subject);
    });
    return first != std::ranges::end(namesakes) && *first == this;
  }

  /// Those of `candidates` that it owns, of which there must be some.
  template <class Entries>
  std::vector<Parameter*> choose(const Entries& namesakes, std::vector<Parameter*> candidates,
                                 std::string_view what = "parameter") const {
    filter_.check(candidates, what);
    std::erase_if(candidates, [&](const Parameter* one) { return !owns(namesakes, *one); });
    if (candidates.empty()) {
      filter_.refuse_as_idle();
    }
    return candidates;
  }

 private:
  Filter filter_;
};

}  // namespace trainer::transforms
