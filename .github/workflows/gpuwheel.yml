# Written by `gpuwheel ci github` from the matrix. Do not edit it.
name: gpuwheel

on:
  push:
    branches: ["main"]
    tags: ["v*"]
  pull_request:
  workflow_dispatch:

permissions: {}

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: ${{ github.event_name == 'pull_request' }}

defaults:
  run:
    shell: bash

env:
  GPUWHEEL: "."
  GPUWHEEL_ANNOTATIONS: github
  GPUWHEEL_DEBIAN_MIRROR: ${{ vars.GPUWHEEL_DEBIAN_MIRROR }}
  MATRIX: "matrix/release.toml"

jobs:
  plan:
    name: plan
    runs-on: ["ubuntu-24.04"]
    timeout-minutes: 20
    permissions:
      contents: read
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
      - uses: actions/setup-python@5fda3b95a4ea91299a34e894583c3862153e4b97 # v7.0.0
        with:
          python-version: "3.12"
      - name: Install gpuwheel
        run: python -m pip install --quiet "$GPUWHEEL"
      - run: gpuwheel plan -m "$MATRIX"
      - run: gpuwheel lock -m "$MATRIX" --check

  build-1:
    name: build ${{ matrix.cell }}
    needs: plan
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 360
    permissions:
      contents: read
    strategy:
      fail-fast: false
      matrix:
        include:
          - { cell: "linux-x86_64-cpu", runner: ["ubuntu-24.04"], sdist: true }
          - { cell: "linux-x86_64-cu128", runner: ["ubuntu-24.04"], sdist: false }
          - { cell: "linux-x86_64-cu130", runner: ["ubuntu-24.04"], sdist: false }
          - { cell: "linux-x86_64-cu130-nolt", runner: ["ubuntu-24.04"], sdist: false }
          - { cell: "windows-x86_64-cu130", runner: ["ubuntu-24.04"], sdist: false }
          - { cell: "linux-aarch64-cu130", runner: ["ubuntu-24.04"], sdist: false }
          - { cell: "linux-x86_64-rocm6.4", runner: ["ubuntu-24.04"], sdist: false }
          - { cell: "linux-x86_64-rocm6.4-nolt", runner: ["ubuntu-24.04"], sdist: false }
          - { cell: "linux-x86_64-rocm7.2", runner: ["ubuntu-24.04"], sdist: false }
          - { cell: "linux-x86_64-rocm5.7-nolt", runner: ["ubuntu-24.04"], sdist: false }
    env:
      CELL: ${{ matrix.cell }}
      NO_SDIST: ${{ !matrix.sdist && '1' || '' }}
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
          submodules: recursive
      - uses: actions/setup-python@5fda3b95a4ea91299a34e894583c3862153e4b97 # v7.0.0
        with:
          python-version: "3.12"
      - name: Install gpuwheel
        run: python -m pip install --quiet "$GPUWHEEL"
      # A tag's build takes only what earlier attempts of this very run have compiled.
      - uses: actions/cache/restore@27d5ce7f107fe9357f9df03efb73ab90386fccae # v5.0.5
        with:
          path: ${{ runner.temp }}/compiled
          key: compiled/${{ matrix.cell }}/${{ github.run_id }}/${{ github.run_attempt }}
          restore-keys: |
            compiled/${{ matrix.cell }}/${{ github.run_id }}/
            ${{ github.ref_type != 'tag' && format('compiled/{0}/', matrix.cell) || '' }}
      - name: Build and audit
        run: >-
          gpuwheel build -m "$MATRIX" --only "$CELL" ${NO_SDIST:+--no-sdist}
          --compile-cache "$RUNNER_TEMP/compiled" --timeout 20700
      - uses: actions/cache/save@27d5ce7f107fe9357f9df03efb73ab90386fccae # v5.0.5
        if: ${{ always() }}
        with:
          path: ${{ runner.temp }}/compiled
          key: compiled/${{ matrix.cell }}/${{ github.run_id }}/${{ github.run_attempt }}
      - uses: actions/upload-artifact@043fb46d1a93c77aae656e7c1c64a875d1fc6a0a # v7.0.1
        if: ${{ !cancelled() }}
        with:
          name: wheelhouse-cell-${{ matrix.cell }}
          path: wheelhouse/
          compression-level: 0
          overwrite: true

  smoke-1:
    name: smoke ${{ matrix.name }}
    needs: [plan, build-1]
    # A fork's code gets here only once a maintainer has pushed it to a branch.
    if: github.event_name != 'pull_request' || github.event.pull_request.head.repo.full_name == github.repository
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 90
    permissions:
      contents: read
    strategy:
      fail-fast: false
      matrix:
        include:
          - { name: "linux-x86_64-cpu-cpu", cell: "linux-x86_64-cpu", runner: ["ubuntu-24.04"] }
          - { name: "linux-x86_64-cu128-sm_90", cell: "linux-x86_64-cu128", runner: ["self-hosted", "h100"] }
          - { name: "linux-x86_64-cu130-sm_90", cell: "linux-x86_64-cu130", runner: ["self-hosted", "h100"] }
          - { name: "linux-x86_64-cu130-nolt-sm_90", cell: "linux-x86_64-cu130-nolt", runner: ["self-hosted", "h100"] }
    env:
      CELL: ${{ matrix.cell }}
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
      - uses: actions/setup-python@5fda3b95a4ea91299a34e894583c3862153e4b97 # v7.0.0
        with:
          python-version: "3.12"
      - name: Install gpuwheel
        run: python -m pip install --quiet "$GPUWHEEL"
      - uses: actions/download-artifact@3e5f45b2cfb9172054b4087a40e8e0b5a5461e7c # v8.0.1
        with:
          pattern: wheelhouse-cell-${{ matrix.cell }}
          path: wheelhouse
          merge-multiple: true
      - run: gpuwheel smoke -m "$MATRIX" --only "$CELL"
      - uses: actions/upload-artifact@043fb46d1a93c77aae656e7c1c64a875d1fc6a0a # v7.0.1
        if: ${{ !cancelled() }}
        with:
          name: wheelhouse-evidence-${{ matrix.name }}
          path: wheelhouse/*/evidence/
          compression-level: 0
          overwrite: true

  gate:
    name: gate
    needs: [plan, build-1, smoke-1]
    if: ${{ !cancelled() && (github.event_name != 'pull_request' || github.event.pull_request.head.repo.full_name == github.repository) }}
    runs-on: ["ubuntu-24.04"]
    timeout-minutes: 60
    permissions:
      contents: read
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
      - uses: actions/setup-python@5fda3b95a4ea91299a34e894583c3862153e4b97 # v7.0.0
        with:
          python-version: "3.12"
      - name: Install gpuwheel
        run: python -m pip install --quiet "$GPUWHEEL"
      - uses: actions/download-artifact@3e5f45b2cfb9172054b4087a40e8e0b5a5461e7c # v8.0.1
        with:
          pattern: wheelhouse-*
          path: wheelhouse
          merge-multiple: true
      - name: Report
        run: |
          gpuwheel report -m "$MATRIX" --commit "$GITHUB_SHA"
          cat wheelhouse/report.md >> "$GITHUB_STEP_SUMMARY"
      - uses: actions/upload-artifact@043fb46d1a93c77aae656e7c1c64a875d1fc6a0a # v7.0.1
        with:
          name: report
          path: wheelhouse/report.*
          compression-level: 0
          overwrite: true
      - run: gpuwheel gate -m "$MATRIX" --commit "$GITHUB_SHA" --stage dist
      - uses: actions/upload-artifact@043fb46d1a93c77aae656e7c1c64a875d1fc6a0a # v7.0.1
        with:
          name: dist
          path: dist/
          compression-level: 0
          overwrite: true

  release:
    name: publish the release
    needs: gate
    if: github.event_name == 'push' && github.ref_type == 'tag'
    runs-on: ubuntu-24.04
    timeout-minutes: 120
    permissions:
      contents: write # to make the release
    steps:
      - uses: actions/download-artifact@3e5f45b2cfb9172054b4087a40e8e0b5a5461e7c # v8.0.1
        with:
          pattern: "{dist,report}"
      - env:
          GH_TOKEN: ${{ github.token }}
          GH_REPO: ${{ github.repository }}
        run: gh release create "$GITHUB_REF_NAME" --verify-tag --notes-file report/report.md dist/* report/report.html

  index:
    name: publish the index
    needs: release
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    concurrency: gpuwheel-index
    permissions:
      contents: write # to push the pages, and add the wheels' metadata to the release
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
      - uses: actions/setup-python@5fda3b95a4ea91299a34e894583c3862153e4b97 # v7.0.0
        with:
          python-version: "3.12"
      - name: Install gpuwheel
        run: python -m pip install --quiet "$GPUWHEEL"
      - uses: actions/download-artifact@3e5f45b2cfb9172054b4087a40e8e0b5a5461e7c # v8.0.1
        with:
          pattern: wheelhouse-*
          path: wheelhouse
          merge-multiple: true
      - name: Add to the branch gh-pages
        env:
          GH_TOKEN: ${{ github.token }}
        run: |
          gh auth setup-git
          pages="$RUNNER_TEMP/pages" assets="$RUNNER_TEMP/assets"
          earlier=$(git ls-remote origin refs/heads/gh-pages)
          if [ -n "$earlier" ]; then
            git fetch --depth=1 origin gh-pages:gh-pages
            git worktree add "$pages" gh-pages
          else
            git worktree add --orphan -b gh-pages "$pages"
          fi
          gpuwheel index -m "$MATRIX" --dest "$pages/whl" --files-dest "$assets" \
            --files-url "$GITHUB_SERVER_URL/$GITHUB_REPOSITORY/releases/download/$GITHUB_REF_NAME"
          gh release upload "$GITHUB_REF_NAME" --clobber "$assets"/*.metadata
          git -C "$pages" add whl
          git -C "$pages" -c user.name=gpuwheel -c user.email=gpuwheel@example.invalid \
            commit --allow-empty -m "Add $GITHUB_REF_NAME"
          git -C "$pages" push origin gh-pages
