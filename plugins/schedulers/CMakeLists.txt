set(names chain constant cosine cosine_annealing cosine_restarts cyclic exponential inverse_sqrt
          inverse_time linear multi_step multiplicative one_cycle piecewise polynomial sequence step
          wsd)
list(TRANSFORM names PREPEND scheduler:)
trainer_add_plugin(schedulers COMPONENTS ${names} SOURCES plugin.cpp)
