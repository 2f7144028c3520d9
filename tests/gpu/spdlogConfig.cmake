# spdlog as headers alone. The compiled one needs GCC 14's libstdc++, and a copy of fmt that could
# be found before LibTorch's own.
if(NOT TARGET spdlog::spdlog)
  find_package(Threads REQUIRED)
  cmake_path(SET spdlog_headers NORMALIZE "${CMAKE_CURRENT_LIST_DIR}/../../../include")
  add_library(spdlog::spdlog INTERFACE IMPORTED)
  set_target_properties(spdlog::spdlog PROPERTIES
    INTERFACE_COMPILE_DEFINITIONS SPDLOG_USE_STD_FORMAT
    INTERFACE_INCLUDE_DIRECTORIES "${spdlog_headers}"
    INTERFACE_LINK_LIBRARIES Threads::Threads)
endif()
