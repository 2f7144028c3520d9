// One sequence of a data set, read for people to see.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include <trainer/api/data.h>

#include "observe/events.h"

namespace trainer {

class ShownSequence {
 public:
  ShownSequence(const Dataset& dataset, int64_t number, int64_t length);

  /// Gives a heading, then each document with its targets in ⟦ and ⟧; as ids if no tokenizer.
  std::string describe(const Tokenizer* tokenizer) const;
  Fields fields(const Tokenizer* tokenizer) const;

 private:
  std::vector<std::string> documents(const Tokenizer* tokenizer) const;

  int64_t number_;
  std::vector<int64_t> tokens_;
  std::vector<int64_t> targets_;
  std::vector<float> weights_;
  std::vector<int64_t> positions_;
  std::vector<int64_t> segments_;
};

}  // namespace trainer
