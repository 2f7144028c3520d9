# Builds the example projects of the release in RELEASE: with today's package, or with AS_RELEASED
# as a user built them then. Only the shared libraries are today's in both cases.
cmake_minimum_required(VERSION 3.25)
project(examples LANGUAGES CXX)
set(CMAKE_BUILD_TYPE None)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}")
set(TRAINER_PLUGIN_DIRECTORY "${PROJECT_BINARY_DIR}/plugins")
find_package(Trainer REQUIRED)

if(AS_RELEASED)
  set_property(TARGET Trainer::api PROPERTY INTERFACE_INCLUDE_DIRECTORIES "${RELEASE}/include")
  foreach(part sdk tensor_sdk)
    file(GLOB_RECURSE sources "${RELEASE}/static/${part}/*.cpp")
    add_library(${part} STATIC ${sources})
    target_link_libraries(${part} PRIVATE Trainer::io $<$<STREQUAL:${part},tensor_sdk>:Trainer::tensor_api>)
    set_target_properties(${part} PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 12
      CXX_VISIBILITY_PRESET hidden CXX_SCAN_FOR_MODULES OFF)
    set_property(TARGET Trainer::${part} PROPERTY IMPORTED_LOCATION
                 "${PROJECT_BINARY_DIR}/lib${part}.a")
    add_dependencies(Trainer::${part} ${part})
  endforeach()
  # The projects' find_package is to find the function, and so the stamp, of their own time.
  file(WRITE "${CMAKE_FIND_PACKAGE_REDIRECTS_DIR}/TrainerConfig.cmake"
       "include([[${RELEASE}/cmake/TrainerPlugin.cmake]])")
endif()

file(GLOB projects "${RELEASE}/examples/*")
foreach(project IN LISTS projects)
  cmake_path(GET project FILENAME name)
  add_subdirectory("${project}" ${name})
endforeach()
