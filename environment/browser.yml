# Opens the report's page in the tests. Firefox needs GTK and ALSA even without a screen.
channels:
  - conda-forge
  - nodefaults
dependencies:
  - alsa-lib=1.2.16.1
  - firefox=157.0
  - geckodriver=0.37.1
  - gtk3=3.24.52
  - pytest=9.1.1
  - python=3.13.16
  - selenium=4.51.0
