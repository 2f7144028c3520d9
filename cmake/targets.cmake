# Sets `variable` to the C++ sources directly inside the given folders.
function(trainer_sources variable)
  list(TRANSFORM ARGN APPEND "/*.cpp" OUTPUT_VARIABLE patterns)
  file(GLOB sources CONFIGURE_DEPENDS ${patterns})
  set(${variable} ${sources} PARENT_SCOPE)
endfunction()

# Adds every folder inside `parent` that has a CMakeLists.txt.
function(trainer_add_subdirectories parent)
  file(GLOB lists CONFIGURE_DEPENDS "${parent}/*/CMakeLists.txt")
  foreach(list IN LISTS lists)
    cmake_path(GET list PARENT_PATH folder)
    add_subdirectory("${folder}")
  endforeach()
endfunction()

# Shows the current folder to users of `target` as <trainer/`name`/...>, and nothing else of the
# tree, so that an include against the direction of the dependencies fails to compile.
function(trainer_publish_headers target name)
  set(root "${PROJECT_BINARY_DIR}/headers/${name}")
  file(MAKE_DIRECTORY "${root}/trainer")
  file(CREATE_LINK "${CMAKE_CURRENT_SOURCE_DIR}" "${root}/trainer/${name}" SYMBOLIC)
  target_include_directories(${target} PUBLIC "${root}")
endfunction()

# A shared library made of the sources in the given folders.
function(trainer_add_library target)
  trainer_sources(sources ${ARGN})
  add_library(${target} SHARED ${sources})
  target_link_options(${target} PRIVATE LINKER:--no-undefined)
endfunction()

# For an executable that loads LibTorch later, through dlopen. MKL loads its kernels at run time, and
# they look for the rest of MKL in the global scope; an empty library of LibTorch's puts it there.
function(trainer_link_launcher target)
  target_link_libraries(${target} PRIVATE ${CMAKE_DL_LIBS} Threads::Threads)
  find_library(TORCH_GLOBAL_DEPS torch_global_deps HINTS "${TORCH_INSTALL_PREFIX}/lib")
  # In pip's package MKL is part of LibTorch, and that library would only load all of CUDA.
  cmake_path(GET TORCH_GLOBAL_DEPS PARENT_PATH folder)
  file(GLOB shared_mkl "${folder}/libmkl_core.so*")
  if(TORCH_GLOBAL_DEPS AND shared_mkl)
    target_link_libraries(${target} PRIVATE
      -Wl,--push-state,--no-as-needed "${TORCH_GLOBAL_DEPS}" -Wl,--pop-state)
  endif()
endfunction()

# trainer_add_layer(<name> [LIBTORCH] [ABOVE <layer>...] [LIBRARIES <target>...])
#
# Builds the folder <name> as the static library trainer_<name>. Its sources can include
# "<layer>/..." only of itself and of the layers below it. Those must exist already, so an include
# that closes a cycle does not build.
function(trainer_add_layer name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "LIBTORCH" "" "ABOVE;LIBRARIES")
  set(target trainer_${name})
  set(folder "${CMAKE_CURRENT_SOURCE_DIR}/${name}")
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS "${folder}/*.cpp")
  add_library(${target} STATIC ${sources})

  set(root "${PROJECT_BINARY_DIR}/headers/${name}")
  file(MAKE_DIRECTORY "${root}")
  file(CREATE_LINK "${folder}" "${root}/${name}" SYMBOLIC)
  target_include_directories(${target} PUBLIC "${root}")

  foreach(layer IN LISTS arg_ABOVE)
    if(NOT TARGET trainer_${layer})
      message(FATAL_ERROR "The layer ${name} cannot use ${layer}, which is not below it")
    endif()
    target_link_libraries(${target} PUBLIC trainer_${layer})
  endforeach()
  target_link_libraries(${target} PUBLIC Trainer::sdk PRIVATE ${arg_LIBRARIES})
  if(arg_LIBTORCH)
    target_link_libraries(${target} PUBLIC Trainer::tensor_sdk)
    trainer_use_prelude(${target})
  endif()
endfunction()
