trainer_add_plugin(probes LIBTORCH
  COMPONENTS backend:cramped data:scripted model:plain optimizer:whole
             transform:freezer transform:recorder transform:saboteur
  SOURCES helpers/probes.cpp
  DIRECTORY "${TRAINER_TEST_PLUGINS}")

trainer_add_plugin(linked LIBTORCH COMPONENTS backend:linked SOURCES helpers/linked_backend.cpp
  LIBRARIES trainer_engine DIRECTORY "${CMAKE_CURRENT_BINARY_DIR}")

add_library(disk_faults MODULE helpers/disk_faults.cpp)
target_link_libraries(disk_faults PRIVATE ${CMAKE_DL_LIBS})
set_target_properties(disk_faults PROPERTIES
  CXX_VISIBILITY_PRESET default LIBRARY_OUTPUT_DIRECTORY "${CMAKE_CURRENT_BINARY_DIR}")

trainer_add_pytest(end_to_end
  DEPENDS trainer plugin_probes plugin_linked plugin_cuda_on_host disk_faults)
