# Runs the Python tests and the benchmark. The product does not need it.
channels:
  - conda-forge
  - nodefaults
dependencies:
  - numpy=2.5.4
  - peft=0.18.1
  - pytest=9.1.1
  - python=3.13.16
  - pytorch=2.14.1=cpu_mkl*
  - tensorboard=2.20.0
  - transformers=5.9.0
