find_package(doctest REQUIRED)

# For the plugins that only tests load.
set(TRAINER_TEST_PLUGINS "${PROJECT_BINARY_DIR}/tests/lib")
file(MAKE_DIRECTORY "${TRAINER_TEST_PLUGINS}")

# Tests run side by side, so a thread that spins takes the core from one that has work. And no
# name such as a/b may reach the network.
set(TRAINER_TEST_ENVIRONMENT OMP_WAIT_POLICY=passive HF_HUB_OFFLINE=1)

add_subdirectory(support)

# trainer_add_test(<name> [LIBRARIES <target>...] [PLUGINS <name>...] [SOURCES <file>...])
#
# Builds the current folder's sources (or SOURCES) as test_<name>, which `./dev test <name>` runs.
function(trainer_add_test name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "LIBRARIES;PLUGINS;SOURCES")
  if(NOT arg_SOURCES)
    trainer_sources(arg_SOURCES .)
  endif()
  add_executable(test_${name} ${arg_SOURCES})
  target_link_libraries(test_${name} PRIVATE test_support ${arg_LIBRARIES})
  target_compile_options(test_${name} PRIVATE -O0) # Compiling them takes longer than running them.
  set_target_properties(test_${name} PROPERTIES
    RUNTIME_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/tests/bin")
  foreach(plugin IN LISTS arg_PLUGINS)
    add_dependencies(test_${name} plugin_${plugin})
  endforeach()
  add_test(NAME ${name} COMMAND test_${name})
  set_property(TEST ${name} PROPERTY ENVIRONMENT ${TRAINER_TEST_ENVIRONMENT})
endfunction()

foreach(folder core elastic mesh plan sdk compat end_to_end buckets fuzz interop package report)
  add_subdirectory(${folder})
endforeach()
trainer_add_subdirectories(plugins)
