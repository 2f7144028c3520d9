# The page becomes one string in a generated header: page.html, with the style and scripts in it.
set(scripts elements.js numbers.js axes.js read_out.js chart.js timeline.js tables.js main.js)
foreach(file page.html style.css ${scripts})
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS "page/${file}")
  file(READ "page/${file}" text_of_${file})
endforeach()
set(style "${text_of_style.css}")
set(script "")
foreach(file IN LISTS scripts)
  string(APPEND script "${text_of_${file}}")
endforeach()
string(CONFIGURE "${text_of_page.html}" page @ONLY)
configure_file(page_template.h.in page_template.h @ONLY)

trainer_sources(sources .)
add_library(trainer_report STATIC ${sources})
target_include_directories(trainer_report PRIVATE "${CMAKE_CURRENT_BINARY_DIR}")
target_link_libraries(trainer_report PUBLIC trainer_observe
                                     PRIVATE trainer_config nlohmann_json::nlohmann_json)
