# The layout is fixed, since the program finds its parts from its own place. It can be moved whole.
include(CMakePackageConfigHelpers)

get_property(plugins GLOBAL PROPERTY TRAINER_PLUGINS)
# A module is a part of a plugin that is loaded only when it is needed.
get_property(modules GLOBAL PROPERTY TRAINER_MODULES)
set(libraries trainer_sdk trainer_tensor_sdk trainer_core trainer_http ${modules})
set_property(TARGET trainer_program APPEND PROPERTY INSTALL_RPATH "$ORIGIN/../lib")
set_property(TARGET ${libraries} APPEND PROPERTY INSTALL_RPATH "$ORIGIN")
set_property(TARGET ${plugins} APPEND PROPERTY INSTALL_RPATH "$ORIGIN/../..")
# Else CMake pads the path with empty entries, and those stand for the working directory.
set_property(TARGET trainer_program ${libraries} ${plugins} PROPERTY BUILD_WITH_INSTALL_RPATH ON)
install(TARGETS trainer_program RUNTIME DESTINATION bin)
install(TARGETS ${libraries} LIBRARY DESTINATION lib)
install(TARGETS ${plugins} LIBRARY DESTINATION lib/trainer/plugins)

install(DIRECTORY core/api/ DESTINATION include/trainer/api FILES_MATCHING PATTERN "*.h")
install(DIRECTORY sdk/ DESTINATION include/trainer/sdk FILES_MATCHING PATTERN "*.h"
        PATTERN cmake EXCLUDE PATTERN templates EXCLUDE)
install(FILES "${PROJECT_BINARY_DIR}/include/trainer/headers_hash.h" DESTINATION include/trainer)
install(DIRECTORY "${PROJECT_BINARY_DIR}/share/trainer" DESTINATION share)
install(DIRECTORY docs examples DESTINATION share/doc/trainer)
install(FILES README.md CHANGELOG.md CONTRIBUTING.md DESTINATION share/doc/trainer)
install(FILES packaging/completion.bash DESTINATION share/bash-completion/completions RENAME trainer)
install(FILES packaging/completion.zsh DESTINATION share/zsh/site-functions RENAME _trainer)
install(FILES packaging/completion.fish DESTINATION share/fish/vendor_completions.d
        RENAME trainer.fish)

# With these, the build folder is a prefix for find_package(Trainer) too.
set(package "${PROJECT_BINARY_DIR}/lib/cmake/Trainer")
configure_file(sdk/cmake/TrainerConfig.cmake.in "${package}/TrainerConfig.cmake" @ONLY)
configure_file(sdk/cmake/TrainerPlugin.cmake "${package}/" COPYONLY)
configure_file(sdk/cmake/stamp.cpp.in "${package}/" COPYONLY)
write_basic_package_version_file("${package}/TrainerConfigVersion.cmake"
                                 COMPATIBILITY AnyNewerVersion)
file(CREATE_LINK "${PROJECT_SOURCE_DIR}/core/api" "${PROJECT_BINARY_DIR}/include/trainer/api" SYMBOLIC)
file(CREATE_LINK "${PROJECT_SOURCE_DIR}/sdk" "${PROJECT_BINARY_DIR}/include/trainer/sdk" SYMBOLIC)
install(DIRECTORY "${package}" DESTINATION lib/cmake)
