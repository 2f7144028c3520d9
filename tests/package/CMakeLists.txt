trainer_add_pytest(package COST 250 DEPENDS trainer plugin_cuda_options
                   ARGUMENTS --ignore=test_built_in_plugins.py --ignore=test_manual.py
                             --ignore=test_manual_names.py)
trainer_add_pytest(kit COST 150 DEPENDS trainer ARGUMENTS test_built_in_plugins.py)
trainer_add_pytest(manual COST 150 DEPENDS trainer plugin_cuda_on_host
                   ARGUMENTS test_manual_names.py test_manual.py)
foreach(test package kit manual)
  trainer_build_plugins_in(${test})
endforeach()
