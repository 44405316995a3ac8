# Lint and the engine's tests on each system. This file has been linted with actionlint, but has never been run.
name: Engine

on:
  push:
    branches: [main]
  pull_request:
  workflow_dispatch:

permissions:
  contents: read

jobs:
  lint-and-test:
    runs-on: ${{ matrix.system }}
    timeout-minutes: 45
    strategy:
      fail-fast: false
      matrix:
        system: [ubuntu-24.04, windows-2025, macos-15]
        python: ["3.12", "3.15"] # Slicer's, and the latest
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: actions/setup-python@v5
        with:
          python-version: ${{ matrix.python }}
      - name: Install
        run: python -m pip install --editable ".[test]"
      - name: Lint
        shell: bash
        run: |
          ruff check
          ruff format --check
          mypy
      - name: Test the engine, without the real scans
        run: python -m pytest --quiet --numprocesses=2 --dist=loadfile Testing/engine
        env:
          OPENBLAS_NUM_THREADS: "1"
