# Fills share/trainer in the build folder with what the program reads there.
set(shared "${PROJECT_BINARY_DIR}/share/trainer")
set(copies "")

macro(trainer_share file destination)
  add_custom_command(OUTPUT "${shared}/${destination}" DEPENDS "${PROJECT_SOURCE_DIR}/${file}"
    COMMAND "${CMAKE_COMMAND}" -E copy "${PROJECT_SOURCE_DIR}/${file}" "${shared}/${destination}"
    VERBATIM)
  list(APPEND copies "${shared}/${destination}")
endmacro()

# The demo's training text: the manual and the public headers.
file(GLOB manual CONFIGURE_DEPENDS RELATIVE "${PROJECT_SOURCE_DIR}" README*.md docs/*/*.md)
file(GLOB_RECURSE headers CONFIGURE_DEPENDS RELATIVE "${PROJECT_SOURCE_DIR}" core/api/*.h sdk/*.h)
foreach(file IN LISTS manual headers)
  string(REPLACE "/" "-" flat_name "${file}")
  trainer_share("${file}" "demo/${flat_name}")
endforeach()

file(GLOB templates CONFIGURE_DEPENDS RELATIVE "${PROJECT_SOURCE_DIR}/sdk" sdk/templates/*)
foreach(file IN LISTS templates)
  trainer_share("sdk/${file}" "${file}")
endforeach()

file(GLOB_RECURSE stale_copies "${shared}/*")
list(REMOVE_ITEM stale_copies ${copies})
if(stale_copies)
  file(REMOVE ${stale_copies})
endif()
add_custom_target(trainer_shared_files DEPENDS ${copies})

# Building `trainer` builds all that it loads.
get_property(plugins GLOBAL PROPERTY TRAINER_PLUGINS)
get_property(modules GLOBAL PROPERTY TRAINER_MODULES)
add_custom_target(trainer ALL)
add_dependencies(trainer trainer_program trainer_shared_files ${plugins} ${modules})

# What `./dev run` needs for the demo.
list(FILTER plugins EXCLUDE REGEX "checkpoint_(gguf|hf|mdl)|reference|transforms")
add_custom_target(demo)
add_dependencies(demo trainer_program trainer_shared_files ${plugins})
