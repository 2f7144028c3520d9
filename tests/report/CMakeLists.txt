set(TRAINER_BROWSER_PYTHON "${PROJECT_SOURCE_DIR}/.env/browser/bin/python" CACHE STRING
    "A Python with pytest and Selenium")

set(TRAINER_TORCH_PYTHON "${TRAINER_BROWSER_PYTHON}") # In this folder only, which needs no PyTorch.
trainer_add_pytest(report DEPENDS trainer plugin_probes ARGUMENTS -o pythonpath=../end_to_end)
