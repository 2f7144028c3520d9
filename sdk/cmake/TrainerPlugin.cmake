# Defines TRAINER_HEADERS_HASH in one source. Its own option keeps that source out of a unity batch,
# so a new hash recompiles nothing else.
function(trainer_give_headers_hash source)
  get_target_property(file Trainer::sdk TRAINER_HEADERS_HASH_FILE)
  set_source_files_properties("${source}" PROPERTIES COMPILE_OPTIONS "-include;${file}"
                                                     SKIP_PRECOMPILE_HEADERS ON)
endfunction()

# trainer_add_plugin(<name> COMPONENTS <kind>:<name>... SOURCES <file>...
#                    [LIBTORCH] [LIBRARIES <target>...] [DIRECTORY <folder>])
#
# Builds <name>.so as the target plugin_<name>, with the stamp that the host reads before loading.
# Its version is the project's.
# Without LIBTORCH the plugin links only the parts of the SDK that need none, and survives an
# upgrade of LibTorch. LIBRARIES come first in the search for symbols.
function(trainer_add_plugin name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "LIBTORCH" "DIRECTORY" "COMPONENTS;SOURCES;LIBRARIES")
  if(arg_UNPARSED_ARGUMENTS OR NOT arg_COMPONENTS OR NOT arg_SOURCES)
    message(FATAL_ERROR "trainer_add_plugin takes a name, COMPONENTS kind:name... and SOURCES file...")
  endif()
  set(target plugin_${name})
  list(JOIN arg_COMPONENTS " " stamp_components)
  set(stamp_libtorch "")
  set(sdk Trainer::sdk)
  if(arg_LIBTORCH)
    set(sdk Trainer::tensor_sdk)
    if(NOT TARGET ${sdk})
      message(FATAL_ERROR "The plugin ${name} needs the LibTorch that trainer uses, with its "
                          "headers; name its folder with -DTRAINER_LIBTORCH=FOLDER")
    endif()
    get_target_property(stamp_libtorch ${sdk} TRAINER_LIBTORCH_VERSION)
  endif()
  if(NOT arg_DIRECTORY AND TRAINER_PLUGIN_DIRECTORY)
    set(arg_DIRECTORY "${TRAINER_PLUGIN_DIRECTORY}")
  elseif(NOT arg_DIRECTORY)
    set(arg_DIRECTORY "${CMAKE_CURRENT_BINARY_DIR}")
  endif()

  set(stamp "${CMAKE_CURRENT_BINARY_DIR}/${name}_stamp.cpp")
  configure_file("${CMAKE_CURRENT_FUNCTION_LIST_DIR}/stamp.cpp.in" "${stamp}" @ONLY)
  trainer_give_headers_hash("${stamp}")
  add_library(${target} MODULE ${arg_SOURCES} "${stamp}")
  target_link_libraries(${target} PRIVATE ${arg_LIBRARIES} ${sdk})
  # Tensor deleters, autograd nodes and exceptions point into a plugin, so it is never unloaded.
  target_link_options(${target} PRIVATE LINKER:--no-undefined LINKER:-z,nodelete)
  set_target_properties(${target} PROPERTIES
    PREFIX "" OUTPUT_NAME ${name} LIBRARY_OUTPUT_DIRECTORY "${arg_DIRECTORY}"
    CXX_SCAN_FOR_MODULES OFF CXX_VISIBILITY_PRESET hidden VISIBILITY_INLINES_HIDDEN ON)
  if(arg_DIRECTORY STREQUAL TRAINER_PLUGIN_DIRECTORY)
    set_property(GLOBAL APPEND PROPERTY TRAINER_PLUGINS ${target})
  endif()
endfunction()
