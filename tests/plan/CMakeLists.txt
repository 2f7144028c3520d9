trainer_add_test(plan PLUGINS schedulers optimizers reference models data
                 LIBRARIES trainer_engine nlohmann_json::nlohmann_json)
