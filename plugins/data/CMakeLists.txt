add_subdirectory(tokenizer)
add_subdirectory(records)

trainer_find_library(zlib zlib.h z)
trainer_find_library(zstd zstd.h zstd)
trainer_find_library(hdf5 hdf5.h hdf5 OPTIONAL)

trainer_sources(sources . cache files hub readers rows tasks text vocabulary)
trainer_add_plugin(data
  COMPONENTS data:files
  SOURCES ${sources}
  LIBRARIES data_records data_tokenizer trainer_hub yaml_cpp zlib zstd nlohmann_json::nlohmann_json)
target_include_directories(plugin_data PRIVATE .)
add_subdirectory(columnar)
if(TARGET hdf5)
  target_link_libraries(plugin_data PRIVATE hdf5)
  target_compile_definitions(plugin_data PRIVATE TRAINER_HAS_HDF5)
else()
  message(STATUS "HDF5 was not found, so the plugin data will not read Model Zoo's files")
endif()
