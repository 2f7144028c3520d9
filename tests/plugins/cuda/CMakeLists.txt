# The kernels' own sources as C++. A misaligned load, which would fault on a GPU, traps.
set(plugin_source "${PROJECT_SOURCE_DIR}/plugins/cuda")
file(GLOB kernels CONFIGURE_DEPENDS "${plugin_source}/kernels/*.cu")
set_source_files_properties(${kernels} PROPERTIES LANGUAGE CXX)
add_library(cuda_kernels_on_host OBJECT ${kernels})
set_target_properties(cuda_kernels_on_host PROPERTIES UNITY_BUILD OFF)
target_include_directories(cuda_kernels_on_host PUBLIC host "${plugin_source}")
target_link_libraries(cuda_kernels_on_host PRIVATE Trainer::sdk)
target_compile_options(cuda_kernels_on_host PRIVATE -O1 -fno-strict-aliasing -Wno-unknown-pragmas
                       -fno-sanitize=all -fsanitize=alignment,bounds -fsanitize-trap=all)

trainer_sources(sources host)
trainer_add_plugin(cuda_on_host LIBTORCH COMPONENTS backend:cuda-on-host SOURCES ${sources}
                   LIBRARIES cuda_ops cuda_kernels_on_host DIRECTORY "${TRAINER_TEST_PLUGINS}")
# AddressSanitizer cannot follow the jumps between the simulated threads' stacks.
target_compile_options(plugin_cuda_on_host PRIVATE -fno-sanitize=address)

trainer_sources(sources audit)
trainer_add_plugin(cuda_audit LIBTORCH COMPONENTS backend:cuda-audit SOURCES ${sources}
                   LIBRARIES cuda_ops DIRECTORY "${TRAINER_TEST_PLUGINS}")
target_include_directories(plugin_cuda_audit PRIVATE "${plugin_source}")
trainer_optimise_little(plugin_cuda_audit)

trainer_add_plugin(cuda_options COMPONENTS backend:cuda SOURCES options/plugin.cpp
                   DIRECTORY "${TRAINER_TEST_PLUGINS}/options")

trainer_sources(sources . ../conformance)
trainer_add_test(cuda SOURCES ${sources} PLUGINS cuda_on_host reference models
                 LIBRARIES trainer_network)
if(TARGET plugin_cuda)
  add_dependencies(test_cuda plugin_cuda)
  # The probes stand in for a model, data and an optimizer, which take minutes to compile.
  trainer_add_pytest(cuda_build DEPENDS trainer_program plugin_cuda plugin_probes plugin_reference
                                        plugin_objectives plugin_schedulers)
  if(TARGET plugin_cpu)
    add_dependencies(test_cuda_build plugin_cpu)
  endif()
endif()
