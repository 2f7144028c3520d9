trainer_add_plugin(reference LIBTORCH COMPONENTS backend:reference SOURCES plugin.cpp)
