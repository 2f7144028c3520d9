trainer_find_library(zstd zstd.h zstd)
if(NOT TARGET zstd)
  message(STATUS "zstd was not found, so the plugin checkpoint_orbaxlike is left out")
  return()
endif()

trainer_sources(sources .)
trainer_add_plugin(checkpoint_orbaxlike
  COMPONENTS checkpointer:orbax
  SOURCES ${sources}
  LIBRARIES zstd nlohmann_json::nlohmann_json)
