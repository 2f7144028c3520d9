# These objects become parts of the SDK's two libraries. Link those, and not these: a second copy
# would have a log sink and a profiler of its own.
trainer_sources(sources .)
add_library(trainer_api_objects OBJECT ${sources})
trainer_publish_headers(trainer_api_objects api)

trainer_sources(sources tensor)
add_library(trainer_tensor_api_objects OBJECT ${sources})
target_link_libraries(trainer_tensor_api_objects PUBLIC trainer_api_objects trainer_libtorch)
