trainer_add_test(optimizers PLUGINS optimizers schedulers reference models data
                 LIBRARIES trainer_engine nlohmann_json::nlohmann_json)
