trainer_add_test(schedulers PLUGINS schedulers LIBRARIES nlohmann_json::nlohmann_json)
