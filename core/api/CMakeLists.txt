trainer_add_library(trainer_api .)
trainer_publish_headers(trainer_api api)
add_library(Trainer::api ALIAS trainer_api)

trainer_add_library(trainer_tensor_api tensor)
target_link_libraries(trainer_tensor_api PUBLIC trainer_api trainer_libtorch)
add_library(Trainer::tensor_api ALIAS trainer_tensor_api)
