# Builds the example projects of the release in RELEASE, unchanged, with today's package.
cmake_minimum_required(VERSION 3.25)
project(examples LANGUAGES CXX)
set(CMAKE_BUILD_TYPE None)
set(TRAINER_PLUGIN_DIRECTORY "${PROJECT_BINARY_DIR}/plugins")

file(GLOB projects "${RELEASE}/examples/*")
foreach(project IN LISTS projects)
  cmake_path(GET project FILENAME name)
  add_subdirectory("${project}" ${name})
endforeach()
