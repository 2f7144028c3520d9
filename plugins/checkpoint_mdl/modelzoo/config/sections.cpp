#include "modelzoo/config/sections.h"

#include <algorithm>
#include <format>

namespace trainer::mdl::modelzoo {

Sections::Sections(const ConfigTranslation& books) {
  for (const std::string root : {"trainer.", "trainer.0.", "trainer.0.trainer."}) {
    if (books.has(root + "init")) {
      trainer = root;
    }
  }
  is_flat = trainer.empty();
  if (is_flat) {
    return;
  }
  init = trainer + "init.";
  model = init + "model.";
  for (const std::string& name : books.children(init + "optimizer")) {
    optimizer_class = name;
  }
  optimizer = std::format("{}optimizer.{}.", init, optimizer_class);
  training_data = trainer + "fit.train_dataloader.";
  evaluation_data = trainer + "fit.val_dataloader.";
  for (const std::string& entry : entries_of(books, init + "callbacks")) {
    for (const std::string& name : books.children(entry)) {
      callbacks.push_back(std::format("{}.{}.", entry, name));
    }
  }
}

std::string Sections::callback(const std::string& name) const {
  const auto found = std::ranges::find_if(
      callbacks, [&](const std::string& prefix) { return prefix.ends_with('.' + name + '.'); });
  return found != callbacks.end() ? *found : std::format("{}callbacks.{}.", init, name);
}

bool Sections::has_callback(const std::string& name) const {
  return std::ranges::count(callbacks, callback(name)) > 0;
}

std::vector<std::string> entries_of(const ConfigTranslation& books, const std::string& key) {
  std::vector<std::string> entries = books.children(key);
  if (entries.empty()) {
    return {};
  }
  if (entries.front() != "0") {
    return {key};
  }
  for (std::string& entry : entries) {
    entry.insert(0, key + '.');
  }
  return entries;
}

}  // namespace trainer::mdl::modelzoo
