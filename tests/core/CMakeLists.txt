set(folder "${CMAKE_CURRENT_BINARY_DIR}/plugins")
trainer_add_plugin(stand_ins DIRECTORY "${folder}" SOURCES plugins/stand_ins.cpp
  COMPONENTS backend:cpu model:decoder data:files optimizer:adamw optimizer:clipper
             scheduler:cosine checkpointer:orbax transform:lora)
trainer_add_plugin(failing DIRECTORY "${folder}" SOURCES plugins/failing.cpp
  COMPONENTS optimizer:failing)

# The manual's example is built from the manual itself, so that it stays true.
set(manual "${PROJECT_SOURCE_DIR}/docs/plugins.md")
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS "${manual}")
file(READ "${manual}" text)
string(REGEX MATCH "```cpp\n([^`]*)```" block "${text}")
file(CONFIGURE OUTPUT slow_decay.cpp CONTENT "${CMAKE_MATCH_1}" @ONLY)
trainer_add_plugin(manual_example DIRECTORY "${folder}/manual" COMPONENTS scheduler:slow_decay
  SOURCES "${CMAKE_CURRENT_BINARY_DIR}/slow_decay.cpp")

trainer_add_test(core PLUGINS stand_ins failing manual_example)
target_compile_definitions(test_core PRIVATE
  MANUAL_PLUGIN="$<TARGET_FILE:plugin_manual_example>"
  TEST_PLUGIN_DIRECTORY="${folder}" TRAINER_LIBTORCH_VERSION="${Torch_VERSION}")
