trainer_add_plugin(schedulers COMPONENTS scheduler:constant scheduler:cosine SOURCES schedulers.cpp)
