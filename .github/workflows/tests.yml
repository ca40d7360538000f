# gpuwheel's own checks. gpuwheel.yml beside this file is generated, and releases ltgemm.
name: tests

on:
  push:
    branches: [main]
  pull_request:

permissions: {}

concurrency:
  group: tests-${{ github.ref }}
  cancel-in-progress: true

jobs:
  nox:
    name: ${{ matrix.session }} (Python ${{ matrix.python }})
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    permissions:
      contents: read # to check the repository out
    strategy:
      fail-fast: false
      matrix:
        session: [lint, tests, docs]
        python: ["3.11"]
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
      - uses: actions/setup-python@5fda3b95a4ea91299a34e894583c3862153e4b97 # v7.0.0
        with:
          python-version: ${{ matrix.python }}
      - name: Allow user namespaces, which the local engine's sandbox needs and Ubuntu restricts
        if: matrix.session == 'tests'
        run: sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0
      - name: Install nox
        run: python -m pip install nox
      - name: Run the session
        run: python -m nox -s "$SESSION"
        env:
          SESSION: ${{ matrix.session }}

  windows:
    name: ltgemm with cl.exe
    runs-on: windows-2022 # Its MSVC is 14.44, and CUDA 13.0 takes none from 14.50 on.
    timeout-minutes: 30
    permissions:
      contents: read # to check the repository out
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
      - uses: actions/setup-python@5fda3b95a4ea91299a34e894583c3862153e4b97 # v7.0.0
        with:
          python-version: "3.11"
      # PowerShell heeds only the last command's exit status, so each has a step of its own.
      - name: Install gpuwheel
        run: python -m pip install .
      - name: Build ltgemm with the locked CUDA and the runner's Visual Studio
        run: python -m gpuwheel build --locked --no-sdist --only windows-x86_64-cu130
      - name: Install the wheel, import it and multiply
        run: python tests/windows/import_ltgemm.py wheelhouse/windows-x86_64-cu130
      - name: Show the build's log
        if: failure()
        run: Get-ChildItem wheelhouse/*/build.log | Get-Content
