trainer_add_pytest(interop COST 450 DEPENDS trainer)

add_executable(orbax_sample orbax_sample.cpp)
target_include_directories(orbax_sample PRIVATE ../sdk/support)
target_link_libraries(orbax_sample PRIVATE orbax_format)

trainer_add_plugin(witness LIBTORCH COMPONENTS transform:witness model:one-layer SOURCES witness.cpp
                   DIRECTORY "${CMAKE_CURRENT_BINARY_DIR}")

add_executable(tokenizer_driver tokenizer_driver.cpp)
target_link_libraries(tokenizer_driver PRIVATE data_records)

set_target_properties(orbax_sample tokenizer_driver PROPERTIES
  RUNTIME_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/tests/bin")
trainer_optimise_little(orbax_sample tokenizer_driver plugin_witness)
add_dependencies(test_interop orbax_sample tokenizer_driver plugin_witness)
