# Cerebras' own loader, which the tests have read our .mdl files. pip adds cerebras.txt.
channels:
  - conda-forge
  - nodefaults
dependencies:
  - numpy=1.25.0
  - pip
  - python=3.11.17
  - pytorch=2.4.0=cpu_mkl*
