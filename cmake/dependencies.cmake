# Libraries that several folders use. One that a single plugin needs is looked for by that plugin.
find_package(Threads REQUIRED)
find_package(Torch REQUIRED)
find_package(nlohmann_json REQUIRED)

# LibTorch with one header for each operator: including all of them triples a file's compile time.
add_library(trainer_libtorch INTERFACE)
target_link_libraries(trainer_libtorch INTERFACE torch)
target_compile_definitions(trainer_libtorch INTERFACE AT_PER_OPERATOR_HEADERS)

# Defines the imported target `target` for a library that ships no CMake package everywhere.
function(trainer_find_library target header library)
  find_path(${target}_INCLUDE_DIR "${header}")
  find_library(${target}_LIBRARY "${library}")
  if(${target}_INCLUDE_DIR AND ${target}_LIBRARY AND NOT TARGET ${target})
    add_library(${target} UNKNOWN IMPORTED GLOBAL)
    set_target_properties(${target} PROPERTIES
      IMPORTED_LOCATION "${${target}_LIBRARY}"
      INTERFACE_INCLUDE_DIRECTORIES "${${target}_INCLUDE_DIR}")
  endif()
endfunction()
