trainer_add_pytest(compat DEPENDS trainer ARGUMENTS -o pythonpath=../package)
trainer_build_plugins_in(compat)
