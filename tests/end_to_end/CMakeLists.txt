trainer_add_plugin(probes LIBTORCH
  COMPONENTS backend:cramped data:scripted model:plain optimizer:whole
             transform:freezer transform:recorder transform:saboteur
  SOURCES helpers/probes.cpp
  DIRECTORY "${TRAINER_TEST_PLUGINS}")

trainer_add_plugin(linked LIBTORCH COMPONENTS backend:linked SOURCES helpers/linked_backend.cpp
  LIBRARIES trainer_world DIRECTORY "${CMAKE_CURRENT_BINARY_DIR}")

trainer_optimise_little(plugin_probes plugin_linked)

add_library(disk_faults MODULE helpers/disk_faults.cpp)
target_link_libraries(disk_faults PRIVATE ${CMAKE_DL_LIBS})
set_target_properties(disk_faults PROPERTIES
  CXX_VISIBILITY_PRESET default LIBRARY_OUTPUT_DIRECTORY "${CMAKE_CURRENT_BINARY_DIR}")

# Several tests, so that they can run side by side.
set(parts trainer plugin_probes plugin_linked plugin_cuda_on_host plugin_cuda_audit disk_faults)
set(mesh_files test_mesh_arithmetic.py test_mesh_state.py test_optimizers.py test_packing.py
               test_padding_free.py test_transforms.py test_compact_formats.py test_objectives.py
               test_combinations.py)
set(worker_files test_collectives.py test_emergency.py test_hosts.py test_strangers.py
                 test_workers.py)
set(elastic_files test_elastic.py test_multitier.py)
set(gpu_files test_device_queue.py test_gpu_audit.py test_gpu_check.py test_low_precision.py)
set(ignored ${mesh_files} ${worker_files} ${elastic_files} ${gpu_files})
list(TRANSFORM ignored PREPEND --ignore=)
trainer_add_pytest(end_to_end COST 700 DEPENDS ${parts} ARGUMENTS ${ignored})
trainer_add_pytest(workers COST 250 DEPENDS ${parts} ARGUMENTS ${worker_files})
trainer_add_pytest(elastic_runs COST 200 DEPENDS ${parts} ARGUMENTS ${elastic_files})
trainer_add_pytest(simulated_gpu COST 240 DEPENDS ${parts} ARGUMENTS ${gpu_files})
trainer_add_pytest(mesh_runs COST 300 DEPENDS ${parts} ARGUMENTS ${mesh_files})
