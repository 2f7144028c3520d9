# Runs TRL for `./dev bench finetune`. pip adds trl.txt.
channels:
  - conda-forge
  - nodefaults
dependencies:
  - datasets=5.0.1
  - peft=0.18.1
  - pip
  - python=3.13.16
  - pytorch=2.14.1=cpu_mkl*
  - transformers=5.9.0
