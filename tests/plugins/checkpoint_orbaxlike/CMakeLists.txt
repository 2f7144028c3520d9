set(samples "${CMAKE_CURRENT_BINARY_DIR}/samples")
file(GLOB archives CONFIGURE_DEPENDS "${PROJECT_SOURCE_DIR}/tests/fixtures/orbax/*.tar.gz")
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${archives})
foreach(archive IN LISTS archives)
  file(ARCHIVE_EXTRACT INPUT "${archive}" DESTINATION "${samples}")
endforeach()

trainer_sources(sources . ../checkpointers)
trainer_add_test(checkpoint_orbaxlike
  SOURCES ${sources}
  LIBRARIES storage_testing orbax_format
  PLUGINS checkpoint_orbaxlike)
target_compile_definitions(test_checkpoint_orbaxlike PRIVATE TRAINER_ORBAX_SAMPLES="${samples}")
set_property(TEST checkpoint_orbaxlike PROPERTY COST 90) # Else it would run alone at the end.
