set(folder "${CMAKE_CURRENT_BINARY_DIR}/plugins")
trainer_add_plugin(stand_ins DIRECTORY "${folder}" SOURCES plugins/stand_ins.cpp
  COMPONENTS backend:cpu model:decoder data:files optimizer:adamw optimizer:clipper
             scheduler:cosine checkpointer:orbax transform:lora objective:next_token)
trainer_add_plugin(failing DIRECTORY "${folder}" SOURCES plugins/failing.cpp
  COMPONENTS optimizer:failing)

trainer_add_test(core PLUGINS stand_ins failing)
target_compile_definitions(test_core PRIVATE
  TEST_PLUGIN_DIRECTORY="${folder}" TRAINER_LIBTORCH_VERSION="${Torch_VERSION}")

trainer_add_test(op_table SOURCES tensor/op_table_test.cpp LIBRARIES Trainer::tensor_sdk)
trainer_add_pytest(core_names DEPENDS trainer)
