trainer_find_library(zstd zstd.h zstd)

# Apart from the entry point, so that tests can also reach each layer of the format.
trainer_sources(sources .)
list(FILTER sources EXCLUDE REGEX "/plugin\\.cpp$")
add_library(orbax_format STATIC ${sources})
target_include_directories(orbax_format INTERFACE .)
target_link_libraries(orbax_format PUBLIC Trainer::sdk PRIVATE zstd nlohmann_json::nlohmann_json)

trainer_sources(importer maxtext_config)
trainer_add_plugin(checkpoint_orbaxlike
  COMPONENTS checkpointer:orbax checkpointer:emergency checkpointer:orbax-emergency
             checkpointer:multitier
  SOURCES plugin.cpp ${importer}
  LIBRARIES orbax_format)
target_compile_options(plugin_checkpoint_orbaxlike PRIVATE -O0) # The format's work is all in that library.
