# Stock Orbax and optax, against which the tests check ours. They do not solve together with PyTorch.
channels:
  - conda-forge
  - nodefaults
dependencies:
  - jax=0.10.2
  - jaxlib=0.10.2=cpu*
  - numpy=2.4.6
  - optax=0.2.8
  - orbax-checkpoint=0.11.39
  - python=3.11.17
  - tensorstore=0.1.82
