#include <algorithm>
#include <array>

#include "modelzoo/config/parts.h"

namespace trainer::mdl::modelzoo {

std::optional<ImportedConfig> import_params(const ImportRequest& request) {
  sdk::ForeignKeys keys = sdk::read_yaml(request.file);
  const auto has_section = [&](const std::string& prefix) {
    const auto next = keys.lower_bound(prefix);
    return next != keys.end() && next->first.starts_with(prefix);
  };
  if (std::ranges::none_of(std::array{"trainer.", "runconfig.", "train_input.", "model."},
                           has_section)) {
    return std::nullopt;
  }
  for (const std::string& assignment : request.overrides) {
    sdk::override_key(keys, assignment);
  }
  ConfigTranslation books("Model Zoo", std::move(keys));
  const Sections sections(books);
  if (books.has("trainer.1")) {
    books.refuse("trainer.1",
                 "trainer lacks several phases in one run; put each in a file of its own");
  }
  translate_run(books, sections);
  translate_data(books, sections, request.devices);
  const std::vector<Weight> weights =
      translate_transforms(books, sections, translate_model(books, sections));
  translate_optimizer(books, sections, weights);
  translate_schedulers(books, sections);
  return std::move(books).finish(request.file.string() + " cannot be imported");
}

}  // namespace trainer::mdl::modelzoo
