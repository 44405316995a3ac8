# The modules' self-tests in desktop 3D Slicer. This file has been linted with actionlint, but has never been run.
name: Desktop Slicer

on:
  push:
    branches: [main]
  pull_request:
  workflow_dispatch:

permissions:
  contents: read

jobs:
  self-tests:
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    strategy:
      fail-fast: false
      matrix:
        slicer: ["5.10.0", "5.12.3"]
    env:
      SLICER_VERSION: ${{ matrix.slicer }}
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - name: Install what Slicer needs from the system
        run: |
          sudo apt-get update
          sudo apt-get install -y libglu1-mesa libpulse-mainloop-glib0 libnss3 libasound2t64 qt5dxcb-plugin xvfb
      - name: Install Slicer and scikit-learn
        shell: bash
        run: |
          mkdir "$RUNNER_TEMP/slicer"
          curl -fsSL --retry 3 "https://download.slicer.org/download?os=linux&version=$SLICER_VERSION" |
            tar -xz --strip-components=1 -C "$RUNNER_TEMP/slicer"
          "$RUNNER_TEMP/slicer/bin/PythonSlicer" -m pip install scikit-learn
      - name: Run both self-tests
        run: |
          xvfb-run -a "$RUNNER_TEMP/slicer/Slicer" --no-splash --testing \
            --additional-module-paths "$PWD/PelvicSeg" "$PWD/TRUSAtlasSeg" \
            --python-script "$PWD/Testing/self_tests.py"
