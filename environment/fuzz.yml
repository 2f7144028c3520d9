# Clang with libFuzzer, for ./dev fuzz. The libraries are those of cpu.yml.
channels:
  - conda-forge
  - nodefaults
dependencies:
  - clang-22=22.1.0
  - compiler-rt22=22.1.0
  - llvm-tools-22=22.1.0 # Names the functions in a report.
