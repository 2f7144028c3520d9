find_path(BOOST_DLL_INCLUDE_DIR boost/dll/shared_library.hpp REQUIRED)

trainer_sources(sources .)
add_library(trainer_loader STATIC ${sources})
target_include_directories(trainer_loader PUBLIC ..)
target_include_directories(trainer_loader SYSTEM PRIVATE "${BOOST_DLL_INCLUDE_DIR}")
target_compile_definitions(trainer_loader PRIVATE
  BOOST_DLL_USE_STD_FS
  TRAINER_VERSION="${PROJECT_VERSION}"
  TRAINER_SDK_LEVEL=${TRAINER_SDK_LEVEL}
  TRAINER_LIBTORCH_VERSION="${Torch_VERSION}")
target_link_libraries(trainer_loader PUBLIC Trainer::sdk PRIVATE ${CMAKE_DL_LIBS})
