name: CI
on: [push, pull_request]
permissions:
  contents: read
jobs:
  check:
    runs-on: ubuntu-latest
    # Debian 12 fixes the versions of clang-format and clang-tidy.
    container: debian:12
    timeout-minutes: 45
    steps:
      - run: apt-get update && apt-get install -y git curl bzip2 ca-certificates
      - uses: actions/checkout@v4
      - run: git config --global --add safe.directory "$PWD"
      - uses: mamba-org/setup-micromamba@v2
      - run: .ci/run
