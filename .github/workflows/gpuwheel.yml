# Written by `gpuwheel ci github` from the matrix. Do not edit it: add steps by [[ci.steps]] there.
name: gpuwheel

on:
  push:
    branches: ["main"]
    tags: ["v*"]
  pull_request:
  workflow_dispatch:
    inputs:
      cells:
        description: Patterns for the cells to build, such as *-cu130*. Empty for those of a release
        type: string

permissions: {}

# Of the runs that wait in one group, GitHub keeps only the newest. So only a branch's runs share one.
concurrency:
  group: >-
    ${{ github.workflow }}-${{ github.event_name }}-${{ github.ref }}-${{
    github.event_name == 'workflow_dispatch' && github.run_id || '' }}
  cancel-in-progress: ${{ github.event_name == 'pull_request' }}

defaults:
  run:
    shell: bash

env:
  GPUWHEEL: "."
  MATRIX: "matrix/release.toml"
  GPUWHEEL_ANNOTATIONS: github
  GPUWHEEL_DEBIAN_MIRROR: ${{ vars.GPUWHEEL_DEBIAN_MIRROR }}
  GPUWHEEL_PYTORCH_INDEX: ${{ vars.GPUWHEEL_PYTORCH_INDEX }}

jobs:
  plan:
    name: plan
    runs-on: ["ubuntu-24.04"]
    timeout-minutes: 30
    permissions:
      contents: read
    outputs:
      run: ${{ steps.gpuwheel.outputs.run }}
      only: ${{ steps.gpuwheel.outputs.only }}
      has-cells: ${{ steps.gpuwheel.outputs.has-cells }}
      has-work: ${{ steps.gpuwheel.outputs.has-work }}
      build-1: ${{ steps.gpuwheel.outputs.build-1 }}
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
          submodules: recursive
      - uses: actions/setup-python@5fda3b95a4ea91299a34e894583c3862153e4b97 # v7.0.0
        # It has no Python for some self-hosted runners, such as Debian's. They use their own.
        continue-on-error: ${{ runner.environment != 'github-hosted' }}
        with:
          python-version: "3.12"
      - name: Install gpuwheel
        run: |
          python=python3 bin="$RUNNER_TEMP/gpuwheel/bin"
          if [ "$RUNNER_OS" = Windows ]; then python=python bin="$RUNNER_TEMP/gpuwheel/Scripts"; fi
          "$python" -m venv --clear "$RUNNER_TEMP/gpuwheel"
          "$bin/python" -m pip install --quiet --disable-pip-version-check "$GPUWHEEL"
          echo "$bin" >> "$GITHUB_PATH"
      - run: gpuwheel plan -m "$MATRIX"
      - run: gpuwheel lock -m "$MATRIX" --check
      - name: Choose the cells to build
        id: gpuwheel
        env:
          CELLS: ${{ inputs.cells }}
        run: gpuwheel ci github -m "$MATRIX" --jobs build --only="$CELLS" --written-from 0.1.0:ca8d1d976926

  # On ["ubuntu-24.04"]:
  #   linux-x86_64-cpu linux-x86_64-cu128 linux-x86_64-cu130 linux-x86_64-cu130-nolt
  #   windows-x86_64-cu130 linux-aarch64-cu130 linux-x86_64-rocm6.4 linux-x86_64-rocm6.4-nolt
  #   linux-x86_64-rocm7.2 linux-x86_64-rocm5.7-nolt
  build-1:
    name: build ${{ matrix.cell }}
    needs: plan
    if: needs.plan.outputs.build-1 != ''
    runs-on: ${{ matrix.runner }}
    timeout-minutes: ${{ matrix.minutes }}
    permissions:
      contents: read
    strategy:
      fail-fast: false
      matrix:
        include: ${{ fromJSON(needs.plan.result != 'skipped' && needs.plan.outputs.build-1 || '[]') }}
    env:
      CELL: ${{ matrix.cell }}
    steps:
      - name: Free disk space
        if: matrix.free-disk
        run: |
          if [ "$RUNNER_ENVIRONMENT" = github-hosted ]; then
            sudo rm -rf /usr/local/lib/android /usr/share/dotnet /usr/local/.ghcup \
              /usr/share/swift /opt/hostedtoolcache/CodeQL
            docker image prune --all --force || true
          fi
          df -h .
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
          submodules: recursive
      - uses: actions/setup-python@5fda3b95a4ea91299a34e894583c3862153e4b97 # v7.0.0
        # It has no Python for some self-hosted runners, such as Debian's. They use their own.
        continue-on-error: ${{ runner.environment != 'github-hosted' }}
        with:
          python-version: "3.12"
      - name: Install gpuwheel
        run: |
          python=python3 bin="$RUNNER_TEMP/gpuwheel/bin"
          if [ "$RUNNER_OS" = Windows ]; then python=python bin="$RUNNER_TEMP/gpuwheel/Scripts"; fi
          "$python" -m venv --clear "$RUNNER_TEMP/gpuwheel"
          "$bin/python" -m pip install --quiet --disable-pip-version-check "$GPUWHEEL"
          echo "$bin" >> "$GITHUB_PATH"
      # A tag's build takes only what earlier attempts of this very run have compiled.
      - uses: actions/cache/restore@27d5ce7f107fe9357f9df03efb73ab90386fccae # v5.0.5
        if: matrix.cache
        with:
          path: ${{ runner.temp }}/compiled
          key: compiled/${{ matrix.cell }}/${{ github.run_id }}/${{ github.run_attempt }}
          restore-keys: |
            compiled/${{ matrix.cell }}/${{ github.run_id }}/
            ${{ github.ref_type != 'tag' && format('compiled/{0}/', matrix.cell) || '' }}
      - name: Build and audit
        id: gpuwheel
        env:
          OPTIONS: ${{ matrix.options }}
          COMPILED: ${{ matrix.cache && format('{0}/compiled', runner.temp) || '' }}
        run: >-
          gpuwheel build -m "$MATRIX" --only "$CELL" ${OPTIONS:+$OPTIONS}
          ${COMPILED:+--compile-cache "$COMPILED"}
      - uses: actions/cache/save@27d5ce7f107fe9357f9df03efb73ab90386fccae # v5.0.5
        if: always() && matrix.cache
        with:
          path: ${{ runner.temp }}/compiled
          key: compiled/${{ matrix.cell }}/${{ github.run_id }}/${{ github.run_attempt }}
      # What a failed job leaves is kept for its logs, under a name that no later job asks for.
      - uses: actions/upload-artifact@043fb46d1a93c77aae656e7c1c64a875d1fc6a0a # v7.0.1
        if: ${{ !cancelled() }}
        with:
          name: ${{ job.status == 'success' && 'wheelhouse-cell' || 'failed' }}-${{ matrix.cell }}
          path: wheelhouse/
          compression-level: 0
          overwrite: true

  collect:
    name: collect
    needs: [plan, build-1]
    if: ${{ !cancelled() && needs.plan.result == 'success' && needs.plan.outputs.has-cells != '' }}
    runs-on: ["ubuntu-24.04"]
    timeout-minutes: 60
    permissions:
      contents: read
    outputs:
      smoke-1: ${{ steps.gpuwheel.outputs.smoke-1 }}
    steps:
      - name: Free disk space
        run: |
          if [ "$RUNNER_ENVIRONMENT" = github-hosted ]; then
            sudo rm -rf /usr/local/lib/android /usr/share/dotnet /usr/local/.ghcup \
              /usr/share/swift /opt/hostedtoolcache/CodeQL
            docker image prune --all --force || true
          fi
          df -h .
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
          submodules: recursive
      - uses: actions/setup-python@5fda3b95a4ea91299a34e894583c3862153e4b97 # v7.0.0
        # It has no Python for some self-hosted runners, such as Debian's. They use their own.
        continue-on-error: ${{ runner.environment != 'github-hosted' }}
        with:
          python-version: "3.12"
      - name: Install gpuwheel
        run: |
          python=python3 bin="$RUNNER_TEMP/gpuwheel/bin"
          if [ "$RUNNER_OS" = Windows ]; then python=python bin="$RUNNER_TEMP/gpuwheel/Scripts"; fi
          "$python" -m venv --clear "$RUNNER_TEMP/gpuwheel"
          "$bin/python" -m pip install --quiet --disable-pip-version-check "$GPUWHEEL"
          echo "$bin" >> "$GITHUB_PATH"
      - uses: actions/download-artifact@3e5f45b2cfb9172054b4087a40e8e0b5a5461e7c # v8.0.1
        with:
          pattern: wheelhouse-cell-*
          path: wheelhouse
          merge-multiple: true
      - name: Choose the cells to test
        id: gpuwheel
        if: ${{ !cancelled() }}
        run: gpuwheel ci github -m "$MATRIX" --jobs smoke

  # On ["ubuntu-24.04"]:
  #   linux-x86_64-cpu
  # On ["self-hosted", "h100"]:
  #   linux-x86_64-cu128 linux-x86_64-cu130 linux-x86_64-cu130-nolt
  smoke-1:
    name: smoke ${{ matrix.name }}
    needs: collect
    # A fork's code gets here only once a maintainer has pushed it to a branch.
    if: >-
      !cancelled() && needs.collect.result != 'skipped' && needs.collect.outputs.smoke-1 != ''
      && (github.event_name != 'pull_request' || github.event.pull_request.head.repo.full_name == github.repository)
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 180
    permissions:
      contents: read
    strategy:
      fail-fast: false
      matrix:
        include: ${{ fromJSON(needs.collect.result != 'skipped' && needs.collect.outputs.smoke-1 || '[]') }}
    env:
      CELL: ${{ matrix.cell }}
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
          submodules: recursive
      - uses: actions/setup-python@5fda3b95a4ea91299a34e894583c3862153e4b97 # v7.0.0
        # It has no Python for some self-hosted runners, such as Debian's. They use their own.
        continue-on-error: ${{ runner.environment != 'github-hosted' }}
        with:
          python-version: "3.12"
      - name: Install gpuwheel
        run: |
          python=python3 bin="$RUNNER_TEMP/gpuwheel/bin"
          if [ "$RUNNER_OS" = Windows ]; then python=python bin="$RUNNER_TEMP/gpuwheel/Scripts"; fi
          "$python" -m venv --clear "$RUNNER_TEMP/gpuwheel"
          "$bin/python" -m pip install --quiet --disable-pip-version-check "$GPUWHEEL"
          echo "$bin" >> "$GITHUB_PATH"
      - uses: actions/download-artifact@3e5f45b2cfb9172054b4087a40e8e0b5a5461e7c # v8.0.1
        with:
          pattern: wheelhouse-cell-${{ matrix.cell }}
          path: wheelhouse
          merge-multiple: true
      - name: Run the smoke tests
        id: gpuwheel
        run: gpuwheel smoke -m "$MATRIX" --only "$CELL"
      # The gate gets a failed test's evidence too, but no pass from a job that failed otherwise.
      - uses: actions/upload-artifact@043fb46d1a93c77aae656e7c1c64a875d1fc6a0a # v7.0.1
        if: ${{ success() || steps.gpuwheel.outcome == 'failure' }}
        with:
          name: wheelhouse-evidence-${{ matrix.name }}
          path: wheelhouse/*/evidence/
          compression-level: 0
          overwrite: true

  gate:
    name: gate
    needs: [plan, build-1, collect, smoke-1]
    if: >-
      !cancelled() && needs.plan.result == 'success' && needs.plan.outputs.has-work != ''
      && (github.event_name != 'pull_request' || github.event.pull_request.head.repo.full_name == github.repository)
    runs-on: ["ubuntu-24.04"]
    timeout-minutes: 90
    permissions:
      contents: read
    env:
      ONLY: ${{ needs.plan.outputs.only }}
    steps:
      - name: Free disk space
        run: |
          if [ "$RUNNER_ENVIRONMENT" = github-hosted ]; then
            sudo rm -rf /usr/local/lib/android /usr/share/dotnet /usr/local/.ghcup \
              /usr/share/swift /opt/hostedtoolcache/CodeQL
            docker image prune --all --force || true
          fi
          df -h .
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
          submodules: recursive
      - uses: actions/setup-python@5fda3b95a4ea91299a34e894583c3862153e4b97 # v7.0.0
        # It has no Python for some self-hosted runners, such as Debian's. They use their own.
        continue-on-error: ${{ runner.environment != 'github-hosted' }}
        with:
          python-version: "3.12"
      - name: Install gpuwheel
        run: |
          python=python3 bin="$RUNNER_TEMP/gpuwheel/bin"
          if [ "$RUNNER_OS" = Windows ]; then python=python bin="$RUNNER_TEMP/gpuwheel/Scripts"; fi
          "$python" -m venv --clear "$RUNNER_TEMP/gpuwheel"
          "$bin/python" -m pip install --quiet --disable-pip-version-check "$GPUWHEEL"
          echo "$bin" >> "$GITHUB_PATH"
      - uses: actions/download-artifact@3e5f45b2cfb9172054b4087a40e8e0b5a5461e7c # v8.0.1
        with:
          pattern: wheelhouse-*
          path: wheelhouse
          merge-multiple: true
      - name: Report
        run: |
          gpuwheel report -m "$MATRIX" --commit "$GITHUB_SHA" ${ONLY:+$ONLY}
          head -c 1000000 wheelhouse/report.md >> "$GITHUB_STEP_SUMMARY"
      - uses: actions/upload-artifact@043fb46d1a93c77aae656e7c1c64a875d1fc6a0a # v7.0.1
        if: ${{ !cancelled() }}
        with:
          name: report
          path: wheelhouse/report.*
          compression-level: 0
          overwrite: true
      - run: gpuwheel gate -m "$MATRIX" --commit "$GITHUB_SHA" ${ONLY:+$ONLY}

  release:
    name: publish the release
    needs: [plan, gate]
    if: >-
      !cancelled() && needs.plan.outputs.run == 'release'
      && needs.gate.result == 'success'
    runs-on: ["ubuntu-24.04"]
    timeout-minutes: 240
    permissions:
      contents: write # to make the release
    steps:
      - name: Free disk space
        run: |
          if [ "$RUNNER_ENVIRONMENT" = github-hosted ]; then
            sudo rm -rf /usr/local/lib/android /usr/share/dotnet /usr/local/.ghcup \
              /usr/share/swift /opt/hostedtoolcache/CodeQL
            docker image prune --all --force || true
          fi
          df -h .
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
          submodules: recursive
      - uses: actions/setup-python@5fda3b95a4ea91299a34e894583c3862153e4b97 # v7.0.0
        # It has no Python for some self-hosted runners, such as Debian's. They use their own.
        continue-on-error: ${{ runner.environment != 'github-hosted' }}
        with:
          python-version: "3.12"
      - name: Install gpuwheel
        run: |
          python=python3 bin="$RUNNER_TEMP/gpuwheel/bin"
          if [ "$RUNNER_OS" = Windows ]; then python=python bin="$RUNNER_TEMP/gpuwheel/Scripts"; fi
          "$python" -m venv --clear "$RUNNER_TEMP/gpuwheel"
          "$bin/python" -m pip install --quiet --disable-pip-version-check "$GPUWHEEL"
          echo "$bin" >> "$GITHUB_PATH"
      - uses: actions/download-artifact@3e5f45b2cfb9172054b4087a40e8e0b5a5461e7c # v8.0.1
        with:
          pattern: wheelhouse-*
          path: wheelhouse
          merge-multiple: true
      - name: Publish the release
        env:
          GITHUB_TOKEN: ${{ github.token }}
        run: gpuwheel ci github -m "$MATRIX" --publish release

  index:
    name: publish the index
    needs: [plan, gate, release]
    if: >-
      !cancelled() && needs.plan.outputs.run == 'release'
      && needs.gate.result == 'success'
      && needs.release.result == 'success'
    runs-on: ["ubuntu-24.04"]
    timeout-minutes: 120
    permissions:
      contents: write # to push the pages
      pages: write # to have them built
    steps:
      - name: Free disk space
        run: |
          if [ "$RUNNER_ENVIRONMENT" = github-hosted ]; then
            sudo rm -rf /usr/local/lib/android /usr/share/dotnet /usr/local/.ghcup \
              /usr/share/swift /opt/hostedtoolcache/CodeQL
            docker image prune --all --force || true
          fi
          df -h .
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
          submodules: recursive
      - uses: actions/setup-python@5fda3b95a4ea91299a34e894583c3862153e4b97 # v7.0.0
        # It has no Python for some self-hosted runners, such as Debian's. They use their own.
        continue-on-error: ${{ runner.environment != 'github-hosted' }}
        with:
          python-version: "3.12"
      - name: Install gpuwheel
        run: |
          python=python3 bin="$RUNNER_TEMP/gpuwheel/bin"
          if [ "$RUNNER_OS" = Windows ]; then python=python bin="$RUNNER_TEMP/gpuwheel/Scripts"; fi
          "$python" -m venv --clear "$RUNNER_TEMP/gpuwheel"
          "$bin/python" -m pip install --quiet --disable-pip-version-check "$GPUWHEEL"
          echo "$bin" >> "$GITHUB_PATH"
      - uses: actions/download-artifact@3e5f45b2cfb9172054b4087a40e8e0b5a5461e7c # v8.0.1
        with:
          pattern: wheelhouse-*
          path: wheelhouse
          merge-multiple: true
      - name: Publish the index
        env:
          GITHUB_TOKEN: ${{ github.token }}
        run: gpuwheel ci github -m "$MATRIX" --publish index

  # GitHub skips jobs in silence. This one is red unless the whole release was published.
  outcome:
    name: outcome of the release
    needs: [plan, gate, release, index]
    if: always() && github.ref_type == 'tag' && (needs.plan.outputs.run == '' || needs.plan.outputs.run == 'release')
    runs-on: ["ubuntu-24.04"]
    timeout-minutes: 5
    permissions: {}
    steps:
      - name: Say whether the tag was published
        env:
          RESULTS: >-
            plan: ${{ needs.plan.result }},
            gate: ${{ needs.gate.result }},
            release: ${{ needs.release.result }},
            index: ${{ needs.index.result }}.
        run: |
          case "$RESULTS" in *failure* | *cancelled* | *skipped*)
            echo "::error::$GITHUB_REF_NAME was not published, or only in part. $RESULTS"
            exit 1
          esac
          echo "$GITHUB_REF_NAME was published."
