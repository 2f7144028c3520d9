trainer_add_pytest(package DEPENDS trainer ARGUMENTS --ignore=test_built_in_plugins.py)
trainer_add_pytest(kit DEPENDS trainer ARGUMENTS test_built_in_plugins.py)
trainer_build_plugins_in(package)
trainer_build_plugins_in(kit)
