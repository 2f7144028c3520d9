// What a check has found, as text for people and as fields for programs.
#pragma once

#include <string>

#include "observe/events.h"

namespace trainer {

struct Findings {
  std::string text;
  Fields fields;

  void add(const std::string& line, const Fields& more = {}) {
    text += line + '\n';
    fields.insert(fields.end(), more.begin(), more.end());
  }
};

}  // namespace trainer
