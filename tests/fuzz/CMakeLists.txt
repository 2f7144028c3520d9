if(NOT (TARGET orbax_format AND TARGET mdl_format))
  return()
endif()

# The data plugin calls these only with what it has downloaded.
set(data "${PROJECT_SOURCE_DIR}/plugins/data")
add_library(fuzz_targets STATIC targets.cpp
  "${data}/hub/card.cpp" "${data}/hub/data_files.cpp" "${data}/files/splits.cpp")
target_include_directories(fuzz_targets PRIVATE "${data}")
target_compile_options(fuzz_targets PRIVATE -O0)
target_compile_definitions(fuzz_targets PRIVATE TRAINER_PLUGIN_DIRECTORY="${TRAINER_PLUGIN_DIRECTORY}")
target_link_libraries(fuzz_targets PUBLIC Trainer::sdk
  PRIVATE data_tokenizer hf_format mdl_format orbax_format trainer_hub trainer_loader yaml_cpp)
add_dependencies(fuzz_targets plugin_data)

trainer_add_test(fuzz SOURCES corpus_test.cpp LIBRARIES fuzz_targets)

# Only the `fuzz` preset can link it.
add_executable(fuzzer EXCLUDE_FROM_ALL fuzzer.cpp)
target_link_libraries(fuzzer PRIVATE fuzz_targets)
target_link_options(fuzzer PRIVATE -fsanitize=fuzzer "LINKER:-rpath-link,${CMAKE_BUILD_RPATH}")
set_target_properties(fuzzer PROPERTIES ENABLE_EXPORTS ON)
