cmake_minimum_required(VERSION 3.25)
project(trainer VERSION 0.2.0 LANGUAGES CXX)

option(TRAINER_BUILD_TESTS "Build the tests" ON)
option(TRAINER_WARNINGS_AS_ERRORS "Fail on compiler warnings" OFF)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
set(CMAKE_LINK_DEPENDS_NO_SHARED ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()
set(CMAKE_CXX_FLAGS_RELEASE "-O2 -DNDEBUG")
set(CMAKE_CXX_FLAGS_UNOPTIMISED "-O0 -DNDEBUG")
set(checked "-g1 -DNDEBUG -fno-omit-frame-pointer -fno-sanitize-recover=all -D_GLIBCXX_ASSERTIONS")
set(CMAKE_CXX_FLAGS_ADDRESS "-O0 ${checked} -fsanitize=address,undefined")
set(CMAKE_CXX_FLAGS_THREAD "-O0 ${checked} -fsanitize=thread")
set(CMAKE_CXX_FLAGS_FUZZ "-O1 ${checked} -fsanitize=address,undefined,fuzzer-no-link")
if(CMAKE_BUILD_TYPE STREQUAL Fuzz)
  link_libraries(-Wl,-z,undefs) # Clang leaves a library's sanitizer to the program.
endif()

# The build tree has the layout of an installation, so the program finds its parts in one way.
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/bin")
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/lib")
set(TRAINER_PLUGIN_DIRECTORY "${PROJECT_BINARY_DIR}/lib/trainer/plugins")
set(CMAKE_INSTALL_RPATH_USE_LINK_PATH ON)

add_link_options(LINKER:--as-needed)

include(cmake/dependencies.cmake)
include(cmake/targets.cmake)
include(sdk/cmake/TrainerPlugin.cmake)
include(cmake/build_time.cmake)

set(warnings -Wall -Wextra -Wshadow -Wno-missing-field-initializers
             $<$<AND:$<CXX_COMPILER_ID:GNU>,$<BOOL:${CMAKE_UNITY_BUILD}>>:-Wno-subobject-linkage>
             $<$<BOOL:${TRAINER_WARNINGS_AS_ERRORS}>:-Werror>)
add_compile_options("$<$<COMPILE_LANGUAGE:CXX>:${warnings}>")

add_subdirectory(core/api)
add_subdirectory(sdk)
trainer_add_layer(net LIBRARIES OpenSSL::SSL)
add_subdirectory(hub)
add_subdirectory(storage)
add_subdirectory(core)
add_subdirectory(app)
trainer_add_subdirectories(plugins)
trainer_use_prelude(plugin_models plugin_optimizers plugin_reference plugin_transforms)
add_subdirectory(bench)
include(cmake/shared_files.cmake)
include(cmake/install.cmake)

if(TRAINER_BUILD_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
