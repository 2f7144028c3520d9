// One sequence of a data set, read for people to see.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include <trainer/api/data.h>

#include "assembly/assembly.h"
#include "observe/events.h"

namespace trainer {

class ShownSequence {
 public:
  /// Each sequence of an objective's record is shown as a document.
  ShownSequence(const Assembly& assembly, const Dataset& training, int64_t number);

  /// Gives a heading, then each document with its targets in ⟦ and ⟧; as ids if no tokenizer.
  std::string describe(const Tokenizer* tokenizer) const;
  Fields fields(const Tokenizer* tokenizer) const;

 private:
  /// Adds room for so many tokens.
  Row extend(size_t length);
  std::vector<std::string> documents(const Tokenizer* tokenizer) const;

  int64_t number_;
  /// What a record says beside its tokens.
  Fields notes_;
  std::vector<int64_t> tokens_;
  std::vector<int64_t> targets_;
  std::vector<float> weights_;
  std::vector<int64_t> positions_;
  std::vector<int64_t> segments_;
};

}  // namespace trainer
