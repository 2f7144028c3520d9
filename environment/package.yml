# What ./dev package uses.
channels:
  - conda-forge
  - nodefaults
dependencies:
  - rattler-build=0.63.0
