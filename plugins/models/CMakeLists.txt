trainer_add_plugin(models LIBTORCH COMPONENTS model:decoder
                   SOURCES decoder.cpp decoder_config.cpp layer.cpp rotary.cpp)
