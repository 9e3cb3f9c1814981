name: tests

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  lint:
    runs-on: ubuntu-latest
    timeout-minutes: 10
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - run: python3 scripts/lint.py

  quick:
    runs-on: ubuntu-latest
    timeout-minutes: 10
    strategy:
      fail-fast: false
      matrix:
        python: ["3.8", "3.9", "3.10", "3.11", "3.12", "3.13", "3.14", "3.15"]
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: ${{ matrix.python }}
          allow-prereleases: true
      - run: python3 scripts/test.py --quick -q

  windows:
    runs-on: windows-latest
    timeout-minutes: 30
    strategy:
      fail-fast: false
      matrix:
        python: ["3.8", "3.11", "3.14"]
    steps:
      # With Windows' line ends, the files that a release wrote would not be the same files.
      - run: git config --global core.autocrlf false
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: ${{ matrix.python }}
      - run: python scripts/test.py --quick -q
      - run: python scripts/test.py tests/windows -q

  macos:
    runs-on: macos-latest
    timeout-minutes: 20
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.13"
      - run: python3 scripts/test.py --quick -q

  full:
    needs: [lint, quick]
    runs-on: ubuntu-latest
    timeout-minutes: 90
    env:
      PIP_NO_CACHE_DIR: "1"
    steps:
      - uses: actions/checkout@v4
      # The pins of the environment with Paddle's GPU build are for this version.
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      # For the other versions of Python, Windows' among them.
      - uses: mamba-org/setup-micromamba@v2
      - name: Install Wine
        run: sudo apt-get update && sudo apt-get install --yes --no-install-recommends wine wine64 locales
      - name: Make room for 15 GB of environments
        run: sudo rm -rf /usr/local/lib/android /usr/share/dotnet
      - run: python3 scripts/test.py -q --durations=10
