if(NOT TARGET plugin_cpu)
  return()
endif()

find_package(OpenMP REQUIRED COMPONENTS CXX)

# As in the product, a launcher keeps LibTorch's copy of oneDNN out of the global symbol scope.
trainer_sources(cases . ../conformance)
add_library(cpu_cases MODULE ${cases} "${PROJECT_SOURCE_DIR}/plugins/cpu/memory_pool.cpp")
target_include_directories(cpu_cases PRIVATE "${PROJECT_SOURCE_DIR}/plugins/cpu")
target_link_libraries(cpu_cases PRIVATE test_support trainer_network OpenMP::OpenMP_CXX)
target_compile_options(cpu_cases PRIVATE -O0)
set_target_properties(cpu_cases PROPERTIES LIBRARY_OUTPUT_DIRECTORY "${CMAKE_CURRENT_BINARY_DIR}")

add_executable(test_cpu launcher/main.cpp)
target_compile_definitions(test_cpu PRIVATE CPU_CASES="$<TARGET_FILE:cpu_cases>")
trainer_link_launcher(test_cpu)
set_target_properties(test_cpu PROPERTIES RUNTIME_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/tests/bin")
add_dependencies(test_cpu cpu_cases plugin_cpu plugin_reference plugin_models)
add_test(NAME cpu COMMAND test_cpu)
set_property(TEST cpu PROPERTY ENVIRONMENT ${TRAINER_TEST_ENVIRONMENT})

# The same cases under each lower instruction set.
file(STRINGS /proc/cpuinfo has_avx512 REGEX avx512f LIMIT_COUNT 1)
foreach(cap IN ITEMS sse41 avx2 avx2_vnni avx512_core avx512_core_bf16)
  set(cases "")
  if(cap MATCHES avx512 AND NOT has_avx512)
    # A cap above the processor's own changes nothing, as this case shows; the rest would repeat.
    set(cases "--test-case=the kernels follow the cap on the instruction set")
  elseif(cap STREQUAL avx2_vnni)
    set(cases "--test-case=*int8*")
  endif()
  add_custom_target(test_cpu_${cap})
  add_dependencies(test_cpu_${cap} test_cpu)
  add_test(NAME cpu_${cap} COMMAND test_cpu ${cases})
  set_property(TEST cpu_${cap} PROPERTY ENVIRONMENT
    ${TRAINER_TEST_ENVIRONMENT} ONEDNN_MAX_CPU_ISA=${cap})
endforeach()
