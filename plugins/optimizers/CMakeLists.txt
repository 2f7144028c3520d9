trainer_add_plugin(optimizers LIBTORCH COMPONENTS optimizer:adamw optimizer:sgd SOURCES plugin.cpp)
