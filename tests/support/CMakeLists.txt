set(TRAINER_TORCH_PYTHON python3 CACHE STRING "A Python with pytest and PyTorch")
set(TRAINER_ORBAX_PYTHON python3 CACHE STRING "A Python with Orbax")
set(TRAINER_CEREBRAS_PYTHON python3 CACHE STRING "A Python with cerebras.pytorch")

find_package(Iconv REQUIRED)

add_library(test_support STATIC main.cpp saved_text.cpp testing.cpp
            "${PROJECT_SOURCE_DIR}/app/cli/default_components.cpp"
            "${PROJECT_SOURCE_DIR}/app/cli/other_names.cpp")
target_include_directories(test_support PUBLIC . "${PROJECT_SOURCE_DIR}/app")
target_compile_options(test_support PRIVATE -O0)
target_compile_definitions(test_support
  PUBLIC DOCTEST_CONFIG_SUPER_FAST_ASSERTS
  PRIVATE TRAINER_FIXTURES="${PROJECT_SOURCE_DIR}/tests/fixtures"
          TRAINER_PLUGIN_DIRECTORY="${TRAINER_PLUGIN_DIRECTORY}"
          TRAINER_TEST_PLUGINS="${TRAINER_TEST_PLUGINS}")
target_link_libraries(test_support PUBLIC Trainer::sdk trainer_loader trainer_config doctest::doctest
                                   PRIVATE Iconv::Iconv)

# trainer_add_pytest(<name> [COST <weight>] [DEPENDS <target>...] [ARGUMENTS <argument for pytest>...])
#
# Runs pytest on the current folder as the test <name>. The target test_<name> builds what it needs.
# The costliest tests start first, so that none is left to run alone at the end.
function(trainer_add_pytest name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" COST "DEPENDS;ARGUMENTS")
  add_custom_target(test_${name})
  if(arg_DEPENDS)
    add_dependencies(test_${name} ${arg_DEPENDS})
  endif()
  add_test(NAME ${name}
           COMMAND "${TRAINER_TORCH_PYTHON}" -m pytest ${arg_ARGUMENTS}
           WORKING_DIRECTORY "${CMAKE_CURRENT_SOURCE_DIR}")
  set_property(TEST ${name} PROPERTY LABELS python)
  set_property(TEST ${name} PROPERTY COST ${arg_COST})
  set_property(TEST ${name} PROPERTY ENVIRONMENT
    ${TRAINER_TEST_ENVIRONMENT}
    "TRAINER_BUILD=${PROJECT_BINARY_DIR}" "TRAINER_ORBAX_PYTHON=${TRAINER_ORBAX_PYTHON}"
    "TRAINER_CEREBRAS_PYTHON=${TRAINER_CEREBRAS_PYTHON}")
endfunction()

# Gives a test the tools that the program was built with.
function(trainer_build_plugins_in test)
  cmake_path(GET CMAKE_COMMAND PARENT_PATH tools)
  set_property(TEST ${test} APPEND PROPERTY ENVIRONMENT
    "CXX=${CMAKE_CXX_COMPILER}" "CMAKE_GENERATOR=${CMAKE_GENERATOR}"
    "CMAKE_CXX_COMPILER_LAUNCHER=${CMAKE_CXX_COMPILER_LAUNCHER}")
  if(CMAKE_BUILD_TYPE MATCHES "^(Address|Thread)$")
    string(TOUPPER "${CMAKE_BUILD_TYPE}" type)
    set_property(TEST ${test} APPEND PROPERTY ENVIRONMENT "CXXFLAGS=${CMAKE_CXX_FLAGS_${type}}")
  endif()
  set_property(TEST ${test} PROPERTY ENVIRONMENT_MODIFICATION "PATH=path_list_prepend:${tools}")
endfunction()
