trainer_add_test(mesh LIBRARIES trainer_engine nlohmann_json::nlohmann_json PLUGINS reference)
