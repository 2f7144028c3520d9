if(TARGET onednn)
  add_executable(bench_product product.cpp)
  target_link_libraries(bench_product PRIVATE onednn)
  set_target_properties(bench_product PROPERTIES
    RUNTIME_OUTPUT_DIRECTORY "${CMAKE_CURRENT_BINARY_DIR}")
endif()
