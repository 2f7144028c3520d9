// What the declarations of options say, for people and for programs.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "loader/catalog.h"
#include "observe/events.h"

namespace trainer {

class OptionHelp {
 public:
  /// Describes the sections and the components with this name, or all of them if it is empty.
  OptionHelp(Catalog& catalog, const std::string& name);

  std::string text() const;
  std::string markdown() const;
  std::vector<Fields> records() const;

 private:
  struct Entry {
    std::string key;
    std::string help;
    std::string values;
    Value default_value;
    std::string default_text;
    std::string on_resume;
  };

  /// A section, a component, or a table within one.
  struct Topic {
    std::string title;
    std::string summary;
    bool is_table = false;
    std::vector<Entry> entries;
  };

  void add(Topic topic, const std::string& section, const std::function<void(Options&)>& declare);

  std::vector<Topic> topics_;
};

}  // namespace trainer
