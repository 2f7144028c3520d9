if(NOT TARGET plugin_checkpoint_mdl)
  return()
endif()

set(samples "${CMAKE_CURRENT_BINARY_DIR}/samples")
set(archive "${PROJECT_SOURCE_DIR}/tests/fixtures/mdl/samples.tar.gz")
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS "${archive}")
file(ARCHIVE_EXTRACT INPUT "${archive}" DESTINATION "${samples}")

trainer_sources(sources . ../checkpointers)
trainer_add_test(checkpoint_mdl
  SOURCES ${sources}
  LIBRARIES storage_testing mdl_format
  PLUGINS checkpoint_mdl)
target_compile_definitions(test_checkpoint_mdl PRIVATE TRAINER_MDL_SAMPLES="${samples}")
