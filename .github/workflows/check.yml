name: Check
on:
  push:
    branches: [main]
  pull_request:
permissions:
  contents: read
jobs:
  check:
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v4
      - name: Make room for the CUDA environment
        run: sudo rm -rf /usr/local/lib/android /usr/share/dotnet
      - run: .ci/run
