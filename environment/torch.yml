# Runs the Python tests and the benchmark. The product does not need it. pip adds torch.txt.
channels:
  - conda-forge
  - nodefaults
dependencies:
  - numpy=2.5.4
  - peft=0.18.1
  - pip
  - pytest=9.1.1
  - python=3.13.16
  - pytorch=2.14.1=cpu_mkl*
  - transformers=5.9.0
