# Libraries that several folders use. One that a single plugin needs is looked for by that plugin.
find_package(Threads REQUIRED)
set(TORCH_CUDA_ARCH_LIST "7.5;8.0;8.9;9.0;10.0;12.0+PTX" CACHE STRING
    "The GPUs to compile kernels for")
find_package(Torch REQUIRED)
if(TARGET torch_cuda)
  enable_language(CUDA)
endif()
if(TARGET caffe2::mkl AND NOT MKL_ROOT)
  # LibTorch would add /lib/intel64 and the like to every search for a library.
  set_property(TARGET caffe2::mkl PROPERTY INTERFACE_LINK_DIRECTORIES "")
endif()
find_package(nlohmann_json REQUIRED)
find_package(OpenSSL REQUIRED COMPONENTS Crypto SSL)

# LibTorch with one header for each operator: including all of them triples a file's compile time.
add_library(trainer_libtorch INTERFACE)
# Only the cuda plugin links `torch`, which in a CUDA package would load CUDA into every run.
target_link_libraries(trainer_libtorch INTERFACE torch_cpu)
target_compile_definitions(trainer_libtorch INTERFACE AT_PER_OPERATOR_HEADERS)

# Defines the imported target `target` for a library that ships no CMake package everywhere. It may
# be missing only if the word OPTIONAL follows.
function(trainer_find_library target header library)
  if(NOT ARGN STREQUAL OPTIONAL)
    set(need REQUIRED)
  endif()
  find_path(${target}_INCLUDE_DIR "${header}" ${need})
  find_library(${target}_LIBRARY "${library}" ${need})
  if(${target}_INCLUDE_DIR AND ${target}_LIBRARY AND NOT TARGET ${target})
    add_library(${target} UNKNOWN IMPORTED GLOBAL)
    set_target_properties(${target} PROPERTIES
      IMPORTED_LOCATION "${${target}_LIBRARY}"
      INTERFACE_INCLUDE_DIRECTORIES "${${target}_INCLUDE_DIR}")
  endif()
endfunction()
