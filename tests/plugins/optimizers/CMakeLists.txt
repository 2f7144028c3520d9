trainer_add_test(optimizers PLUGINS optimizers reference
                 LIBRARIES trainer_engine nlohmann_json::nlohmann_json)
