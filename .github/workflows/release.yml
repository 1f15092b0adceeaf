# A tag such as v0.1.0 gives a draft release, with an archive and a wheel for each processor.
name: Release

on:
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read

jobs:
  build:
    strategy:
      matrix:
        runner: [ubuntu-24.04, ubuntu-24.04-arm]
    runs-on: ${{ matrix.runner }}
    steps:
      - uses: actions/checkout@v4
      - id: build
        run: |
          scripts/build-release dist
          echo "wheel=$(realpath dist/*.whl)" >> "$GITHUB_OUTPUT"
      - name: Check that the tag is the version
        if: github.ref_type == 'tag'
        run: ls dist/*-"$GITHUB_REF_NAME".tar.gz
      - name: Gate a small suite with the wheel
        uses: ./
        with:
          package: ${{ steps.build.outputs.wheel }}
          working-directory: integration-tests/fixtures/benchmarks/c
          command: make run-lines
          base: HEAD
          fail-above: ""
      - run: scripts/check-release dist
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.runner }}
          path: dist

  draft:
    if: github.ref_type == 'tag'
    needs: build
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v4
        with:
          path: dist
          merge-multiple: true
      - run: gh release create "$GITHUB_REF_NAME" --draft --verify-tag --repo "$GITHUB_REPOSITORY" dist/*
        env:
          GH_TOKEN: ${{ github.token }}
