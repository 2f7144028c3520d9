# cmake -DOUTPUT=FILE -P hash_headers.cmake
#
# Writes the hash of the headers that are installed, by which the program knows whether a plugin was
# built for it. The file keeps its time if the hash is the same.
cmake_path(GET CMAKE_CURRENT_LIST_DIR PARENT_PATH root)
file(GLOB_RECURSE headers RELATIVE "${root}" "${root}/core/api/*.h" "${root}/sdk/*.h")
set(listing "")
foreach(header IN LISTS headers)
  file(SHA256 "${root}/${header}" hash)
  string(APPEND listing "${hash} ${header}\n")
endforeach()
string(SHA256 hash "${listing}")
string(SUBSTRING "${hash}" 0 16 hash)
file(CONFIGURE OUTPUT "${OUTPUT}" CONTENT "#define TRAINER_HEADERS_HASH \"${hash}\"\n")
