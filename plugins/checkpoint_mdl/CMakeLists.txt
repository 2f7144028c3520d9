trainer_find_library(hdf5 hdf5.h hdf5 OPTIONAL)
trainer_find_library(lz4 lz4.h lz4 OPTIONAL)
if(NOT (TARGET hdf5 AND TARGET lz4))
  message(STATUS "HDF5 or LZ4 was not found, so the plugin checkpoint_mdl is left out")
  return()
endif()

# Translating a configuration takes no time, and optimising that would.
trainer_sources(sources modelzoo/config)
add_library(mdl_config OBJECT ${sources})
target_include_directories(mdl_config PRIVATE .)
target_link_libraries(mdl_config PRIVATE Trainer::sdk)
target_compile_options(mdl_config PRIVATE -O0)

# Apart from the entry point, so that tests can also reach each layer of the format.
trainer_sources(sources . foreign modelzoo)
list(FILTER sources EXCLUDE REGEX "/plugin\\.cpp$")
add_library(mdl_format STATIC ${sources} $<TARGET_OBJECTS:mdl_config>)
target_include_directories(mdl_format PUBLIC .)
target_link_libraries(mdl_format PUBLIC Trainer::sdk lz4
                                 PRIVATE hdf5 yaml_cpp nlohmann_json::nlohmann_json)

trainer_add_plugin(checkpoint_mdl
  COMPONENTS checkpointer:mdl checkpointer:mdl-emergency
  SOURCES plugin.cpp
  LIBRARIES mdl_format)
