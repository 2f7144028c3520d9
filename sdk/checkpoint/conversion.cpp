#include <trainer/sdk/checkpoint/conversion.h>

#include <algorithm>
#include <format>
#include <memory>
#include <string>

#include <trainer/api/error.h>
#include <trainer/sdk/checkpoint/elements.h>
#include <trainer/sdk/checkpoint/frozen_base.h>
#include <trainer/sdk/checkpoint/rearranged.h>
#include <trainer/sdk/checkpoint/tier.h>
#include <trainer/sdk/io/folder_lock.h>
#include <trainer/sdk/io/spelling.h>
#include <trainer/sdk/io/staged_output.h>

namespace trainer::sdk {
namespace {

namespace fs = std::filesystem;

std::unique_ptr<CheckpointReader> in_layout(const Conversion& conversion,
                                            const CheckpointFormat& format) {
  std::vector<std::string> layouts = format.layouts();
  if (std::ranges::find(layouts, conversion.layout) == layouts.end()) {
    layouts.insert(layouts.begin(), "trainer");
    throw Refusal(std::format("this format has no layout '{}'; it has {}", conversion.layout,
                              join(layouts, ", ")));
  }
  return format.in_layout(*conversion.source, conversion.layout);
}

}  // namespace

fs::path convert(const Conversion& conversion, const CheckpointFormat& format) {
  const auto laid_out = conversion.layout.empty() ? nullptr : in_layout(conversion, format);
  CheckpointReader& source = laid_out ? *laid_out : *conversion.source;
  Rearranged typed(source);
  for (const StoredArray& array : source.arrays()) {
    typed.add_copy(array, array.path,
                   is_real(array.dtype) ? conversion.dtype.value_or(array.dtype) : array.dtype);
  }
  typed.scalars().erase(frozen_base_mark);  // The copy holds those arrays itself.

  for (auto& [leaf, type] : typed.facts().empty_leaves) {
    type = type == "Object" ? "None" : type;  // What was not read cannot be copied.
  }

  fs::path path = conversion.destination;
  const std::optional<int64_t> label = format.label_of(source);
  if (!format.can_name_one(path.filename().string())) {
    path /= format.name_for(label.value_or(0));
  } else if (const auto named = format.step_in(path.filename().string());
             label && named && named != label) {
    throw Refusal(std::format(
        "{} is named after another step than the checkpoint's; call it {}, or name a folder for it",
        path.string(), format.name_for(*label)));
  }
  const Interruptible interruptible;
  const FolderLock lock(path.parent_path(), "checkpoint");
  // One name for the whole folder, since a retry may find that the run has a later step by now.
  StagedOutput staged(path, "conversion");
  format.copy(typed, staged.path());
  staged.commit();
  Tier(persistent_tier, path.parent_path(), format).note_folder();
  return path;
}

}  // namespace trainer::sdk
